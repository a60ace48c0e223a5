"""Elementwise ops. kernels/cpu/array/elementwise.cpp says which dtypes each one takes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from eagerflow._backends.bounds import check_probabilities
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import Otherwise, native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.launch import GIVEN, THREADS, WHOLE, launch
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import HALVES, float32
from eagerflow._core.values.spec import Spec

_ACTIVATIONS = "tanh sigmoid relu leaky_relu gelu gelu_tanh silu hardsigmoid hardswish elu softplus mish"
_OTHERS = """
    neg abs add sub mul div sqrt rsqrt reciprocal exp log log1p erf erfinv sign round floor ceil trunc
    maximum minimum add_scaled weighted lerp clamp_between select_where
    eq ne lt le gt ge isnan isfinite isinf logical_not logical_and logical_or logical_xor
    bitwise_not bitwise_and bitwise_or bitwise_xor
"""
FUNCTORS = {
    **{name: name for name in (*_ACTIVATIONS.split(), *_OTHERS.split())},
    **{f"{name}_backward": f"{name}_backward" for name in _ACTIVATIONS.split()},
    "hardtanh": "clamp_between",
}
_NO_INPUTS = None, None, None, None
_ROW_LENGTHS = range(2, 1 << 14)  # a longer row is shared out better by the general loop
_MOST_DIVIDED_BY_ONE = 1 << 13  # NumPy divides by one integer without dividing, which takes time to set up


@native.planner("add")
def _plan_rowwise_add(matrix: Spec, row: Spec, out: Spec) -> Run | None:
    if row.ndim != 1 or row.numel == out.numel or row.numel not in _ROW_LENGTHS or matrix.shape != out.shape:
        return None
    if not all(each.dtype is float32 and each.contiguous for each in (matrix, row, out)):
        return None
    rows = out.numel // row.numel
    return library.function("rowwise_add").bound(GIVEN[2], *GIVEN[:2], rows, row.numel, THREADS)


def _whole_operands(specs: tuple[Spec, ...]) -> list[Any] | None:
    """The inputs as a template has them, if no operand is inexact, so that numbers stay whole."""
    for each in specs:
        if each.dtype._inexact:
            return None
    return [(WHOLE if each.is_number else GIVEN)[at] for at, each in enumerate(specs[:-1])]


def _plan_elementwise(name: str, *specs: Spec) -> Run | None:
    if not (plan := library.planner(FUNCTORS.get(name, name))(specs)):
        return None
    count, loop = len(specs) - 1, library.function("map")
    if (whole := _whole_operands(specs)) is None:
        return loop.bound(plan, GIVEN[count], *GIVEN[:count], *_NO_INPUTS[count:], THREADS)
    return loop.bound(plan, GIVEN[count], *whole, *_NO_INPUTS[count:], THREADS, refuse=Otherwise(name, specs))


for _name in FUNCTORS:
    native.planner(_name)(partial(_plan_elementwise, _name))


@native.planner("hardtanh_backward")
def _plan_hardtanh_backward(*specs: Spec) -> Run | None:
    """In half precision its limits must first be rounded, as the output was."""
    return None if specs[-1].dtype in HALVES else _plan_elementwise("hardtanh_backward", *specs)


def _any_power(_: int, *arguments: Any) -> None:
    launch(np.power, list(arguments))


@native.planner("pow")
def _plan_power(*specs: Spec) -> Run | None:
    base, exponent, out = specs
    if base.is_number or not exponent.is_number or out.dtype in HALVES:
        return None
    if not (plan := library.planner("pow")(specs)):
        return None
    return library.function("power").bound(plan, GIVEN[2], *GIVEN[:2], THREADS, refuse=_any_power)


def _plan_division(name: str, *specs: Spec) -> Run | None:
    if specs[1].numel == 1 and specs[2].numel > _MOST_DIVIDED_BY_ONE and name == "floor_divide":
        return None
    if (whole := _whole_operands(specs)) is None or not (plan := library.planner(name)(specs)):
        return None
    return library.function("divide").bound(plan, GIVEN[2], *whole, THREADS, refuse=Otherwise(name, specs))


for _name in ("floor_divide", "remainder"):
    native.planner(_name)(partial(_plan_division, _name))


@native.planner("binary_cross_entropy")
def _plan_binary_cross_entropy(*specs: Spec) -> Run | None:
    if specs[-1].dtype is not float32 or (loop := _plan_elementwise("binary_cross_entropy", *specs)) is None:
        return None

    def run(input: Array, target: Array, out: Array) -> None:
        check_probabilities(input, target)
        loop(input, target, out)

    return run
