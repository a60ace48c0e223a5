"""Matrix products. kernels/cpu/gemm/product.cpp chooses among the methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import fallback, native
from eagerflow._backends.native.epilogues import linear_ending
from eagerflow._backends.native.matrices import as_rows
from eagerflow._backends.native.paneled import linear_by_panels
from eagerflow._backends.native.rival import unless_outdone
from eagerflow._backends.scaling import scaled
from eagerflow._backends.sums import is_long_dot
from eagerflow._core.dispatch.backends import Kernel, Run, row_major
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.switches import switches
from eagerflow._core.values.spec import Spec

_LONGEST_SUM = 1 << 15  # `linear` may cut a longer one into pieces


def _rounding(planner: str) -> Callable[..., bytes]:
    return partial(library.planner(planner), switches.matmul_precision == "medium")


def _scratch(plan: bytes) -> Scratch | None:
    each = library.constant("product_worker_bytes", plan)
    return Scratch(0, each, library.constant("product_workers", plan)) if each else None


def product(
    plan: bytes, output: int, left: Any, right: Any, bias: Any = None, scales: Any = None
) -> Run | None:
    """What carries out a plan, given the position of the output and what stands for the other operands."""
    if not plan:
        return None
    operands = GIVEN[output], left, right, bias, scales
    return library.function("product").bound(plan, _scratch(plan), *operands, THREADS)


def _of_two(planner: str, left: Spec, right: Spec, output: Spec) -> Run | None:
    if is_long_dot(left, output):
        return None
    return product(unless_outdone(_rounding(planner), output, left, right), 2, *GIVEN[:2])


native.planner("matmul")(partial(_of_two, "matmul"))
native.planner("linear_backward_weight")(partial(_of_two, "summed_outer"))


@fallback.planner("scaled_matmul")
def _scaled_matmul(input: Spec, other: Spec, alpha: Spec, output: Spec) -> Kernel | None:
    run = _of_two("matmul", input, other, output) if input.dtype is output.dtype else None
    return run and scaled(Kernel(run))


@native.planner("linear")
def _linear(input: Spec, weight: Spec, bias: Spec | None, output: Spec) -> Run | None:
    return product(unless_outdone(_rounding("linear"), output, input, weight, bias, False), 3, *GIVEN[:3])


@fallback.planner("linear")
def _linear_with_copied_bias(input: Spec, weight: Spec, bias: Spec | None, output: Spec) -> Kernel | None:
    run = None if bias is None else _linear(input, weight, bias.like(), output)
    return run and Kernel(run, row_major(bias=bias))


@fallback.planner("linear_backward_weight")
def _summed_outer_of_copies(left: Spec, right: Spec, output: Spec) -> Kernel | None:
    left, right = (each if as_rows(each) else each.like() for each in (left, right))
    run = _of_two("summed_outer", left, right, output)
    return run and Kernel(run, {"left": left, "right": right})


@native.planner("finished_linear")
def _finished_linear(input: Spec, weight: Spec, *rest: Any) -> Kernel | None:
    output, ending = rest[-1], linear_ending(*rest)
    if ending is None or weight.ndim != 2 or weight.shape[0] == 1 or weight.shape[1] > _LONGEST_SUM:
        return None
    if not (plan := unless_outdone(_rounding("linear"), output, input, weight, None, True)):
        return None
    operands = *GIVEN[:2], *ending.arguments
    run = library.function("finished_product").bound(plan, _scratch(plan), *operands, THREADS)
    panels = library.constant("product_suits_panels", plan) and linear_by_panels(
        input, weight, output, ending
    )
    if not panels:
        return Kernel(run, ending.inputs)
    panels.otherwise = run
    return Kernel(panels, ending.inputs, held=["weight"])


@native.planner("grouped_linear")
def _grouped_linear(
    input: Spec, codes: Spec, scales: Spec, bias: Spec | None, bits: int, output: Spec
) -> Kernel | Run | None:
    plan = library.planner("grouped_linear")(bits, output, input, bias and bias.like())
    run = product(plan, 5, GIVEN[0], GIVEN[1], GIVEN[3], GIVEN[2])
    return run and Kernel(run, row_major(codes=codes, scales=scales, bias=bias))
