"""Programs that run with none of a model's Python."""

from eagerflow.export._collections import AdditionalInputs, ShapesCollection
from eagerflow.export._dims import Dim, dims
from eagerflow.export._program import ExportedProgram, ExportGraphSignature, export, load, save
from eagerflow.utils._pytree import register_dataclass

__all__ = [
    "AdditionalInputs", "Dim", "ExportGraphSignature", "ExportedProgram", "ShapesCollection", "dims",
    "export", "load", "register_dataclass", "save",
]  # fmt: skip
