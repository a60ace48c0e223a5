"""Quantized tensors: integer levels that stand for `(level - zero_point) * scale`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from eagerflow._core.dispatch.api import public
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import require_tensor

# They only select or arrange elements, so they act on the levels of a tensor that has one scale.
_ARRANGING = {
    "__getitem__", "clone", "contiguous", "cpu", "detach", "expand", "flatten", "flip", "index_select",
    "narrow", "permute", "repeat", "reshape", "select", "squeeze", "t", "transpose", "unsqueeze", "view",
}  # fmt: skip
_KEEPING_AXES = {"clone", "contiguous", "cpu", "detach"}
_OF_VALUES = {
    "__bool__",
    "__eq__",
    "__float__",
    "__ne__",
    "eq",
    "equal",
    "ge",
    "gt",
    "item",
    "le",
    "lt",
    "ne",
}
_OF_LAYOUT = {"device", "grad", "grad_fn", "is_cpu", "is_cuda", "is_leaf", "is_meta", "is_sparse", "layout"}


class Constant(enum.Enum):
    def __repr__(self) -> str:
        return f"{dtypes.package_name()}.{self.name}"

    __str__ = __repr__


class QuantizedType(Constant):
    """The dtypes of levels, apart from `qint8`, which is `int8`."""

    quint8, qint32 = "uint8", "int32"

    @property
    def itemsize(self) -> int:
        return dtypes.BY_NAME[self.value].itemsize


class Scheme(Constant):
    """What one scale covers. A symmetric scheme has a zero point of 0, and its tensors say affine."""

    per_tensor_affine, per_channel_affine, per_tensor_symmetric, per_channel_symmetric = range(4)


CONSTANTS = {each.name: each for each in (*QuantizedType, *Scheme)}


@dataclass(frozen=True)
class Scaling:
    """Numbers without an `axis`, and otherwise vectors along it."""

    scale: Any
    zero_point: Any
    axis: int | None = None

    def aligned(self, like: Tensor) -> tuple[Any, Any]:
        if self.axis is None:
            return self.scale, self.zero_point
        shape = -1, *[1] * (like.ndim - self.axis - 1)
        return self.scale.float().view(shape), self.zero_point.view(shape)

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("a quantized tensor cannot be saved; save int_repr() and its scales")


class QuantizedTensor(Tensor):
    """It can be arranged, compared and dequantized. It has no arithmetic."""

    _ef_scaling: Scaling
    is_quantized = True

    @property
    def dtype(self) -> Any:
        own = self._ef_memory.spec.dtype
        return own if own is dtypes.int8 else QuantizedType(own._name)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(getattr(func, "__self__", None), "fget", func).__name__, kwargs or {}
        if name in _OF_VALUES:
            return func(*(dequantize(each) if isinstance(each, cls) else each for each in args), **kwargs)
        if args and isinstance(first := args[0], cls):
            levels, scaling = levels_of(first), first._ef_scaling
            if name in _OF_LAYOUT:
                return func(levels)
            arranges = name in (_ARRANGING if scaling.axis is None else _KEEPING_AXES)
            if arranges and (arranged := func(levels, *args[1:], **kwargs)).dtype is levels.dtype:
                return quantized(arranged, scaling)
            if name == "relu" and scaling.axis is None and not any([*args[1:], *kwargs.values()]):
                return quantized(levels.clamp_min(scaling.zero_point), scaling)
        raise NotImplementedError(f"{name}: this quantized tensor is not supported; call dequantize() first")

    def _ef_refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("NumPy has no quantized arrays; call dequantize() or int_repr() first")

    __array__ = __dlpack__ = numpy = _ef_refuse

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:
        own = self._ef_scaling
        facts = f"size={tuple(self.shape)}, dtype={self.dtype}, quantization_scheme={qscheme(self)}"
        facts += f", scale={own.scale}, zero_point={own.zero_point}"
        return f"{repr(dequantize(self))[:-1]}, {facts}{f', axis={own.axis}' * (own.axis is not None)})"


def levels_of(input: Tensor) -> Tensor:
    return on_memory(input._ef_memory)


def quantized(levels: Tensor, scaling: Scaling) -> Tensor:
    result: Any = on_memory(levels._ef_memory, cls=QuantizedTensor)
    result._ef_scaling = scaling
    return result


def scaling_of(name: str, input: Any, per_channel: bool | None = None) -> Scaling:
    if not isinstance(input, QuantizedTensor):
        raise NotImplementedError(f"{name}: expected a quantized tensor; see quantize_per_tensor()")
    if per_channel is (input._ef_scaling.axis is None):
        raise RuntimeError(
            f"{name}: expected a tensor quantized per {'channel' if per_channel else 'tensor'}"
        )
    return input._ef_scaling


@public(seen=False)
def dequantize(input: Any) -> Any:
    """The float32 values of a tensor, quantized or not, or of each of a list."""
    if isinstance(input, (list, tuple)):
        return tuple(map(dequantize, input))
    require_tensor("dequantize", input)
    if not isinstance(input, QuantizedTensor):
        return input.float()
    scale, zero_point = input._ef_scaling.aligned(input)
    return levels_of(input).float().sub_(zero_point).mul_(scale)


@public(seen=False)
def int_repr(input: Tensor) -> Tensor:
    """A copy of a quantized tensor's levels."""
    scaling_of("int_repr", input)
    return levels_of(input).clone()


@public(function=False, seen=False)
def qscheme(input: Tensor) -> Scheme:
    """`per_tensor_affine` or `per_channel_affine`."""
    return Scheme(int(scaling_of("qscheme", input).axis is not None))


@public(seen=False)
def q_scale(input: Tensor) -> float:
    """The step between the levels of a tensor that has one scale."""
    return scaling_of("q_scale", input, False).scale


@public(seen=False)
def q_zero_point(input: Tensor) -> int:
    """The level that stands for 0 in a tensor that has one scale."""
    return scaling_of("q_zero_point", input, False).zero_point


@public(seen=False)
def q_per_channel_scales(input: Tensor) -> Tensor:
    """Each channel's step between levels."""
    return scaling_of("q_per_channel_scales", input, True).scale.clone()


@public(seen=False)
def q_per_channel_zero_points(input: Tensor) -> Tensor:
    """Each channel's level that stands for 0."""
    return scaling_of("q_per_channel_zero_points", input, True).zero_point.clone()


@public(seen=False)
def q_per_channel_axis(input: Tensor) -> Any:
    """The dimension of the channels."""
    return scaling_of("q_per_channel_axis", input, True).axis
