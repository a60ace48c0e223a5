"""Here so that scripts import. Export to ONNX is not supported."""

from typing import Any, NoReturn

__all__ = ["export", "is_in_onnx_export"]


def export(*arguments: Any, **keywords: Any) -> NoReturn:
    """Raise NotImplementedError."""
    raise NotImplementedError(
        "onnx.export is not supported by eagerflow; save the model's state_dict() and export it from PyTorch"
    )


def is_in_onnx_export() -> bool:
    """False."""
    return False
