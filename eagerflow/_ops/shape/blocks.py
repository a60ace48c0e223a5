"""Compositions whose temporaries would dwarf their operands and their result, a block at a time.

The tape keeps only each block's operands, and backward computes the block again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace, local, switched
from eagerflow._core.values.spec import Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.joins import cat

_SMALLEST_BLOCK = 1 << 20  # elements


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE, moves=True)
def recomputed(value: Spec, function: Callable[..., Tensor], settings: Any, *operands: Spec) -> Spec:
    """`value`, which is `function(*operands, *settings)`. Its gradient is declared in `autograd`."""
    return value.like()


@op(InPlace.NONE, Kind.OPAQUE, moves=True)
def pulled_back(
    grad: Spec, function: Callable[..., Tensor], settings: Any, wanted: Sequence[bool], *operands: Spec | None
) -> tuple[Spec | None, ...]:
    """The `wanted` gradients of `function(*operands, *settings)`. It is composed in `autograd`."""
    return tuple(each.like() if each and needed else None for each, needed in zip(operands, wanted))


def _unrecorded(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    with switched(grad_enabled=False):
        return function(*arguments)


def _block(
    function: Callable[..., Tensor], operands: Sequence[Tensor], settings: Sequence[Hashable]
) -> Tensor:
    mode = local.mode
    if mode.grad_enabled and "transform" not in mode.entered and any(each.requires_grad for each in operands):
        return recomputed(_unrecorded(function, *operands, *settings), function, tuple(settings), *operands)
    return function(*operands, *settings)


def block_size(operands: Sequence[Tensor], result: int) -> int:
    """How many elements a temporary may have, beside these operands and a result of so many."""
    return max(sum(each.numel() for each in operands) + result, _SMALLEST_BLOCK)


def in_blocks(
    function: Callable[..., Tensor],
    operands: Sequence[Tensor],
    settings: Sequence[Hashable],
    *,
    cuts: Sequence[int | None],
    dim: int,
    temporary: int,
    result: int,
    step: int | None = None,
) -> Tensor:
    """`function(*operands, *settings)`, whose largest temporary and whose result have so many elements.

    Each operand is cut along its entry of `cuts`, unless that is None or has size 1, and the result along
    `dim`. `function` and `settings` are part of a signature, so neither may be a closure or hold a tensor.
    A `step` says how long each block is, in place of those sizes.
    """
    fits = temporary <= 2 * _SMALLEST_BLOCK or temporary <= 2 * block_size(operands, result)
    if (fits and not (step and temporary)) or operands[0].is_meta:
        return function(*operands, *settings)
    cuts = [None if cut is None or each.shape[cut] == 1 else cut for each, cut in zip(operands, cuts)]
    length = next((each.shape[cut] for each, cut in zip(operands, cuts) if cut is not None), 1)
    step, blocks = step or max(length * block_size(operands, result) // temporary, 1), []
    for start in range(0, length, step):
        count = min(step, length - start)
        pieces = [
            each if cut is None else each.narrow(cut, start, count) for each, cut in zip(operands, cuts)
        ]
        blocks.append(_block(function, pieces, settings))
    return cat(blocks, dim)


def over_pairs(first: Tensor, second: Tensor, function: Callable[..., Tensor], *settings: Hashable) -> Tensor:
    """`function(first, second, *settings)`, which reduces the last dimension of operands that broadcast."""
    if first.numel() * second.numel() <= _SMALLEST_BLOCK or first.shape == second.shape:
        return function(first, second, *settings)
    *shape, length = broadcast_shape(function.__name__.strip("_"), first.shape, second.shape)
    result, most = math.prod(shape), block_size((first, second), math.prod(shape))
    if result * length <= 2 * most:
        return function(first, second, *settings)
    dim = shape.index(max(shape))
    cut = dim - len(shape) - 1
    cuts = [cut if each.ndim >= -cut else None for each in (first, second)]
    if result * length > most * shape[dim]:  # even one slice is too much
        function, settings = over_pairs, (function, *settings)
    return in_blocks(
        function, (first, second), settings, cuts=cuts, dim=dim, temporary=result * length, result=result
    )
