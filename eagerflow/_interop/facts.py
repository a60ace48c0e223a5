"""Small questions that libraries ask of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.pointwise.casts import memory_format


@public(seen=False)
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative values."""
    return input.dtype.is_signed


@public(seen=False)
def is_inference(input: Tensor) -> bool:
    """False: a result of `inference_mode` is an ordinary tensor."""
    require_tensor("is_inference", input)
    return False


@public(shortcuts=False)
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    require_tensor("is_nonzero", input)
    return bool(input)


@public(seen=False)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return input.shape == other.shape


@public(function=False, seen=False)
def dim_order(input: Tensor, *, ambiguity_check: bool | Sequence[memory_format] = False) -> tuple[int, ...]:
    """The dimensions from the outermost in memory to the innermost.

    With `ambiguity_check` it raises unless that order is the only one, or unless just one of the given
    memory formats fits.
    """
    shape, strides = input.shape, input.stride()
    if ambiguity_check is not False:
        formats = [] if ambiguity_check is True else ambiguity_check
        if not isinstance(formats, list) or not all(isinstance(each, memory_format) for each in formats):
            raise TypeError("dim_order: expected a bool or a list of memory formats as ambiguity_check")
        fitting = sum(input.is_contiguous(memory_format=each) for each in formats)
        if fitting != 1 and (1 in shape or len(set(strides)) < len(strides)):
            raise RuntimeError(f"dim_order: shape {tuple(shape)} with strides {strides} has no unique order")
    dims = range(len(shape))
    by_strides = sorted(dims, key=lambda dim: (-strides[dim], -shape[dim]))  # always, since a trace sees it
    return tuple(dims if input.is_contiguous() else by_strides)


@public(function=False, shortcuts=False)
def module_load(input: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    """What loading `other` into this tensor leaves in a module: `other` itself if `assign`, else a copy."""
    return (other if assign else input.copy_(other)).detach()


@public(function=False)
def resize(input: Tensor, *sizes: Any) -> Tensor:
    """The older `reshape`."""
    return input.reshape(*sizes)


@public(function=False)
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """The older `reshape_as`."""
    return input.reshape_as(tensor)


def _is_view(input: Tensor) -> bool:
    return input._base is not None


tensor_attribute("_is_view", _is_view, seen=False)
