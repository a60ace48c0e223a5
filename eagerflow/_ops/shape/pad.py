"""Padding, and one-hot encoding."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.writes import assign
from eagerflow._core.memory.exchange import peek
from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor
from eagerflow._ops.shape.joins import cat

# The most padding that a mode can take from a dimension of some size.
_WIDEST: dict[str, Any] = {
    "reflect": lambda size: size - 1,
    "replicate": lambda size: size and float("inf"),
    "circular": lambda size: size,
}


def _cropped(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    """What the negative amounts leave."""
    if before >= 0 and after >= 0:
        return input
    length = input.shape[dim] + min(before, 0) + min(after, 0)
    if length < 0:
        raise RuntimeError(
            f"pad: padding ({before}, {after}) removes more than the {input.shape[dim]} positions "
            f"of dimension {dim}"
        )
    return input.narrow(dim, max(-before, 0), length)


def _extended(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    size = input.shape[dim]
    if max(before, after) > _WIDEST[mode](size):
        raise RuntimeError(
            f"pad: {mode} padding ({before}, {after}) is too wide for dimension {dim} of shape "
            f"{tuple(input.shape)}; it can be at most {_WIDEST[mode](size)}"
        )
    if mode == "reflect":
        ends = [input.narrow(dim, 1, before).flip(dim), input.narrow(dim, size - 1 - after, after).flip(dim)]
    elif mode == "circular":
        ends = [input.narrow(dim, size - before, before), input.narrow(dim, 0, after)]
    else:
        ends = [
            input.narrow(dim, start, 1).expand(*input.shape[:dim], width, *input.shape[dim + 1 :])
            for start, width in ((0, before), (-1, after))
        ]
    return cat([ends[0], input, ends[1]], dim)


@public(method=False)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad` in its "constant" mode."""
    return _pad(input, pad, "constant", value)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Padded by (before, after) pairs, from the last dimension backwards; a negative amount crops.

    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".
    """
    require_tensor("pad", input)
    amounts = as_ints("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: expected two amounts for each of at most {input.ndim} dimensions, got {amounts}"
        )
    sides = list(zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2]))
    if mode == "constant":
        shape, inside = list(input.shape), [slice(None)] * input.ndim
        for dim, before, after in sides:
            input = _cropped(input, dim, before, after)
            shape[dim] += before + after
            inside[dim] = slice(max(before, 0), max(before, 0) + input.shape[dim])
        result: Tensor = input.new_full(shape, value or 0)
        assign(result[tuple(inside)], input, "pad")
        return result
    if mode not in _WIDEST:
        raise NotImplementedError(f"pad: mode must be 'constant' or one of {list(_WIDEST)}, got {mode!r}")
    if value:
        raise RuntimeError(f"pad: mode '{mode}' takes no value, got {value}")
    # As in PyTorch, autocast runs these two modes in float32, but for reflection in three dimensions.
    in_float32 = mode == "replicate" or (mode == "reflect" and len(sides) < 3)
    return (_autocast_pad if in_float32 else _pad_from_edges)(input, sides, mode)


def _pad_from_edges(input: Tensor, sides: Sequence[tuple[int, int, int]], mode: str) -> Tensor:
    dtype = input.dtype
    if input.requires_grad and local.mode.grad_enabled:  # a corner's gradient is a sum of several
        input = widened(input)
    for dim, before, after in sides:
        if mode == "circular":  # wraps round what the crop leaves; the others look at the whole input
            input = _extended(_cropped(input, dim, before, after), dim, max(before, 0), max(after, 0), mode)
        else:
            input = _cropped(_extended(input, dim, max(before, 0), max(after, 0), mode), dim, before, after)
    if input.dtype is not dtype:
        return input.to(dtype)
    return input if sides and min(sides[-1][1:]) >= 0 else input.clone()


_autocast_pad = autocasting(Cast.FLOAT32)(_pad_from_edges)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Each int64 class as a row of zeros with a 1 at that position. By default the largest sets the width."""
    require_tensor("one_hot", tensor, "tensor")
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: expected int64 classes, got {tensor.dtype}; convert with long()")
    width = operator.index(num_classes)
    if tensor.is_meta and width > 0:
        return tensor.new_empty(*tensor.shape, width)
    classes = peek(tensor)
    lowest, highest = int(classes.min(initial=0)), int(classes.max(initial=-1))
    width = highest + 1 if width == -1 else width
    if lowest < 0 or highest >= width:
        raise RuntimeError(
            f"one_hot: class values must be non-negative and smaller than num_classes ({width}), "
            f"got {lowest if lowest < 0 else highest}"
        )
    if width < 1:
        raise RuntimeError("one_hot: an empty tensor needs a positive num_classes")
    return tensor.new_zeros(*tensor.shape, width).scatter_(-1, tensor.unsqueeze(-1), 1)


_pad = pad  # for where an argument has that name
