"""Programs that run with none of a model's Python."""

from eagerflow.export._dims import Dim, dims
from eagerflow.export._program import ExportedProgram, ExportGraphSignature, export, load, save

__all__ = ["Dim", "ExportGraphSignature", "ExportedProgram", "dims", "export", "load", "save"]
