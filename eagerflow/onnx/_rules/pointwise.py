"""Elementwise ops. A formula's operands are all values, already in the dtype that it computes in."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.dtype import bool_, int32, int64, uint64
from eagerflow.onnx._nodes import Value


def _node(kind: str, since: int = 0, **attributes: Any) -> Callable[..., Value]:
    def formula(x: Value, *others: Any) -> Value:
        x.graph.require(since)
        return x.op(kind, *others, **attributes)

    return formula


exp, log, sqrt, tanh, sigmoid, erf, floor = map(
    _node, ["Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf", "Floor"]
)
maximum, minimum, sign, _fmod = _node("Max"), _node("Min"), _node("Sign"), _node("Mod", fmod=1)


def _for_floats(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: formula(x) if x.dtype.is_floating_point else x


def _bitwise(kind: str) -> Callable[..., Value]:
    return lambda x, *others: (_node(kind) if x.dtype is bool_ else _node(f"Bitwise{kind}", 18))(x, *others)


def _clamp(x: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(x, low), high)


def _trunc(x: Value) -> Value:
    return (x < 0).where(x.op("Ceil"), floor(x))


def _remainder(x: Value, y: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x % y
    rest = _fmod(x, y)
    return (~rest.equals(0) & ((rest < 0) ^ (y < 0))).where(rest + y, rest)


def _floor_divide(x: Value, y: Value) -> Value:
    whole = (x - _remainder(x, y)) / y
    if not x.dtype.is_floating_point:
        return whole
    return (y.equals(0) | y.isinf()).where(floor(x / y), whole.op("Round"))


def _expm1(x: Value) -> Value:
    """`exp(x) - 1` cancels near zero, where this identity does not."""
    return (abs(x) < 1).where(tanh(x * 0.5) * (exp(x) + 1), exp(x) - 1)


def _log1p(x: Value) -> Value:
    """The second factor undoes the rounding of `1 + x`."""
    near = x + 1
    return (near.equals(1) | x.isinf() & (x > 0)).where(x, log(near) * (x / (near - 1)))


def _logaddexp(x: Value, y: Any) -> Value:
    gap = x.equals(y).where(0, abs(x - y))
    return maximum(x, y) + _log1p(exp(-gap))


def _signbit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else x < 0


def _atan2(y: Value, x: Value) -> Value:
    ratio = y.equals(0).where(y, (x.isinf() & y.isinf()).where(sign(y) * sign(x), y / x))
    angle = x.isnan().where(x, ratio.op("Atan"))
    return _signbit(x).where(_signbit(y).where(angle - math.pi, angle + math.pi), angle)


def _hypot(x: Value, y: Value) -> Value:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = large.equals(0).where(0, small / large)
    return (x.isinf() | y.isinf()).where(math.inf, large * sqrt(ratio * ratio + 1))


def _gelu(x: Value) -> Value:
    return x.op("Gelu") if x.graph.opset >= 20 else x * (erf(x / math.sqrt(2)) + 1) * 0.5


def _gelu_tanh(x: Value) -> Value:
    if x.graph.opset >= 20:
        return x.op("Gelu", approximate="tanh")
    return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def _hardsigmoid(x: Value) -> Value:
    return x.op("HardSigmoid", alpha=1 / 6, beta=0.5)


def _hardtanh(x: Value, low: Value, high: Value) -> Value:
    return _clamp(x, low, high) if low.ndim or high.ndim else x.op("Clip", low, high)


def _isclose(x: Value, y: Value, rtol: Value, atol: Value) -> Value:
    gap = abs(x - y)
    return x.equals(y) | (~gap.isinf() & (gap <= atol + abs(rtol * y)))


def _power_of_two(bits: Value) -> Value:
    one = bits.graph.numbers(1, uint64)
    return one.op("BitShift", bits.to(uint64), direction="LEFT").to(bits.dtype)


def _times_log(logarithm: Callable[[Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: (x.equals(0) & ~y.isnan()).where(0, x * logarithm(y))


_SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp log neg reciprocal selu sigmoid sin sinh"
_SAME_NAME += " softsign sqrt tan tanh add sub mul div pow"

FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _node(name.capitalize()) for name in _SAME_NAME.split()},
    **{f"bitwise_{kind.lower()}": _bitwise(kind) for kind in ("And", "Or", "Xor", "Not")},
    "bitwise_left_shift": lambda x, bits: x * _power_of_two(bits),
    "bitwise_right_shift": lambda x, bits: _floor_divide(x.to(int64), _power_of_two(bits.to(int64))),
    "eq": Value.equals,
    "ne": lambda x, y: ~x.equals(y),
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
    "isnan": Value.isnan,
    "isinf": Value.isinf,
    "isfinite": lambda x: ~(x.isnan() | x.isinf()),
    "isclose": _isclose,
    "logical_not": lambda x: ~x.to(bool_),
    "logical_and": lambda x, y: x.to(bool_) & y.to(bool_),
    "logical_or": lambda x, y: x.to(bool_) | y.to(bool_),
    "logical_xor": lambda x, y: x.to(bool_) ^ y.to(bool_),
    "select_where": Value.where,
    "add_scaled": lambda x, y, alpha: x + y * alpha,
    "scaled_product": lambda x, y, scale: x * y * scale,
    "weighted": lambda weight, x: weight * (weight.equals(0) & x.isinf()).where(0, x),
    "addcmul": lambda x, y, z, value: x + y * value * z,
    "addcdiv": lambda x, y, z, value: x + y * value / z,
    "lerp": lambda x, y, share: (abs(share) < 0.5).where(x + (y - x) * share, y - (y - x) * (1 - share)),
    "floor_divide": _floor_divide,
    "trunc_divide": lambda x, y: _for_floats(_trunc)(x / y),
    "remainder": _remainder,
    "fmod": lambda x, y: _fmod(x, y) if x.dtype.is_floating_point else x - x / y * y,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda x, y: ((x >= y) | y.isnan()).where(x, y),
    "fmin": lambda x, y: ((x <= y) | y.isnan()).where(x, y),
    "clamp_between": _clamp,
    "hardtanh": _hardtanh,
    "sign": lambda x: (x > 0).to(int32) - (x < 0).to(int32),
    "signbit": _signbit,
    "copysign": lambda x, y: (_signbit(x) ^ _signbit(y)).where(-x, x),
    "heaviside": lambda x, values: x.equals(0).where(values, (x > 0).to(x.dtype)),
    "floor": _for_floats(floor),
    "ceil": _for_floats(_node("Ceil")),
    "round": _for_floats(_node("Round")),
    "trunc": _for_floats(_trunc),
    "frac": lambda x: x - _trunc(x),
    "nan_to_num": lambda x, nan, top, bottom: x.isnan().where(
        nan, x.isinf().where((x > 0).where(top, bottom), x)
    ),
    "conj_physical": lambda x: x,
    "real_angle": lambda x: x.isnan().where(x, (x < 0).to(x.dtype) * math.pi),
    "rsqrt": lambda x: sqrt(x).op("Reciprocal"),
    "exp2": lambda x: x.graph.add("Pow", 2, x),
    "times_power_of_two": lambda x, n: x * x.graph.add("Pow", 2, n),
    "expm1": _expm1,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: _logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "logit": lambda x: log(x / (1 - x)),
    "xlogy": _times_log(log),
    "xlog1py": _times_log(_log1p),
    "entr": lambda x: (x < 0).where(-math.inf, -_times_log(log)(x, x)),
    "sinc": lambda x: x.equals(0).where(1, (x * math.pi).op("Sin") / (x * math.pi)),
    "atan2": _atan2,
    "hypot": _hypot,
    "erfc": lambda x: 1 - erf(x),
    "ndtr": lambda x: (erf(x / math.sqrt(2)) + 1) * 0.5,
    "relu": lambda x: x.op("Relu") if x.dtype.is_floating_point else maximum(x, 0),
    "leaky_relu": lambda x, slope: x.op("PRelu", slope),
    "sloped": lambda x, slope: (x > 0).where(x, x * slope),
    "elu": lambda x, alpha: (x > 0).where(x, x.op("Elu") * alpha),
    "celu": lambda x, alpha: (x > 0).where(x, _expm1(x / alpha) * alpha),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x * sigmoid(x),
    "gated": lambda x, gate: x * sigmoid(gate),
    "softplus": lambda x, beta, limit: (x * beta > limit).where(x, (x * beta).op("Softplus") / beta),
    "mish": lambda x: x * tanh(x.op("Softplus")),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
    "tanhshrink": lambda x: x - tanh(x),
    "hardshrink": lambda x, limit: (abs(x) <= limit).where(0, x),
    "softshrink": lambda x, limit: x - _clamp(x, -limit, limit),
    "threshold": lambda x, limit, value: (x <= limit).where(value, x),
    "binary_cross_entropy": lambda x, y: (y - 1) * maximum(_log1p(-x), -100) - y * maximum(log(x), -100),
}
ON_BOOL = {name for name in FORMULAS if name.startswith(("logical_", "bitwise_"))} | {
    "select_where",
    "eq",
    "ne",
}
