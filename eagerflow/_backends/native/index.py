"""Reading and adding float32 by tensors of indices, and joining large tensors."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.memory.pool import Array, address, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Spec, broadcast_shape, broadcast_strides
from eagerflow._geometry import loops

_FEWEST_TAKEN = 4096  # NumPy is quicker below this many elements
_SMALLEST_PIECE = 16384


class _Picked:
    """The elements of a contiguous `table` that `indices` name, from dimension `start` on."""

    def __init__(self, table: Spec, start: int, indices: Sequence[Spec]) -> None:
        end = start + len(indices)
        before, sizes, after = table.shape[:start], table.shape[start:end], table.shape[end:]
        places = table.like(broadcast_shape("index", *(each.shape for each in indices)), int64)
        self.shape = (*before, *places.shape, *after)
        self.packed = struct.pack("4q", math.prod(before), math.prod(sizes), places.numel, math.prod(after))
        self._allocate, self._locate = allocator(places), library.function("locate")
        strides = ([places.strides, broadcast_strides(each, places.shape)] for each in indices)
        self._steps = list(zip((loops.elementwise_layout(places.shape, each) for each in strides), sizes))

    def places(self, indices: Sequence[Array], threads: int) -> Array:
        places = self._allocate()
        for number, ((layout, size), index) in enumerate(zip(self._steps, indices)):
            self._locate(layout, address(places), address(index), size, number == 0, threads)
        return places


def adder(shape: bytes, table: Spec) -> Callable[[Array, Array, Array, int], None]:
    """`add(table, values, places, ignored)`, for a `Shape` of kernels/cpu/array/index.cpp."""
    add_at = library.function("add_at")

    @lru_cache(8)
    def scratch(threads: int) -> Callable[[], Array]:
        size = library.function("add_at_scratch_size")(shape, threads)
        return allocator(table.like((size,), int64))

    def add(table: Array, values: Array, places: Array, ignored: int) -> None:
        memory = scratch(threads := team_size())()
        add_at(shape, address(memory), address(table), address(values), address(places), ignored, threads)

    return add


def _suits(table: Spec, indices: Sequence[Spec]) -> bool:
    plain = table.dtype is float32 and table.contiguous  # a reorder would copy the whole table
    return plain and bool(indices) and all(each.dtype is int64 for each in indices)


@native.planner("index")
def _plan_take(input: Spec, start: int, *rest: Spec) -> Run | None:
    *indices, out = rest
    if not _suits(input, indices) or out.numel < _FEWEST_TAKEN:
        return None
    picked, take = _Picked(input, start, indices), library.function("take_at")

    def run(input: Array, start: int, *rest: Array) -> None:
        threads = team_size()
        places = picked.places(rest, threads)
        take(picked.packed, address(rest[-1]), address(input), address(places), threads)

    return run


@native.planner("index_put_")
def _plan_add(input: Spec, values: Spec, start: int, accumulate: bool, *indices: Spec) -> Kernel | None:
    if not accumulate or not _suits(input, indices):
        return None
    picked = _Picked(input, start, indices)
    add = adder(picked.packed, input)

    def run(input: Array, values: Array, start: int, accumulate: bool, *indices: Array) -> None:
        places = picked.places(indices, team_size())
        if np.may_share_memory(values, input):
            values = values.copy()
        add(input, values, places, -1)

    return Kernel(run, {"values": input.like(picked.shape)})


def _plan_join(stacks: bool, dim: int, *rest: Spec) -> Run | None:
    *pieces, out = rest
    if out.numel < _SMALLEST_PIECE * len(pieces) or out.dtype.itemsize > 8:
        return None
    if any(each.dtype is not out.dtype for each in pieces):
        return None
    dim, itemsize, copy = dim % out.ndim, out.dtype.itemsize, library.function("copy")
    strides = out.strides[:dim] + out.strides[dim + stacks :]
    steps, position = [], 0
    for each in pieces:
        layout = loops.copy_layout(each.shape, strides, each.strides, itemsize)
        steps.append((layout, position * out.strides[dim] * itemsize))
        position += 1 if stacks else each.shape[dim]

    def run(dim: int, *rest: Array) -> None:
        start, threads = address(rest[-1]), team_size()
        for (layout, offset), piece in zip(steps, rest):
            copy(layout, start + offset, address(piece), threads)

    return run


native.planner("cat")(partial(_plan_join, False))
native.planner("stack")(partial(_plan_join, True))
