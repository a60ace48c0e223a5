"""Sharing memory with other array libraries."""

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.dlpack import _dlpack, from_dlpack
from eagerflow._ops.arguments import require_tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule on the tensor's memory, which can be consumed once."""
    require_tensor("to_dlpack", tensor)
    return _dlpack(tensor.detach())
