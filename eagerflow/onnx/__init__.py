"""Export to ONNX. It needs the `onnx` extra."""

from eagerflow._core.mode import current_mode
from eagerflow.onnx._export import OperatorExportTypes, TrainingMode, export, select_model_mode_for_export
from eagerflow.onnx._nodes import OnnxExporterError
from eagerflow.onnx._program import ONNXProgram

__all__ = [
    "ONNXProgram", "OnnxExporterError", "OperatorExportTypes", "TrainingMode", "export", "is_in_onnx_export",
    "select_model_mode_for_export",
]  # fmt: skip


def is_in_onnx_export() -> bool:
    """Whether this thread is running a model for `export`."""
    return "onnx" in current_mode().entered
