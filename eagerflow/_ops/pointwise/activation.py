"""Activations. Where it can, a gradient keeps the output, which the next layer keeps anyway.

A fused backward op takes the gradient as `input` and the saved value as `other`.
"""

from __future__ import annotations

import math

from eagerflow._core.dispatch.api import inplace_variant, public
from eagerflow._core.dispatch.declaration import elementwise
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import Operand
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import no_slope
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.pointwise.fused import fused, recompute_in_half

_functional = public(function=False, method=False, flag=InPlace.NON_RESTRICTING)


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""


@elementwise(Types.FLOATING, on_complex=OnComplex.HOLOMORPHIC)
def tanh_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input * (1 - other ** 2)`."""


tanh.gradients(input=(tanh_backward, "output"))
tanh_backward.gradients(
    input=(tanh_backward, "other"), other=lambda grad, input, other: (grad * input).mul(other).mul(-2)
)


@public(inplace=True)
@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""


@elementwise(Types.FLOATING, on_complex=OnComplex.HOLOMORPHIC)
def sigmoid_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input * other * (1 - other)`."""


sigmoid.gradients(input=(sigmoid_backward, "output"))
sigmoid_backward.gradients(
    input=(sigmoid_backward, "other"), other=lambda grad, input, other: (grad * input).mul(1 - 2 * other)
)
recompute_in_half(tanh)
recompute_in_half(sigmoid)


@public(inplace=True)
@elementwise(Types.NUMERIC, picks=True)
def _relu(input: Tensor) -> Tensor:
    """`max(input, 0)`; NaN passes through."""


@elementwise(Types.FLOATING, picks=True)
def relu_backward(input: Tensor, other: Tensor) -> Tensor:
    """0 where `other <= 0`, and `input` elsewhere."""


_relu.gradients(input=(relu_backward, "output"))
relu_backward.gradients(input=(relu_backward, "other"), other=no_slope)
relu_ = public(method=False)(inplace_variant(_relu, "relu"))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`; NaN passes through.

    It takes any shape, and with `inplace` overwrites the input.

    >>> F.relu(torch.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    return _relu(input, out=input) if inplace else _relu(move(input, input := GONE))


@elementwise(Types.NUMERIC, picks=True)
def _hardtanh(input: Tensor, low: Operand, high: Operand) -> Tensor:
    """A clamp whose gradient is zero at the bounds too."""


@elementwise(Types.FLOATING, picks=True, compares=True)
def hardtanh_backward(input: Tensor, other: Tensor, low: Operand, high: Operand) -> Tensor:
    """0 where `other <= low` or `other >= high`, and `input` elsewhere."""


_hardtanh.gradients(input=(hardtanh_backward, "output", "low", "high"))
hardtanh_backward.gradients(input=(hardtanh_backward, "other", "low", "high"), other=no_slope)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element limited to `[min_val, max_val]`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    if isinstance(input, Tensor) and not input.dtype.is_floating_point:
        min_val, max_val = int(min_val), int(max_val)
    out = input if inplace else None
    return _hardtanh(move(input, input := GONE), min_val, max_val, out=out)


@_functional
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element limited to `[0, 6]`."""
    return hardtanh(move(input, input := GONE), 0.0, 6.0, inplace)


@elementwise(Types.FLOATING, picks=True)
def _leaky_relu(input: Tensor, slope: Operand) -> Tensor:
    """For a slope that is not negative, so that the output has the input's sign."""


@elementwise(Types.FLOATING)
def leaky_relu_backward(input: Tensor, other: Tensor, slope: Operand) -> Tensor:
    """`input` where `other > 0`, and `input * slope` elsewhere."""


_leaky_relu.gradients(input=(leaky_relu_backward, "output", "slope"))
leaky_relu_backward.gradients(
    input=(leaky_relu_backward, "other", "slope"),
    other=no_slope,
    slope=lambda grad, input, other: select_where(other > 0, 0.0, grad * input),
)


@elementwise(Types.FLOATING, kernel="leaky_relu")
def sloped(input: Tensor, slope: Operand) -> Tensor:
    """`leaky_relu` for any slope, also a tensor of them. Its gradient keeps the input."""


sloped.gradients(
    input=(leaky_relu_backward, "input", "slope"),
    slope=fused("slope_backward", lambda grad, input: _relu(-input).mul(grad).neg()),
)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `input * negative_slope` elsewhere."""
    out = input if inplace else None
    if negative_slope < 0:
        return sloped(input, negative_slope, out=out)
    return _leaky_relu(move(input, input := GONE), negative_slope, out=out)


@elementwise(Types.FLOATING)
def _elu(input: Tensor, alpha: Operand) -> Tensor:
    """Its gradient keeps the input: `output + alpha` would cancel in the tail."""


@elementwise(Types.FLOATING)
def elu_backward(input: Tensor, other: Tensor, alpha: Operand) -> Tensor:
    """`input * alpha * exp(other)` where `other <= 0`, and `input` elsewhere."""


_elu.gradients(input=(elu_backward, "input", "alpha"))
elu_backward.gradients(
    input=(elu_backward, "other", "alpha"),
    other=lambda grad, input, other, alpha: select_where(
        other <= 0, elu_backward(grad * input, other, alpha), 0.0
    ),
)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    out = input if inplace else None
    return _elu(move(input, input := GONE), alpha, out=out)


@elementwise(Types.FLOATING)
def _gelu(input: Tensor) -> Tensor:
    """`input` times the normal distribution function of `input`."""


@elementwise(Types.FLOATING)
def gelu_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input` times GELU's slope at `other`."""


@elementwise(Types.FLOATING)
def gelu_tanh(input: Tensor) -> Tensor:
    """GELU with a tanh in place of the distribution function."""


@elementwise(Types.FLOATING)
def gelu_tanh_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input` times the slope of `gelu_tanh` at `other`."""


def _bent_part(x: Tensor) -> Tensor:
    """Beyond this no activation bends, and a power of `x` must not overflow and meet that zero."""
    return x.clamp(-750, 750)


def _gelu_curvature(x: Tensor) -> Tensor:
    square = _bent_part(x).square()
    return (square * -0.5).exp() * (2 - square) / math.sqrt(2 * math.pi)


def _gelu_tanh_curvature(x: Tensor) -> Tensor:
    scale, cubic, x = math.sqrt(2 / math.pi), 0.044715, _bent_part(x)
    angle, slope = (x + x * x * x * cubic) * scale, (1 + x * x * (3 * cubic)) * scale
    return _tanh_slope(angle) * (slope + x * (x * (3 * cubic * scale) - tanh(angle) * slope * slope))


def _tanh_slope(x: Tensor) -> Tensor:
    return sigmoid(x * 2) * sigmoid(x * -2) * 4


_gelu.gradients(input=(gelu_backward, "input"))
gelu_tanh.gradients(input=(gelu_tanh_backward, "input"))
gelu_backward.gradients(
    input=(gelu_backward, "other"), other=lambda grad, input, other: grad * input * _gelu_curvature(other)
)
gelu_tanh_backward.gradients(
    input=(gelu_tanh_backward, "other"),
    other=lambda grad, input, other: grad * input * _gelu_tanh_curvature(other),
)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or in its "tanh" form."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return (_gelu if approximate == "none" else gelu_tanh)(move(input, input := GONE))


@elementwise(Types.FLOATING)
def _silu(input: Tensor) -> Tensor:
    """`input * sigmoid(input)`."""


@elementwise(Types.FLOATING)
def silu_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input` times SiLU's slope at `other`."""


_silu.gradients(input=(silu_backward, "input"))
silu_backward.gradients(input=(silu_backward, "other"))


@silu_backward.gradient("other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    x = _bent_part(other)
    return grad * input * (sigmoid(x) * sigmoid(-x) * (2 - x * tanh(x / 2)))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    if isinstance(input, Tensor) and input.dtype.is_complex:
        return input.mul_(sigmoid(input)) if inplace else input * sigmoid(input)
    return _silu(input, out=input) if inplace else _silu(move(input, input := GONE))


@elementwise(Types.FLOATING)
def _softplus(input: Tensor, beta: Operand, threshold: Operand) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` where `beta * input > threshold`."""


@elementwise(Types.FLOATING)
def softplus_backward(input: Tensor, other: Tensor, beta: Operand, threshold: Operand) -> Tensor:
    """`input * sigmoid(beta * other)`, and `input` where `beta * other > threshold`."""


_softplus.gradients(input=(softplus_backward, "input", "beta", "threshold"))
softplus_backward.gradients(input=(softplus_backward, "other", "beta", "threshold"))


@softplus_backward.gradient("other")
def _(grad: Tensor, input: Tensor, other: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = other * beta
    return select_where(scaled > threshold, 0.0, sigmoid_backward(grad * input * beta, sigmoid(scaled)))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """A smooth ReLU: `log(1 + exp(beta * input)) / beta`, linear above the threshold."""
    return _softplus(move(input, input := GONE), beta, threshold)


@elementwise(Types.FLOATING)
def _mish(input: Tensor) -> Tensor:
    """`input * tanh(softplus(input))`."""


@elementwise(Types.FLOATING)
def mish_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input` times the slope of `mish` at `other`."""


_mish.gradients(input=(mish_backward, "input"))
mish_backward.gradients(input=(mish_backward, "other"))


@mish_backward.gradient("other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    x = _bent_part(other)
    soft, gate = softplus(x, 1.0, 40.0), sigmoid(x)
    return grad * input * (_tanh_slope(soft) * gate * (2 + x * (1 - gate * (1 + 2 * tanh(soft)))))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _mish(input, out=input) if inplace else _mish(move(input, input := GONE))


@elementwise(Types.FLOATING)
def _hardsigmoid(input: Tensor) -> Tensor:
    """`relu6(input + 3) / 6`."""


@elementwise(Types.FLOATING)
def hardsigmoid_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input / 6` where `abs(other) < 3`, and 0 elsewhere."""


@elementwise(Types.FLOATING)
def _hardswish(input: Tensor) -> Tensor:
    """`input * hardsigmoid(input)`."""


@elementwise(Types.FLOATING)
def hardswish_backward(input: Tensor, other: Tensor) -> Tensor:
    """`input` times the slope of `hardswish` at `other`."""


_hardsigmoid.gradients(input=(hardsigmoid_backward, "input"))
hardsigmoid_backward.gradients(input=(hardsigmoid_backward, "other"), other=no_slope)
_hardswish.gradients(input=(hardswish_backward, "input"))
hardswish_backward.gradients(
    input=(hardswish_backward, "other"),
    other=lambda grad, input, other: hardsigmoid_backward(grad * input, other).mul(2),
)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A straight line from 0 at -3 to 1 at 3, and flat outside."""
    return _hardsigmoid(input, out=input) if inplace else _hardsigmoid(move(input, input := GONE))


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _hardswish(input, out=input) if inplace else _hardswish(move(input, input := GONE))


hardtanh_ = inplace_variant(hardtanh, "hardtanh")
leaky_relu_ = inplace_variant(leaky_relu, "leaky_relu")
elu_ = inplace_variant(elu, "elu")
