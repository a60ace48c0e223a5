"""Reductions of float32."""

from __future__ import annotations

from functools import partial

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._geometry import loops


@native.planner("sum")
def _plan_colwise_sum(input: Spec, dims: Ints, keepdim: bool, out: Spec) -> Run | None:
    if (
        input.dtype is not float32
        or not (input.contiguous and out.contiguous)
        or dims != tuple(range(len(dims)))
    ):
        return None
    add_up, rows, columns = library.function("colwise_sum"), input.numel // out.numel, out.numel
    return lambda input, dims, keepdim, out: add_up(address(out), address(input), rows, columns, team_size())


def _layout(input: Spec, dims: Ints, keepdim: bool, out: Spec, divisor: float) -> bytes:
    strides = list(out.strides)
    for dim in () if keepdim else sorted(dims):
        strides.insert(dim, 0)
    return loops.reduction_layout(input.shape, strides, input.strides, dims, divisor)


@native.planner("square_sum")
def _plan_square_sum(
    input: Spec, dims: Ints, keepdim: bool, divisor: float, addend: float, root: bool, out: Spec
) -> Run | None:
    if input.dtype is not float32:
        return None
    layout, loop = _layout(input, dims, keepdim, out, divisor), library.function("square_sum")
    return lambda input, *rest: loop(layout, address(rest[-1]), address(input), addend, root, team_size())


def _plan_reduction(name: str, input: Spec, dims: Ints, keepdim: bool, out: Spec) -> Run | None:
    if input.dtype is not float32 or out.dtype is not float32:
        return None
    layout = _layout(input, dims, keepdim, out, input.numel // out.numel if name == "mean" else 1)
    loop = library.function("sum" if name == "mean" else name)
    return lambda input, dims, keepdim, out: loop(layout, address(out), address(input), team_size())


for _name in ("sum", "mean", "amax", "amin"):
    native.planner(_name)(partial(_plan_reduction, _name))
