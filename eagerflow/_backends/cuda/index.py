"""Indexing by tensors. None of it waits: a bad index is raised at the next wait, and touches nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from eagerflow._backends.bounds import bad_index
from eagerflow._backends.cuda import faults, runtime
from eagerflow._backends.cuda.compiler import THREADS, blocks_for, flat, index_type, kernels, launcher, merged
from eagerflow._backends.cuda.elementwise import BITS, TYPES
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Kernel, Run, copier, copy_kernel
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import (
    NUMBER_SPECS,
    Ints,
    Spec,
    broadcast_shape,
    broadcast_strides,
    strides_in_order,
)
from eagerflow._geometry.indexing import Indexing

_FOLDS = {"sum": "Plus", "prod": "Times", "amax": "Maximum", "amin": "Minimum"}
_FOLDED = TYPES | {each: BITS[each.itemsize] for each in dtypes.WIDE_UNSIGNED}
_TURN = 4  # where a dimension has that stride; the order is that of kernels/cuda/index.cuh


class _Selection(NamedTuple):
    """The `indices` stand for a table's dimensions from `start`.

    Without `slices`, the one index has all the table's dimensions, and names the element in its own place.
    """

    start: int
    indices: Sequence[Spec]
    slices: bool = True
    wraps: bool = True
    fault: int = 0


def _along(dim: int, index: Spec, rule: Indexing) -> _Selection:
    fault = 0 if rule.checked else faults.slot(bad_index, rule.name, dim, rule.error)
    return _Selection(dim, [index], rule.slices, rule.wraps, fault)


def _contiguous_strides(shape: Ints) -> Ints:
    return strides_in_order(shape, range(len(shape)))


class _Loop:
    """A thread for each selected element. A complex one is two real ones."""

    def __init__(self, table: Spec, values: Spec, selection: _Selection) -> None:
        start, end = selection.start, selection.start + len(selection.indices)
        self.indices = [
            each if each.dtype is dtypes.int64 else each.like(dtype=dtypes.int64)
            for each in selection.indices
        ]
        self.conversions = [
            None if given is read else copier(given, read)
            for given, read in zip(selection.indices, self.indices)
        ]
        turns = broadcast_shape("index", *(each.shape for each in self.indices))
        real = table.as_real()
        before, after = (
            (real.shape[:start], real.shape[end:]) if selection.slices else ((), real.shape[table.ndim :])
        )
        shape = (*before, *turns, *after)

        def of_turns(strides: Sequence[int]) -> Ints:
            return (*[0] * len(before), *strides, *[0] * len(after))

        def beside_turns(strides: Ints) -> Ints:
            return (*strides[: len(before)], *[0] * len(turns), *strides[len(strides) - len(after) :])

        if selection.slices:
            self.places, places = (
                math.prod(table.shape[start:end]),
                _contiguous_strides(table.shape[start:end]),
            )
            of_table, of_place = beside_turns(real.strides), [0] * len(shape)
        else:
            everywhere = (*turns[:start], table.shape[start], *turns[end:])
            self.places, of_place = math.prod(everywhere), list(of_turns(_contiguous_strides(everywhere)))
            places, of_place[start] = (of_place[start],), 0
            of_table = (*real.strides[:start], 0, *real.strides[end:])
        of_values = broadcast_strides(values.as_real(), shape)
        of_indices = [of_turns(broadcast_strides(each, turns)) for each in self.indices]
        of_turn, of_slot = (
            of_turns(_contiguous_strides(turns)),
            beside_turns(_contiguous_strides(before + after)),
        )
        dims = list(
            zip(
                shape,
                of_table,
                of_values,
                of_place,
                of_turn,
                of_slot,
                *of_indices,
                _contiguous_strides(shape),
                strict=True,
            )
        )
        self.dims = [dim[:-1] for dim in merged(dims, len(of_indices) + 6)]
        self.values_differ = any(dim[2] and dim[_TURN] for dim in self.dims)  # from turn to turn
        self.size, self.dtype, self.fault = math.prod(shape), real.dtype, selection.fault
        axes = zip(table.shape[start:end], real.strides[start:end], places, strict=True)
        self.constants = [
            self.size,
            selection.wraps,
            math.prod(before + after),
            *flat(axes),
            *flat(self.dims),
        ]

    def step(self, name: str, element: str, wide: str = "double") -> Callable[..., None]:
        """`launch(table, values, last, totals, fault, *indices)`, on pointers."""
        count = len(self.indices)
        kernel = f"Indexed<{name}, {element}, {wide}, {index_type(self.size)}, {len(self.dims)}, {count}>"
        return partial(
            launcher("index", kernel, f"{5 + count}Q", self.constants), blocks_for(self.size), THREADS
        )

    def converted(self, indices: Sequence[Any]) -> list[Any]:
        return [
            each if convert is None else convert(each) for each, convert in zip(indices, self.conversions)
        ]


def _taking(table: Spec, selection: _Selection, out: Spec) -> Run:
    """`take(table, indices, out)`."""
    loop = _Loop(table, out, selection)
    launch = loop.step("Take", BITS[loop.dtype.itemsize])

    def take(table: Any, indices: Sequence[Any], out: Any) -> None:
        indices = loop.converted(indices)
        launch(pointer(table), pointer(out), 0, 0, loop.fault, *map(pointer, indices))

    return take


@kernels.planner("index")
def _(input: Spec, start: int, *rest: Spec) -> Run:
    take = _taking(input, _Selection(start, rest[:-1]), rest[-1])
    return lambda input, start, *rest: take(input, rest[:-1], rest[-1])


@kernels.planner("gather")
def _(input: Spec, dim: int, index: Spec, rule: Indexing, out: Spec) -> Run:
    take = _taking(input, _along(dim, index, rule), out)
    return lambda input, dim, index, rule, out: take(input, [index], out)


def _apart(array: Any, spec: Spec, start: int, end: int) -> Any:
    """The array or, if it may lie between these addresses, a copy of its bytes."""
    if pointer(array) >= end or pointer(array) + spec.reach <= start:
        return array
    copy = workspace(spec.reach)
    runtime.copy_bytes(pointer(copy), pointer(array), spec.reach)
    return copy


def _steps(loop: _Loop, fold: str) -> list[Callable[..., None]]:
    if fold == "put":
        names = ("Nominate", "Elect", "PutLast") if loop.values_differ else ("Put",)
        return [loop.step(name, BITS[loop.dtype.itemsize]) for name in names]
    wide = "double" if loop.dtype.is_floating_point else "u64" if loop.dtype is dtypes.uint64 else "i64"
    names = "Open", f"Collect<{_FOLDS[fold]}>", f"Close<{_FOLDS[fold]}>"
    return [loop.step(name, _FOLDED[loop.dtype], wide) for name in names]


def _putting(table: Spec, selection: _Selection, values: Spec, fold: str) -> Run | None:
    """`put(table, indices, values)`."""
    if fold != "put" and (table.dtype.to_real() if fold == "sum" else table.dtype) not in _FOLDED:
        return None
    loop = _Loop(table, values, selection)
    steps, specs = _steps(loop, fold), [values, *loop.indices]
    last_bytes = loop.places * (4 if index_type(loop.size) == "u32" else 8)

    def put(target: Any, indices: Sequence[Any], values: Any) -> None:
        start = pointer(target)
        values, *indices = (
            _apart(each, spec, start, start + table.reach)
            for each, spec in zip((values, *loop.converted(indices)), specs)
        )
        last = workspace(last_bytes) if len(steps) > 1 else None
        totals = None if fold == "put" else workspace(8 * loop.size)
        for launch in steps:
            launch(start, *map(pointer, (values, last, totals)), loop.fault, *map(pointer, indices))

    return put


def _into_a_copy(plan: Callable[..., Run | None], input: Spec, *rest: Any) -> Run | None:
    """An op that gives a new tensor, from the planner of its twin that writes in place."""
    *arguments, layout = rest
    if (write := plan(layout, *arguments)) is None:
        return None
    copy = copy_kernel(input, layout)[1]

    def run(input: Any, *rest: Any) -> None:
        copy(input, layout, rest[-1])
        write(rest[-1], *rest[:-1])

    return run


@kernels.planner("index_put_")
def _plan_index_put(input: Spec, values: Spec, start: int, accumulate: bool, *indices: Spec) -> Run | None:
    put = _putting(input, _Selection(start, indices), values, "sum" if accumulate else "put")
    return put and (lambda input, values, start, accumulate, *indices: put(input, indices, values))


@kernels.planner("scatter_")
def _plan_scatter(input: Spec, dim: int, index: Spec, values: Spec, fold: str, rule: Indexing) -> Run | None:
    put = _putting(input, _along(dim, index, rule), values, fold)
    return put and (lambda input, dim, index, values, fold, rule: put(input, [index], values))


kernels.planner("index_put")(partial(_into_a_copy, _plan_index_put))
kernels.planner("scatter")(partial(_into_a_copy, _plan_scatter))


@kernels.planner("embedding_backward")
def _(rows: Spec, input: Spec, count: int, padding_idx: int | None, table: Spec) -> Run | None:
    if (add := _putting(table, _Selection(0, [input], wraps=False), rows, "sum")) is None:
        return None
    clear = copy_kernel(NUMBER_SPECS[int], table)[1]

    def run(rows: Any, input: Any, count: int, padding_idx: int | None, out: Any) -> None:
        clear(0, table, out)
        add(out, [input], rows)
        if padding_idx is not None:
            out[padding_idx] = 0

    return run


@kernels.planner("check_bounds")
def _(index: Spec, name: str, dim: int, size: int, lowest: int, error: Any) -> Kernel | None:
    if not size:  # a fault is known by its limit
        return None
    launch = launcher("index", "CheckBounds", "2Q", [index.numel, lowest, size])
    blocks, fault = blocks_for(index.numel), faults.slot(bad_index, name, dim, error)
    return Kernel(
        lambda index, *rest: launch(blocks, THREADS, pointer(index), fault),
        {"index": index.compact(dtypes.int64)},
    )
