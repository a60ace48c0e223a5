"""Lookups in a float32 table, and their gradient."""

from __future__ import annotations

import struct

from eagerflow._backends.bounds import bad_row
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.index import adder
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Spec


@native.planner("embedding")
def _(input: Spec, weight: Spec, padding_idx: int | None, scaled: bool, out: Spec) -> Kernel | None:
    if weight.dtype is not float32 or not weight.contiguous:  # a reorder would copy the whole table
        return None
    look_up, (count, width) = library.function("embedding"), weight.shape

    def run(input: Array, weight: Array, padding_idx: int | None, scaled: bool, out: Array) -> None:
        bad = look_up(address(out), address(weight), address(input), input.size, count, width, team_size())
        if bad >= 0:
            raise bad_row(input.flat[bad], count)

    return Kernel(run, {"input": input.like(dtype=int64)})


@native.planner("embedding_backward")
def _(rows: Spec, input: Spec, count: int, padding_idx: int | None, out: Spec) -> Kernel | None:
    if rows.dtype is not float32:
        return None
    clear = library.function("set_constant")
    add = adder(struct.pack("4q", 1, count, input.numel, out.shape[1]), out)

    def run(rows: Array, input: Array, count: int, padding_idx: int | None, out: Array) -> None:
        clear(address(out), out.size, 0, team_size())
        add(out, rows, input, -1 if padding_idx is None else padding_idx)
        if padding_idx is not None:
            out[padding_idx] = 0

    return Kernel(run, {"rows": rows.like(), "input": input.like(dtype=int64)})
