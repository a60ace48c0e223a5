"""Elementwise ops: a NumPy ufunc each, or a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerflow._backends.reference import from_scipy, special
from eagerflow._backends.reference.backend import kernel, reference
from eagerflow._backends.reference.casts import assign
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import Array
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec

_REACH = 750.0  # beyond it every gate is exactly 0 or 1, and infinity must not meet that zero
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SAME_NAME = (
    "add exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan sinh cosh tanh isnan isinf isfinite "
    "logical_not logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor "
    "hypot logaddexp logaddexp2 signbit copysign gcd lcm"
)
UFUNCS: dict[str, np.ufunc] = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    "sub": np.subtract, "mul": np.multiply, "div": np.true_divide, "neg": np.negative, "abs": np.absolute,
    "conj_physical": np.conjugate,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "nextafter": np.nextafter,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
    "bitwise_not": np.invert, "bitwise_left_shift": np.left_shift, "bitwise_right_shift": np.right_shift,
}  # fmt: skip


def _is_float(x: Any) -> bool:
    return bool(np.result_type(x).kind in "fc")


def _rounding(function: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: function(x) if _is_float(x) else x


def _dividing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def divide(x: Any, y: Any) -> Any:
        if not _is_float(x) and not _is_float(y) and np.any(y == 0):
            raise RuntimeError("ZeroDivisionError: integer division or remainder by zero")
        return function(x, y)

    return divide


def _trunc_divide(x: Any, y: Any) -> Any:
    return np.trunc(np.true_divide(x, y)) if _is_float(x) or _is_float(y) else (x - np.fmod(x, y)) // y


_POWERS: dict[float, Callable[[Any], Any]] = {
    2: np.square,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
}


def _pow(x: Any, y: Any) -> Any:
    if _is_float(x) or _is_float(y):
        if isinstance(y, (int, float)) and y in _POWERS:
            return _POWERS[y](x)
        return np.power(x, y)
    return np.where(y >= 0, np.power(x, np.abs(y)), np.where(np.abs(x) == 1, np.power(x, y % 2), 0))


def _erf(x: Array) -> Array:
    return special.erf(x).astype(x.dtype, copy=False)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _clamp(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: np.maximum(x, -_REACH) * gate(x)


def _gated_backward(gate: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Callable[..., Array]:
    def backward(grad: Array, x: Array) -> Array:
        x = _clamp(x, -_REACH, _REACH)
        return grad * (gate(x) + x * slope(x))

    return backward


def _normal_cdf(x: Array) -> Array:
    return 0.5 * (1 + _erf(x * math.sqrt(0.5)))


def _sigmoid_slope(x: Array) -> Array:
    return _sigmoid(x) * _sigmoid(-x)


def _gelu_bend(x: Array) -> Array:
    return math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)


def _gelu_tanh_slope(x: Array) -> Array:
    return _sigmoid_slope(_gelu_bend(x)) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x * x)


# Activations that are `x * gate(x)`: the gate, and its slope.
_GATES: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "gelu": (_normal_cdf, lambda x: np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)),
    "gelu_tanh": (lambda x: _sigmoid(_gelu_bend(x)), _gelu_tanh_slope),
    "silu": (_sigmoid, _sigmoid_slope),
    "mish": (lambda x: np.tanh(np.logaddexp(0, x)), lambda x: _sigmoid(x) / np.cosh(np.logaddexp(0, x)) ** 2),
}


def _lerp(start: Any, end: Any, weight: Any) -> Any:
    step = end - start
    usual = np.where(
        abs(weight) + np.zeros_like(step).real < 0.5, start + weight * step, end + (weight - 1) * step
    )
    return np.where(np.isinf(step), start * (1 - weight) + end * weight, usual)


def _nan_to_num(x: Array, nan: Any, posinf: Any, neginf: Any) -> Array:
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, posinf, neginf), x))


def _isclose(x: Array, y: Array, rtol: Any, atol: Any) -> Array:
    error = np.abs(x - y)
    return (x == y) | (np.isfinite(error) & (error <= np.abs(y) * rtol + atol))


def _sinc(x: Array) -> Array:
    turns = x if x.dtype.kind == "c" else np.fmod(np.where(np.isinf(x), 0, x), 2)  # exact, as x * pi is not
    return np.where(np.abs(x) < 1e-9, 1, np.sin(turns * math.pi) / (x * math.pi))


def _elu(x: Array, alpha: Any) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


FORMULAS: dict[str, Callable[..., Any]] = {
    **special.FORMULAS,
    **from_scipy.FORMULAS,
    "add_scaled": lambda x, y, alpha: x + y * alpha,
    "weighted": lambda weight, x: weight * np.where((weight == 0) & np.isinf(x), 0, x),
    "lerp": _lerp,
    "scaled_product": lambda x, y, scale: x * y * scale,
    "addcmul": lambda x, y, z, value: x + y * value * z,
    "addcdiv": lambda x, y, z, value: x + y * value / z,
    "fmax": lambda x, y: np.where((x >= y) | (y != y), x, y),
    "fmin": lambda x, y: np.where((x <= y) | (y != y), x, y),
    "heaviside": lambda x, values: np.where(x == 0, values, x > 0),
    "frac": lambda x: x - _rounding(np.trunc)(x),
    "nan_to_num": _nan_to_num,
    "sinc": _sinc,
    "isclose": _isclose,
    "real_angle": lambda x: np.where(np.isnan(x), x, (x < 0) * math.pi),
    "times_power_of_two": lambda x, n: np.ldexp(x, _clamp(n, -2200, 2200).astype(np.int32)),
    "floor_divide": _dividing(np.floor_divide),
    "trunc_divide": _dividing(_trunc_divide),
    "remainder": _dividing(np.remainder),
    "fmod": _dividing(np.fmod),
    "pow": _pow,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "clamp_between": _clamp,
    "select_where": np.where,
    "sign": lambda x: (x > 0).astype(np.int8) - (x < 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "floor": _rounding(np.floor),
    "ceil": _rounding(np.ceil),
    "trunc": _rounding(np.trunc),
    "round": _rounding(np.rint),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "relu": lambda x: np.maximum(x, 0),
    "relu_backward": lambda grad, y: np.where(y <= 0, 0, grad),
    "hardtanh": _clamp,
    "hardtanh_backward": lambda grad, y, low, high: np.where((y <= low) | (y >= high), 0, grad),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, y, slope: np.where(y > 0, grad, grad * slope),
    "elu": _elu,
    "selu": lambda x: _elu(x, _SELU_ALPHA) * _SELU_SCALE,
    "celu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "softsign": lambda x: np.where(np.isinf(x), np.sign(x), x / (np.abs(x) + 1)),
    "tanhshrink": lambda x: x - np.tanh(x),
    "hardshrink": lambda x, limit: np.where(np.abs(x) <= limit, 0, x),
    "softshrink": lambda x, limit: x - _clamp(x, -limit, limit),
    "threshold": lambda x, limit, value: np.where(x <= limit, value, x),
    "gated": lambda x, gate: x * _sigmoid(gate),
    "alpha_dropped": lambda x, kept, scale, p: (
        scale * (x * kept + (kept + (p - 1)) * (_SELU_ALPHA * _SELU_SCALE))
    ),
    **{name: _gated(gate) for name, (gate, _) in _GATES.items()},
    **{f"{name}_backward": _gated_backward(*functions) for name, functions in _GATES.items()},
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardsigmoid_backward": lambda grad, x: np.where(np.abs(x) < 3, grad / 6, 0),
    "hardswish": _gated(lambda x: _clamp(x + 3, 0, 6) / 6),
    "hardswish_backward": lambda grad, x: np.where(x <= -3, 0, np.where(x >= 3, grad, grad * (x / 3 + 0.5))),
    "elu_backward": lambda grad, x, alpha: np.where(x <= 0, grad * alpha * np.exp(x), grad),
    "softplus_backward": lambda grad, x, beta, top: np.where(x * beta > top, grad, grad * _sigmoid(x * beta)),
    "softplus": lambda x, beta, limit: np.where(x * beta > limit, x, np.logaddexp(0, x * beta) / beta),
}


def _wrapped(number: int, dtype: np.dtype[Any]) -> Any:
    """An integer in a dtype that may be too small for it, as C converts it."""
    if not -(2**63) <= number < 2**64:
        raise OverflowError(f"the integer {number} does not fit in 64 bits")
    return np.array(number).astype(dtype)[()]


def _saturated(number: int, dtype: np.dtype[Any]) -> Any:
    limits = np.iinfo(dtype)
    return dtype.type(min(max(number, limits.min), limits.max))


def _exact(number: int, dtype: np.dtype[Any]) -> Any:
    if (converted := _wrapped(number, dtype)) != number:
        raise RuntimeError(
            f"value {number} cannot be converted to {dtype} without overflow; use a wider dtype"
        )
    return converted


def _conversion(name: str, dtype: dtypes.dtype) -> Callable[[int, np.dtype[Any]], Any]:
    """What an op makes of an integer beyond its dtype. Sums and products wrap round, so it may too."""
    if name in ("maximum", "minimum", "clamp_between", "hardtanh", "fmax", "fmin"):
        return _saturated
    modular = name in ("add", "sub", "mul", "add_scaled", "bitwise_and", "bitwise_or", "bitwise_xor")
    return _exact if dtype in dtypes.WIDE_UNSIGNED and not modular else _wrapped


def _planner(name: str) -> Callable[..., Run]:
    function = UFUNCS.get(name) or FORMULAS[name]

    def plan(*specs: Spec) -> Run:
        *operands, output = specs
        if name.startswith("logical_") and any(each.dtype.is_complex for each in operands):  # not in CuPy
            return lambda *values: function(*(each != 0 for each in values[:-1]), values[-1])
        wraps = output.dtype._category == dtypes.INTEGER and any(each.is_number for each in operands)
        if name in UFUNCS and not wraps and not all(each.is_number for each in operands):
            return function

        convert = _conversion(name, output.dtype)

        def adapted(value: Any) -> Any:
            return convert(value, output.dtype._numpy) if type(value) is int else value

        def run_adapted(*arguments: Any) -> None:
            arguments[-1][...] = function(*map(adapted, arguments[:-1]))

        def run(*arguments: Any) -> None:
            arguments[-1][...] = function(*arguments[:-1])

        return run_adapted if wraps else run

    return plan


for _name in (*UFUNCS, *FORMULAS):
    reference.planner(_name)(_planner(_name))


@kernel
def binary_exponent(input: Array, out: Array) -> None:
    out[...] = np.frexp(input)[1]


@kernel
def from_parts(real: Array, imag: Array, out: Array) -> None:
    out.real, out.imag = real, imag


@reference.planner("copy")
def _plan_copy(input: Spec, layout: Spec, out: Spec) -> Run:
    pair = {input.dtype, out.dtype}
    to_bytes = out.dtype in (dtypes.int8, dtypes.uint8)
    if dtypes.bfloat16 in pair and (to_bytes or pair & dtypes.WIDE_UNSIGNED):  # ml_dtypes does not wrap as C
        return lambda input, layout, out: _copy(input.astype(np.float32), layout, out)
    return _copy


def _copy(input: Any, layout: Spec, out: Array) -> None:
    if type(input) in (int, float) and out.dtype.kind in "iu":
        limits = np.iinfo(out.dtype)
        if not (limits.min or -limits.max) <= input < limits.max + 1:
            raise RuntimeError(f"value {input} cannot be converted to {out.dtype} without overflow")
        input = _wrapped(int(input), out.dtype)
    elif hasattr(input, "dtype") and input.dtype.kind == "c" and out.dtype.kind not in "bc":
        input = input.real
    assign(out, input)
