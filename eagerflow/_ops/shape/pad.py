"""Padding, and one-hot encoding."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.memory.exchange import peek
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import indexing
from eagerflow._geometry.runs import FILL, Run, Runs, cropped, tidied
from eagerflow._ops.arguments import as_ints, require_tensor
from eagerflow._ops.shape.along import scatter_into
from eagerflow._ops.shape.remap import remap

# The most padding that a mode can take from a dimension of some size.
_WIDEST: dict[str, Any] = {
    "reflect": lambda size: size - 1,
    "replicate": lambda size: size and float("inf"),
    "circular": lambda size: size,
}


def _padded(shape: Ints, dim: int, before: int, after: int, mode: str) -> Runs:
    """Circular padding wraps round what the crop leaves; the other modes look at the whole input."""
    size, first, left, right = shape[dim], max(-before, 0), max(before, 0), max(after, 0)
    kept = size - first + min(after, 0)
    if (kept if mode in ("constant", "circular") else size + before + after) < 0:
        raise RuntimeError(
            f"pad: padding ({before}, {after}) removes more than the {size} positions of dimension {dim}"
        )
    if mode == "constant":
        return tidied(Run(left, FILL, 0), Run(kept, first, 1), Run(right, FILL, 0))
    if max(left, right) > (widest := _WIDEST[mode](kept if mode == "circular" else size)):
        raise RuntimeError(
            f"pad: {mode} padding ({before}, {after}) is too wide for dimension {dim} of shape "
            f"{tuple(shape)}; it can be at most {widest}"
        )
    if mode == "circular":
        return tidied(Run(left, first + kept - left, 1), Run(kept, first, 1), Run(right, first, 1))
    step = -(mode == "reflect")
    whole = Run(left, -step * left, step), Run(size, 0, 1), Run(right, size - 1 + step, step)
    return cropped(whole, first, size + before + after)


@public(method=False)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad` in its "constant" mode."""
    return _pad(input, pad, "constant", value)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Padded by (before, after) pairs, from the last dimension backwards; a negative amount crops.

    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".

    So for images, `pad` is (left, right, top, bottom).

    >>> F.pad(torch.tensor([[1, 2]]), (1, 2, 0, 1))
    tensor([[0, 1, 2, 0, 0],
            [0, 0, 0, 0, 0]])
    """
    require_tensor("pad", input)
    amounts = as_ints("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: expected two amounts for each of at most {input.ndim} dimensions, got {amounts}"
        )
    if mode != "constant" and mode not in _WIDEST:
        raise NotImplementedError(f"pad: mode must be 'constant' or one of {list(_WIDEST)}, got {mode!r}")
    if value and mode != "constant":
        raise RuntimeError(f"pad: mode '{mode}' takes no value, got {value}")
    shape = input._ef_memory.spec.shape
    maps = [tidied(Run(size, 0, 1)) for size in shape]
    for dim, before, after in zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2]):
        maps[dim] = _padded(shape, dim, before, after, mode)
    # As in PyTorch, autocast runs these two modes in float32, but for reflection in three dimensions.
    in_float32 = mode == "replicate" or (mode == "reflect" and len(amounts) < 6)
    fill = input.new_full((), value) if value else None
    result: Tensor = (_remap_in_float32 if in_float32 else remap)(input, fill, tuple(maps))
    return result


_remap_in_float32 = autocasting(Cast.FLOAT32)(lambda *arguments: remap(*arguments))


def _bad_class(message: str) -> RuntimeError:
    return RuntimeError(f"{message}; class values must be non-negative and smaller than num_classes")


_CLASSES = indexing("one_hot", _bad_class)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Each int64 class as a row of zeros with a 1 at that position. By default the largest sets the width.

    A `tensor` of shape (...) gives int64 of shape (..., num_classes). Give `num_classes`, or a batch that
    lacks the last class is narrower than the others.

    >>> F.one_hot(torch.tensor([0, 2]), num_classes=4)
    tensor([[1, 0, 0, 0],
            [0, 0, 1, 0]])
    """
    require_tensor("one_hot", tensor, "tensor")
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: expected int64 classes, got {tensor.dtype}; convert with long()")
    width = operator.index(num_classes)
    if width == -1 and not tensor.numel():
        raise RuntimeError("one_hot: an empty tensor needs a positive num_classes")
    width = max(int(peek(tensor).max()), 0) + 1 if width == -1 else width
    if width < 1:
        raise RuntimeError(f"one_hot: expected a positive num_classes, or -1 to infer it, got {width}")
    rows = tensor.new_zeros(*tensor.shape, width)
    return scatter_into(rows, tensor.ndim, tensor.unsqueeze(-1), 1, "put", _CLASSES)


_pad = pad  # for where an argument has that name
