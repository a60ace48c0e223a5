"""Lookups in a table, and their gradient in float32."""

from __future__ import annotations

from typing import Any

from eagerflow._backends.bounds import bad_row
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.index import adder
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.memory.pool import Array
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Spec


def _refuse(_: int, input: Array, weight: Array, *rest: Any) -> None:
    raise bad_row(input.flat[((input < 0) | (input >= len(weight))).argmax()], len(weight))


@native.planner("embedding")
def _(input: Spec, weight: Spec, padding_idx: int | None, scaled: bool, out: Spec) -> Kernel | None:
    index = input if input.dtype is int64 else input.like(dtype=int64)
    if not (plan := library.planner("index")(out, weight, 0, (index,), False)):
        return None
    run = library.function("take_by_one").bound(plan, GIVEN[4], GIVEN[1], GIVEN[0], THREADS, refuse=_refuse)
    return Kernel(run, {"input": index})


@native.planner("embedding_backward")
def _(rows: Spec, input: Spec, count: int, padding_idx: int | None, out: Spec) -> Kernel | None:
    if rows.dtype is not float32:
        return None
    clear = library.function("set_constant")
    add = adder(1, count, input.numel, out.shape[1])

    def run(rows: Array, input: Array, count: int, padding_idx: int | None, out: Array) -> None:
        clear(out, out.size, 0, team_size())
        add(out, rows, input, -1 if padding_idx is None else padding_idx)
        if padding_idx is not None:
            out[padding_idx] = 0

    return Kernel(run, {"rows": rows.like(), "input": input.like(dtype=int64)})
