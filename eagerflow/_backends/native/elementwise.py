"""Elementwise ops. Their rows in kernels/cpu/array/ say which dtypes each one takes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from eagerflow._backends.bounds import check_probabilities
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import Otherwise, native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS, WHOLE
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import HALVES, bool_, float16, float32
from eagerflow._core.values.spec import NUMBER_SPECS, Spec, broadcast_spec

_WITH_BACKWARD = """
    tanh sigmoid relu leaky_relu gelu gelu_tanh silu hardsigmoid hardswish elu softplus mish selu celu
    softsign tanhshrink hardshrink softshrink threshold
    sinc logit entr xlogy xlog1py
"""
_ONLY_BACKWARD = """
    abs sqrt rsqrt reciprocal exp2 expm1 log2 log10 log1p erf sin cos tan asin acos atan sinh cosh asinh
    acosh atanh finite divisor weight remainder fmod base exponent rise run hypot copysign logaddexp
    logaddexp2 larger clamp low high slope gate
"""
_SLOPES = "exp exp2 sqrt rsqrt reciprocal tan tanh sigmoid"
_OTHERS = """
    neg abs sign round floor ceil trunc add sub mul div add_scaled weighted lerp hardtanh_backward maximum
    minimum clamp_between select_where copysign gcd lcm fmax fmin heaviside frac nan_to_num isclose
    scaled_product addcmul addcdiv real_angle times_power_of_two binary_exponent from_parts gated
    alpha_dropped sqrt rsqrt reciprocal hypot exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 erf
    erfinv sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh eq ne lt le
    gt ge isnan isfinite isinf signbit logical_not logical_and logical_or logical_xor bitwise_not
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
"""
_SAME_LOOP = {"hardtanh": "clamp_between"}
ROWS: dict[str, str] = {}  # by an op's name, that of its row
_NO_INPUTS = None, None, None, None
_ROW_LENGTHS = range(2, 1 << 14)  # a longer row is shared out better by the general loop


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


def _mapping(plan: bytes, inputs: Sequence[Any], refuse: Otherwise | None = None) -> Run:
    count = len(inputs)
    return library.function("map").bound(
        plan, GIVEN[count], *inputs, *_NO_INPUTS[count:], THREADS, refuse=refuse
    )


def _converting(model: bytes, *specs: Spec) -> Run | None:
    plan = library.planner("converting")(model, specs)
    return _mapping(plan, GIVEN[: len(specs) - 1]) if plan else None


def _plan_elementwise(name: str, *specs: Spec) -> Kernel | Run | None:
    if not (plan := library.planner(ROWS.get(name, name))(specs)):
        return None
    if (whole := _whole_operands(specs)) is not None and any(each.is_number for each in specs):
        return _mapping(plan, whole, Otherwise(name, specs))
    return Kernel(_mapping(plan, GIVEN[: len(specs) - 1]), converting=partial(_converting, plan))


def register(*names: str) -> None:
    """Serve these ops by their `ELEMENTWISE` rows."""
    for name in names:
        ROWS[name] = _SAME_LOOP.get(name, name)
        native.planner(name)(partial(_plan_elementwise, name))


register(*_OTHERS.split(), *_SAME_LOOP)
register(*[name + way for name in _WITH_BACKWARD.split() for way in ("", "_backward")])
register(
    *[f"{name}_backward" for name in _ONLY_BACKWARD.split()], *[f"{name}_slope" for name in _SLOPES.split()]
)


def _plan_everywhere(predicate: str, *specs: Spec) -> Run | None:
    *inputs, out = specs
    if inputs[0].dtype is not inputs[1].dtype:
        return None
    if not (each := library.planner(predicate)((*inputs, broadcast_spec(predicate, inputs, out.dtype)))):
        return None
    plan, count = library.planner("everywhere")(each), len(inputs)
    return library.function("everywhere").bound(
        plan, GIVEN[count], *GIVEN[:count], *_NO_INPUTS[count:], THREADS
    )


native.planner("all_equal")(partial(_plan_everywhere, "eq"))
native.planner("all_close")(partial(_plan_everywhere, "isclose"))


@native.planner("copy")
def _plan_complex_cast(input: Spec, layout: Spec, out: Spec) -> Run | None:
    """Between real and complex: real numbers are paired with zeros, and real parts are a strided array."""
    if input.is_number or input.dtype.is_complex == out.dtype.is_complex or out.dtype is bool_:
        return None
    if input.dtype.is_complex:
        parts = input.as_real()
        plan = library.planner("cast")(out, parts.window(input.shape, parts.strides[:-1]))
        return library.function("cast").bound(plan, GIVEN[2], GIVEN[0], THREADS) if plan else None
    zero = NUMBER_SPECS[float]
    model = library.planner("from_parts")((input.compact(out.dtype.to_real()), zero, out))
    plan = model and library.planner("converting")(model, (input, zero, out))
    return library.function("map").bound(plan, GIVEN[2], GIVEN[0], 0.0, None, None, THREADS) if plan else None


@native.planner("nextafter")
def _plan_nextafter(*specs: Spec) -> Kernel | Run | None:
    """A step of float32 would be lost in rounding to half precision."""
    dtype = specs[-1].dtype
    if dtype not in HALVES:
        return _plan_elementwise("nextafter", *specs)
    if any(each.is_number or each.dtype is not dtype for each in specs):
        return None
    plan = library.planner("nextafter_float16" if dtype is float16 else "nextafter_bfloat16")(specs)
    return _mapping(plan, GIVEN[:2]) if plan else None


@native.planner("pow")
def _plan_power(*specs: Spec) -> Kernel | Run | None:
    if not specs[1].is_number or not (plan := library.planner("square")(specs)):
        return _plan_elementwise("pow", *specs)
    return library.function("power").bound(library.planner("pow")(specs), plan, GIVEN[2], *GIVEN[:2], THREADS)


def _plan_division(name: str, *specs: Spec) -> Kernel | Run | None:
    if (whole := _whole_operands(specs)) is None:
        return _plan_elementwise(name, *specs)
    if not (plan := library.planner(name)(specs)):
        return None
    return library.function("divide").bound(plan, GIVEN[2], *whole, THREADS, refuse=Otherwise(name, specs))


for _name in ("floor_divide", "trunc_divide", "remainder", "fmod"):
    native.planner(_name)(partial(_plan_division, _name))


@native.planner("binary_cross_entropy")
def _plan_binary_cross_entropy(*specs: Spec) -> Run | None:
    if specs[-1].dtype is not float32 or not (plan := library.planner("binary_cross_entropy")(specs)):
        return None
    loop = _mapping(plan, GIVEN[:2])

    def run(input: Array, target: Array, out: Array) -> None:
        check_probabilities(input, target)
        loop(input, target, out)

    return run
