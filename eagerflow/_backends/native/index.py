"""Reading, writing and adding by tensors of indices."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from eagerflow._backends.bounds import bad_position, check_indices
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import Otherwise, native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, ONWARD, THREADS, Scratch
from eagerflow._core.memory.pool import Array, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import bool_, float32, int64
from eagerflow._core.values.spec import Spec, broadcast_shape

_MOST_SEARCHED_IN_ONE_ROW = 1 << 14  # beyond this NumPy is as quick


def _refuse_indices(_: int, *arguments: Any) -> None:
    check_indices(*arguments)


@native.planner("check_bounds")
def _plan_bounds(index: Spec, name: str, dim: int, size: int, lowest: int, error: Any) -> Run | None:
    plan = library.planner("bounds")(index, lowest, size)
    return library.function("out_of_bounds").bound(plan, GIVEN[0], refuse=_refuse_indices) if plan else None


def _changed(*arguments: Any) -> None:
    raise IndexError("index: an index is out of bounds, since another thread wrote it after it was checked")


@native.planner("index")
def _plan_take(input: Spec, start: int, *rest: Spec) -> Run | None:
    if not (plan := library.planner("index")(rest[-1], input, start, rest[:-1], True)):
        return None
    return library.function("take").bound(plan, GIVEN[0], ONWARD[2], THREADS, refuse=_changed)


def _refuse_gather(_: int, input: Array, dim: int, index: Array, out: Array) -> None:
    raise bad_position(index.max() if index.min() >= 0 else index.min(), dim, input.shape[dim])


@native.planner("gather")
def _plan_gather(input: Spec, dim: int, index: Spec, out: Spec) -> Run | None:
    if not (plan := library.planner("gather")(out, input, dim, (index,))):
        return None
    gather = library.function("take_by_one")
    return gather.bound(plan, GIVEN[3], GIVEN[0], GIVEN[2], THREADS, refuse=_refuse_gather)


@native.planner("index_put_")
def _plan_put(input: Spec, values: Spec, start: int, accumulate: bool, *indices: Spec) -> Run | None:
    if accumulate or not (plan := library.planner("index")(values, input, start, indices, True)):
        return None
    refuse = Otherwise("index_put_", (input, values, start, accumulate, *indices))
    return library.function("put").bound(plan, *GIVEN[:2], ONWARD[4], refuse=refuse)


def adder(outer: int, size: int, count: int, width: int) -> Callable[[Array, Array, Array, int], None]:
    """`add(table, values, places, ignored)`, for a `Shape` of kernels/cpu/array/add_at.cpp."""
    shape = library.record("add_at", "Shape")(outer=outer, size=size, count=count, width=width)
    add_at = library.function("add_at")

    @lru_cache(8)
    def scratch(threads: int) -> Scratch:
        return Scratch(8 * library.constant("add_at_scratch_size", shape, threads))

    def add(table: Array, values: Array, places: Array, ignored: int) -> None:
        threads = team_size()
        add_at(shape, scratch(threads), table, values, places, ignored, threads)

    return add


@native.planner("index_put_")
def _plan_add(input: Spec, values: Spec, start: int, accumulate: bool, *indices: Spec) -> Kernel | None:
    if not accumulate or input.dtype is not float32 or not input.contiguous:  # a reorder would copy it all
        return None
    end = start + len(indices)
    before, indexed, after = input.shape[:start], input.like(input.shape[start:end], int64), input.shape[end:]
    places = input.like(broadcast_shape("index", *(each.shape for each in indices)), int64)
    if not (plan := library.planner("index")(places, indexed, 0, indices, True)):
        return None
    allocate, locate = allocator(places), library.function("locate")
    add = adder(math.prod(before), indexed.numel, places.numel, math.prod(after))

    def run(input: Array, values: Array, start: int, accumulate: bool, *indices: Array) -> None:
        if locate(plan, places := allocate(), indices, team_size()):
            _changed()
        add(input, values.copy() if np.may_share_memory(values, input) else values, places, -1)

    return Kernel(run, {"values": input.like((*before, *places.shape, *after))})


@native.planner("nonzero")
def _plan_nonzero(input: Spec, count: int, out: Spec) -> Run | None:
    if input.dtype is not bool_ or not input.contiguous or input.shape[-1] > _MOST_SEARCHED_IN_ONE_ROW:
        return None
    return library.function("nonzero").bound(GIVEN[2], GIVEN[0], input, count)
