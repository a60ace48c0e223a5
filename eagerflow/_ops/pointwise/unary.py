"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, public, tensor_attribute
from eagerflow._core.dispatch.declaration import elementwise
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.dtype import finfo
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import div, mul, no_slope, pow
from eagerflow._ops.pointwise.compare import isnan, select_where

tensor_attribute("__pos__", lambda self: self)


@public("absolute", inplace=True, operator="abs")
@elementwise(Types.TO_REAL, picks=True, on_complex=OnComplex.AS_WRITTEN)
def abs(input: Tensor) -> Tensor:
    """The absolute value of each element."""


@public(inplace=True)
@elementwise(Types.ANY)
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1 for each element; 0 for NaN."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def log(input: Tensor) -> Tensor:
    """The natural logarithm of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def log2(input: Tensor) -> Tensor:
    """The base-2 logarithm of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def log10(input: Tensor) -> Tensor:
    """The base-10 logarithm of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def sqrt(input: Tensor) -> Tensor:
    """The square root of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def rsqrt(input: Tensor) -> Tensor:
    """One over the square root of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def reciprocal(input: Tensor) -> Tensor:
    """One over each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT)
def erf(input: Tensor) -> Tensor:
    """The error function of each element."""


abs.gradients(input=lambda grad, input: mul(input.sgn(), grad))
sign.gradients(input=no_slope)
exp.gradients(input=(mul, "output"))
exp2.gradients(input=lambda grad, output: mul(grad * output, math.log(2)))
expm1.gradients(input=lambda grad, input: exp(input).mul(grad))
log.gradients(input=(div, "input"))
log2.gradients(input=lambda grad, input: div(grad, input * math.log(2)))
log10.gradients(input=lambda grad, input: div(grad, input * math.log(10)))
log1p.gradients(input=lambda grad, input: div(grad, input + 1))
sqrt.gradients(input=lambda grad, output: div(grad, output * 2))
rsqrt.gradients(input=lambda grad, output: (grad * output).mul(-0.5).mul(output).mul(output))
reciprocal.gradients(input=lambda grad, output: (grad * output).mul(output).neg())
erf.gradients(input=lambda grad, input: (input * input).neg().exp().mul(2 / math.sqrt(math.pi)).mul(grad))


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def sin(input: Tensor) -> Tensor:
    """The sine of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def cos(input: Tensor) -> Tensor:
    """The cosine of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def tan(input: Tensor) -> Tensor:
    """The tangent of each element."""


@public("arcsin", inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def asin(input: Tensor) -> Tensor:
    """The inverse sine of each element."""


@public("arccos", inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def acos(input: Tensor) -> Tensor:
    """The inverse cosine of each element."""


@public("arctan", inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def atan(input: Tensor) -> Tensor:
    """The inverse tangent of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine of each element."""


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine of each element."""


sin.gradients(input=lambda grad, input: cos(input).mul(grad))
cos.gradients(input=lambda grad, input: sin(input).neg().mul(grad))
tan.gradients(input=lambda grad, output: (output * output).add(1).mul(grad))
asin.gradients(input=lambda grad, input: (1 - input * input).rsqrt().mul(grad))
acos.gradients(input=lambda grad, input: (1 - input * input).rsqrt().neg().mul(grad))
atan.gradients(input=lambda grad, input: div(grad, (input * input).add(1)))
sinh.gradients(input=lambda grad, input: cosh(input).mul(grad))
cosh.gradients(input=lambda grad, input: sinh(input).mul(grad))


@public(inplace=True)
@elementwise(Types.NUMERIC)
def floor(input: Tensor) -> Tensor:
    """Each element rounded down."""


@public(inplace=True)
@elementwise(Types.NUMERIC)
def ceil(input: Tensor) -> Tensor:
    """Each element rounded up."""


@public("fix", inplace=True)
@elementwise(Types.NUMERIC)
def trunc(input: Tensor) -> Tensor:
    """Each element rounded towards zero."""


@elementwise(Types.NUMERIC)
def _round(input: Tensor) -> Tensor:
    """Each element rounded to the nearest integer, halves to even."""


for _step_function in (floor, ceil, trunc, _round):
    _step_function.gradients(input=no_slope)


@public(inplace=True)
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Each element rounded to `decimals` places, halves to even."""
    if decimals == 0:
        return _round(move(input, input := GONE), out=out)
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"round: decimals needs a floating-point tensor, got {input.dtype}")
    return _round_to(input, decimals, out=out)


@rounds_once
def _round_to(input: Tensor, decimals: int, *, out: Tensor | None = None) -> Tensor:
    if decimals < 0:
        return mul(_round(input / 10.0**-decimals), 10.0**-decimals, out=out)
    scaled = input * 10.0**decimals  # where this overflows, there is no such place to round
    return select_where(scaled.isfinite(), _round(scaled) / 10.0**decimals, input.detach(), out=out)


@public(inplace=True, out=True)
def frac(input: Tensor) -> Tensor:
    """The fractional part of each element, with its sign."""
    return input - trunc(input)


@public(inplace=True)
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Each element times itself."""
    return pow(move(input, input := GONE), 2, out=out)


@public(inplace=True, out=True)
def nan_to_num(input: Tensor, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """NaN replaced by `nan`, and the infinities by the given or the largest finite values."""
    if input.dtype.is_complex:
        parts = input.real, input.imag
        return FUNCTIONS["complex"](*(nan_to_num(part, nan, posinf, neginf) for part in parts))
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = finfo(input.dtype).max
    result = select_where(input == math.inf, largest if posinf is None else posinf, input)
    result = select_where(input == -math.inf, -largest if neginf is None else neginf, result)
    return select_where(isnan(input), nan or 0.0, result)
