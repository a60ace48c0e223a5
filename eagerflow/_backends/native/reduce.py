"""Reductions. kernels/cpu/array/reduce.cpp says which dtypes and sizes each one takes."""

from __future__ import annotations

from functools import partial
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec


def reduction(name: str, input: Spec, dims: Ints, out: Spec, result: Any, *finish: Any) -> Run | None:
    """`result` is where a call has it. `finish` is a divisor, an addend, and whether to take a root."""
    if name == "mean":
        name, finish = "sum", (input.numel // out.numel, 0, False)
    plan = library.planner(name)(out, input, dims, *(finish or (1, 0, False)))
    return library.function("reduce").bound(plan, result, GIVEN[0], THREADS) if plan else None


@native.planner("sum")
def _plan_colwise_sum(input: Spec, dims: Ints, keepdim: bool, out: Spec) -> Run | None:
    if dims != (0,) or input.dtype is not float32 or not (input.contiguous and out.contiguous):
        return None
    return library.function("colwise_sum").bound(GIVEN[3], GIVEN[0], input.shape[0], out.numel, THREADS)


def _plan_reduction(name: str, input: Spec, dims: Ints, keepdim: bool, out: Spec) -> Run | None:
    return reduction(name, input, dims, out, GIVEN[3])


def _plan_position(name: str, input: Spec, dims: Ints, keepdim: bool, out: Spec) -> Kernel | Run | None:
    if len(dims) == 1 or input.contiguous:
        return reduction(name, input, dims, out, GIVEN[3])
    run = reduction(name, input.row_major(), dims, out, GIVEN[3])
    return None if run is None else Kernel(run, {"input": input.row_major()})


@native.planner("square_sum")
def _plan_square_sum(input: Spec, dims: Ints, keepdim: bool, *rest: Any) -> Run | None:
    return reduction("square_sum", input, dims, rest[-1], GIVEN[6], *rest[:-1])


@native.planner("variance")
def _plan_variance(
    input: Spec, dims: Ints, keepdim: bool, divisor: float, root: bool, out: Spec
) -> Run | None:
    return reduction("variance", input, dims, out, GIVEN[5], divisor, 0, root)


for _name in ("sum", "mean", "amax", "amin", "prod", "any", "all"):
    native.planner(_name)(partial(_plan_reduction, _name))
for _name in ("argmax", "argmin"):
    native.planner(_name)(partial(_plan_position, _name))
