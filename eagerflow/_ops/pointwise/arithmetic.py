"""Elementwise arithmetic on two or more operands."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, public
from eagerflow._core.dispatch.declaration import elementwise
from eagerflow._core.dispatch.op import as_operand
from eagerflow._core.dispatch.plan import OnComplex, unchanged
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import NUMBER_SPECS, Operand, promoted_dtype
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import factors_first
from eagerflow._ops.pointwise.compare import eq, ge, gt, le, lt, select_where
from eagerflow._ops.pointwise.fused import fused


@public("negative", inplace=True, operator="neg")
@elementwise(Types.NUMERIC, on_complex=OnComplex.AS_WRITTEN)
def neg(input: Tensor) -> Tensor:
    """Each element negated."""


@public(function=False, method=False, inplace=True, operator="add")
@elementwise(Types.ANY, on_complex=OnComplex.AS_WRITTEN)
def _add(input: Operand, other: Operand) -> Tensor:
    """The sum of each pair of elements."""


@public(function=False, method=False, inplace=True, operator="sub")
@elementwise(Types.NUMERIC, on_complex=OnComplex.AS_WRITTEN)
def _sub(input: Operand, other: Operand) -> Tensor:
    """The difference of each pair of elements."""


@public("multiply", inplace=True, operator="mul")
@elementwise(Types.ANY, on_complex=OnComplex.HOLOMORPHIC)
def mul(input: Operand, other: Operand) -> Tensor:
    """The product of each pair of elements."""


@public("true_divide", inplace=True, operator="truediv")
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def _div(input: Operand, other: Operand) -> Tensor:
    """The quotient of each pair of elements, as floats."""


@elementwise(Types.ANY, on_complex=OnComplex.HOLOMORPHIC)
def add_scaled(input: Operand, other: Operand, alpha: Operand) -> Tensor:
    """`input + alpha * other` in one pass."""


@elementwise(Types.ANY, on_complex=OnComplex.HOLOMORPHIC)
def scaled_product(input: Operand, other: Operand, scale: Operand) -> Tensor:
    """`input * other * scale` in one pass."""


neg.gradients(input=(neg,))
_add.gradients(input=unchanged, other=unchanged)
_sub.gradients(input=unchanged, other=(neg,))
mul.gradients(input=(mul, "other"), other=(mul, "input"))
_divisor_backward = fused("divisor_backward", lambda grad, other, output: neg(_div(grad * output, other)))
_div.gradients(input=(_div, "other"), other=_divisor_backward)
scaled_product.gradients(
    input=(scaled_product, "other", "scale"),
    other=(scaled_product, "input", "scale"),
    scale=(scaled_product, "input", "other"),
)
add_scaled.gradients(input=unchanged, other=(mul, "alpha"), alpha=(mul, "other"))


def _check_alpha(name: str, alpha: Any, *operands: Any) -> None:
    floating = (
        each.dtype._inexact if isinstance(each, Tensor) else isinstance(each, (float, complex))
        for each in operands
    )
    if isinstance(alpha, float) and not any(floating):
        raise RuntimeError(f"{name}: for integer tensors alpha must be an integer, got {alpha}")


@public(inplace=True)
def add(input: Any, other: Any, *older: Any, alpha: Any = 1, out: Tensor | None = None) -> Tensor:
    """`input + alpha * other`."""
    if older:
        alpha, other = factors_first("add", (other, *older), 1, alpha)
    if type(alpha) is int and alpha == 1:
        return _add(move(input, input := GONE), move(other, other := GONE), out=out)
    _check_alpha("add", alpha, input, other)
    return add_scaled(move(input, input := GONE), move(other, other := GONE), alpha, out=out)


@public("subtract", inplace=True)
def sub(input: Any, other: Any, *older: Any, alpha: Any = 1, out: Tensor | None = None) -> Tensor:
    """`input - alpha * other`."""
    if older:
        alpha, other = factors_first("sub", (other, *older), 1, alpha)
    if type(alpha) is int and alpha == 1:
        return _sub(move(input, input := GONE), move(other, other := GONE), out=out)
    return add(move(input, input := GONE), move(other, other := GONE), alpha=-alpha, out=out)


@public(inplace=True, operator="floordiv")
@elementwise(Types.NUMERIC)
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """The quotient of each pair of elements, rounded down."""


@elementwise(Types.NUMERIC)
def _trunc_divide(input: Operand, other: Operand) -> Tensor:
    """The quotient of each pair of elements, rounded towards zero."""


@public(inplace=True, operator="mod")
@elementwise(Types.NUMERIC)
def remainder(input: Operand, other: Operand) -> Tensor:
    """What `floor_divide` leaves; it has the sign of `other`."""


@public(inplace=True)
@elementwise(Types.NUMERIC)
def fmod(input: Operand, other: Operand) -> Tensor:
    """What division towards zero leaves; it has the sign of `input`."""


def no_slope(grad: Tensor) -> Tensor:
    """The gradient of a step function."""
    return grad.new_zeros(grad.shape)


floor_divide.gradients(input=no_slope, other=no_slope)
_trunc_divide.gradients(input=no_slope, other=no_slope)
remainder.gradients(
    input=unchanged,
    other=fused("remainder_backward", lambda grad, input, other: -grad * floor_divide(input, other)),
)
fmod.gradients(
    input=unchanged,
    other=fused("fmod_backward", lambda grad, input, other: -grad * _trunc_divide(input, other)),
)
_DIVISIONS = {None: _div, "floor": floor_divide, "trunc": _trunc_divide}


@public("divide", inplace=True)
def div(input: Any, other: Any, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """The quotient of each pair of elements: exact, or rounded by "floor" or "trunc"."""
    if rounding_mode not in _DIVISIONS:
        raise RuntimeError(f"div: rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}")
    return _DIVISIONS[rounding_mode](move(input, input := GONE), move(other, other := GONE), out=out)


@elementwise(Types.ANY, on_complex=OnComplex.HOLOMORPHIC)
def _pow(input: Operand, other: Operand) -> Tensor:
    """Each element raised to a power."""


_base_backward = fused(
    "base_backward",
    lambda grad, input, other: select_where(eq(other, 0), 0.0, grad * other * _pow(input, other - 1.0)),
)[0]


@_pow.gradient("input")
def _(grad: Tensor, input: Tensor, other: Any) -> Tensor:
    if isinstance(other, Tensor):
        return _base_backward(grad, input, other)
    if other == 0:
        return no_slope(grad)
    return scaled_product(grad, input if other == 2 else _pow(input, other - 1), other)


def _exponent_backward(grad: Tensor, input: Any, other: Tensor, output: Tensor) -> Tensor:
    if isinstance(input, Tensor):
        logarithm: Any = input.to(output.dtype).log()
    elif output.dtype.is_complex:
        logarithm = output.new_full((), input).log()
    else:
        logarithm = math.log(input) if input > 0 else -math.inf if input == 0 else math.nan
    return grad * select_where(eq(input, 0) & ge(other.real, 0), 0.0, output * logarithm)


_pow.gradients(other=fused("exponent_backward", _exponent_backward))


@public(inplace=True, operator="pow")
def pow(input: Any, exponent: Any, *, out: Tensor | None = None) -> Tensor:
    """Each element raised to a power."""
    if type(exponent) is int and exponent < 0 and isinstance(input, Tensor) and not input.dtype._inexact:
        raise RuntimeError("pow: integers to negative integer powers are not allowed; convert with .float()")
    return _pow(move(input, input := GONE), move(exponent, exponent := GONE), out=out)


@public()
@elementwise(Types.ANY, picks=True)
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair of elements; NaN wins."""


@public()
@elementwise(Types.ANY, picks=True)
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair of elements; NaN wins."""


def _share_of_larger(grad: Tensor, input: Any, other: Any) -> Tensor:
    return select_where(lt(input, other), 0.0, select_where(eq(input, other), grad * 0.5, grad))


_larger_backward = fused("larger_backward", _share_of_larger, compares=True)[0]
maximum.gradients(input=(_larger_backward, "input", "other"), other=(_larger_backward, "other", "input"))
minimum.gradients(input=(_larger_backward, "other", "input"), other=(_larger_backward, "input", "other"))


@public("arctan2", inplace=True)
@elementwise(Types.TO_FLOAT)
def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of each point (other, input)."""


def _over_squared_radius(side: Any, y: Any, x: Any) -> Tensor:
    """A side of the triangle over the square of its hypotenuse, and 0 at the origin and at infinity."""
    radius = FUNCTIONS["hypot"](y, x)
    flat = eq(radius, 0) | radius.isinf()
    radius = select_where(flat, 1.0, radius)
    return select_where(flat, 0.0, side / radius / radius)


atan2.gradients(
    input=fused(
        "rise_backward", lambda grad, input, other: _over_squared_radius(other, input, other).mul(grad)
    ),
    other=fused(
        "run_backward", lambda grad, input, other: _over_squared_radius(input, input, other).mul(grad).neg()
    ),
)


@elementwise(Types.ANY)
def weighted(input: Operand, other: Operand) -> Tensor:
    """The product, but 0 for a weight `input` of 0 even if `other` is infinite."""


weighted.gradients(
    input=lambda grad, input, other: select_where(eq(input, 0) & other.isinf(), 0.0, other).mul(grad),
    other=(mul, "input"),
)


@elementwise(Types.ANY, picks=True)
def clamp_between(input: Operand, low: Operand, high: Operand) -> Tensor:
    """`min(max(input, low), high)`; NaN wins."""


def _within(grad: Tensor, input: Any, low: Any, high: Any) -> Tensor:
    return select_where(ge(input, low) & le(input, high), grad, 0.0)


def _below(grad: Tensor, input: Any, low: Any, high: Any) -> Tensor:
    return select_where(lt(input, low) & lt(low, high), grad, 0.0)


def _above(grad: Tensor, input: Any, low: Any, high: Any) -> Tensor:
    return select_where(gt(input, high) | lt(high, low), grad, 0.0)


clamp_between.gradients(
    input=fused("clamp_backward", _within, compares=True),
    low=fused("low_backward", _below, compares=True),
    high=fused("high_backward", _above, compares=True),
)


def _no_bound(input: Tensor, bound: Any, sign: int) -> Any:
    """A bound that limits nothing and promotes nothing."""
    dtype = result_type(input, bound)
    if dtype.is_floating_point:
        return sign * math.inf
    if dtype is dtypes.bool_:
        return sign > 0
    return dtypes.iinfo(dtype).max if sign > 0 else dtypes.iinfo(dtype).min


@public("clip", inplace=True, flag=InPlace.NON_RESTRICTING)
def clamp(input: Tensor, min: Any = None, max: Any = None, *, out: Tensor | None = None) -> Tensor:
    """Each element limited to `[min, max]`; either bound may be left out.

    `min` and `max` are numbers, or tensors that broadcast with the input. NaN stays NaN, and an element
    outside the bounds gets no gradient.

    >>> torch.tensor([-5, 2, 9]).clamp(min=0, max=3)
    tensor([0, 2, 3])
    """
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of 'min' and 'max' must be given")
    low = _no_bound(input, max, -1) if min is None else min
    high = _no_bound(input, min, 1) if max is None else max
    return clamp_between(move(input, input := GONE), low, high, out=out)


@public(inplace=True)
def clamp_min(input: Tensor, min: Any, *, out: Tensor | None = None) -> Tensor:
    """Each element raised to at least `min`."""
    return clamp(move(input, input := GONE), min, None, out=out)


@public(inplace=True)
def clamp_max(input: Tensor, max: Any, *, out: Tensor | None = None) -> Tensor:
    """Each element lowered to at most `max`."""
    return clamp(move(input, input := GONE), None, max, out=out)


@elementwise(Types.ANY, on_complex=OnComplex.HOLOMORPHIC)
def _addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand) -> Tensor:
    """The factor comes first, as in PyTorch: a small one keeps a product of large tensors finite."""


@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def _addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand) -> Tensor:
    """Here too the factor comes first."""


_addcmul.gradients(
    input=unchanged,
    tensor1=(scaled_product, "tensor2", "value"),
    tensor2=(scaled_product, "value", "tensor1"),
    value=(scaled_product, "tensor1", "tensor2"),
)
_addcdiv.gradients(
    input=unchanged,
    tensor1=lambda grad, tensor2, value: _div(mul(grad, value), tensor2),
    tensor2=lambda grad, tensor1, tensor2, value: _divisor_backward[0](
        grad, tensor2, _div(mul(tensor1, value), tensor2)
    ),
    value=lambda grad, tensor1, tensor2: _div(grad, tensor2).mul(tensor1),
)


@public(inplace=True)
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Any, value: Any = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    if older:
        value, tensor1, tensor2 = factors_first("addcmul", (tensor1, tensor2, *older), 2, value)
    _check_alpha("addcmul", value, input, tensor1, tensor2)
    return _addcmul(input, tensor1, tensor2, value, out=out)


@public(inplace=True)
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Any, value: Any = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    if older:
        value, tensor1, tensor2 = factors_first("addcdiv", (tensor1, tensor2, *older), 2, value)
    return _addcdiv(input, tensor1, tensor2, value, out=out)


@elementwise(Types.ANY, on_complex=OnComplex.HOLOMORPHIC)
def _lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    """`lerp` in one pass, in which the distance between the ends may overflow."""


_lerp.gradients(
    input=lambda grad, weight: grad * (1 - weight),
    end=(mul, "weight"),
    weight=fused("weight_backward", lambda grad, input, end: _sub(end, input).mul(grad)),
)


@public(inplace=True)
def lerp(input: Tensor, end: Tensor, weight: Any, *, out: Tensor | None = None) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    return _lerp(input, end, weight, out=out)


@public(method=False)
def result_type(tensor1: Any, tensor2: Any) -> dtypes.dtype:
    """The dtype of arithmetic on two tensors or numbers."""
    operands = [as_operand("result_type", "tensor", each) for each in (tensor1, tensor2)]
    specs = [
        each._ef_memory.spec if isinstance(each, Tensor) else NUMBER_SPECS[type(each)] for each in operands
    ]
    return promoted_dtype(*specs)
