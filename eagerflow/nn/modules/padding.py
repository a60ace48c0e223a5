"""Padding layers."""

from typing import ClassVar

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.pooling import Sizes
from eagerflow.nn import functional as F
from eagerflow.nn.modules.module import Module
from eagerflow.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _Pad(Module):
    _ef_dims: ClassVar[int]
    _ef_mode: ClassVar[str]

    def __init__(self, padding: Sizes) -> None:
        """One amount for all sides, or (before, after) pairs from the last dimension backwards."""
        super().__init__()
        self.padding = _ntuple(2 * self._ef_dims)(padding)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim - self._ef_dims not in (1, 2):
            error = ValueError if self._ef_mode == "circular" else RuntimeError
            expected = f"{self._ef_dims + 1}D or {self._ef_dims + 2}D"
            raise error(f"{self._get_name()}: expected a {expected} input, got {input.ndim}D")
        return F.pad(input, self.padding, self._ef_mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return self._ef_settings("padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dimension with `value`."""

    _ef_dims = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dimensions with `value`."""

    _ef_dims = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dimensions with `value`."""

    _ef_dims = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last dimension with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two dimensions with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three dimensions with zeros."""


class ReflectionPad1d(_Pad):
    """Pads the last dimension with the mirror image of what lies inside the edge."""

    _ef_dims, _ef_mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with the mirror image of what lies inside the edge."""

    _ef_dims, _ef_mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with the mirror image of what lies inside the edge."""

    _ef_dims, _ef_mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension by repeating the edge."""

    _ef_dims, _ef_mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions by repeating the edge."""

    _ef_dims, _ef_mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions by repeating the edge."""

    _ef_dims, _ef_mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension by wrapping round."""

    _ef_dims, _ef_mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions by wrapping round."""

    _ef_dims, _ef_mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions by wrapping round."""

    _ef_dims, _ef_mode = 3, "circular"
