"""The rarer activations, and those that are compositions of other ops."""

from __future__ import annotations

from eagerflow._core.dispatch.api import inplace_variant, public
from eagerflow._core.dispatch.declaration import elementwise
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.mode import warn
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Operand
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor, signed, wrap_dim
from eagerflow._ops.nn.softmax import softmax
from eagerflow._ops.pointwise.activation import (
    elu_backward,
    leaky_relu,
    sigmoid,
    sigmoid_backward,
    sloped,
    softplus,
    tanh,
)
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.pointwise.fused import fused

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def require_floats(name: str, input: Tensor, parameter: str = "input") -> None:
    require_tensor(name, input, parameter)
    require_floating(name, input.dtype)


@elementwise(Types.FLOATING)
def _selu(input: Tensor) -> Tensor:
    """`SELU_SCALE * elu(input, SELU_ALPHA)`."""


@elementwise(Types.FLOATING)
def _celu(input: Tensor, alpha: Operand) -> Tensor:
    """For an `alpha` other than 0."""


_selu.gradients(
    input=fused("selu_backward", lambda grad, input: elu_backward(grad * SELU_SCALE, input, SELU_ALPHA))
)
_celu.gradients(
    input=fused(
        "celu_backward",
        lambda grad, input, alpha: select_where(input <= 0, input.clamp(max=0).div(alpha).exp() * grad, grad),
    )
)


@public(method=False)
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _selu(input, out=input if inplace else None)


@public(method=False)
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    require_floats("celu", input)
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return _celu(input, alpha, out=input if inplace else None)


def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, accurate also where that underflows."""
    return softplus(input, -1.0, 40.0)


@elementwise(Types.TO_FLOAT)
def _softsign(input: Tensor) -> Tensor:
    """Of real numbers. At infinity it takes its limits."""


@elementwise(Types.TO_FLOAT, on_complex=OnComplex.HOLOMORPHIC)
def _tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""


_softsign.gradients(
    input=fused("softsign_backward", lambda grad, input: grad / (input.abs() + 1) / (input.abs() + 1))
)
_tanhshrink.gradients(input=fused("tanhshrink_backward", lambda grad, input: tanh(input).square() * grad))


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    require_tensor("softsign", input)
    return input / input.abs().add(1) if input.dtype.is_complex else _softsign(input)


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return _tanhshrink(input)


@elementwise(Types.FLOATING, picks=True, compares=True)
def _hardshrink(input: Tensor, lambd: Operand) -> Tensor:
    """0 where `abs(input) <= lambd`."""


@elementwise(Types.FLOATING)
def _softshrink(input: Tensor, lambd: Operand) -> Tensor:
    """`input - clamp(input, -lambd, lambd)`."""


@elementwise(Types.FLOATING, picks=True, compares=True)
def _threshold(input: Tensor, threshold: Operand, value: Operand) -> Tensor:
    """`value` where `input <= threshold`."""


def _unless_shrunk(grad: Tensor, input: Tensor, lambd: float) -> Tensor:
    return select_where(input.abs() <= lambd, 0.0, grad)


def _unless_replaced(grad: Tensor, input: Tensor, threshold: float) -> Tensor:
    return select_where(input <= threshold, 0.0, grad)


_hardshrink.gradients(
    input=(fused("hardshrink_backward", _unless_shrunk, compares=True)[0], "output", "lambd")
)
_softshrink.gradients(input=fused("softshrink_backward", _unless_shrunk))
_threshold.gradients(input=fused("threshold_backward", _unless_replaced, compares=True))


@public()
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of zero, and `input` elsewhere."""
    require_floats("hardshrink", input)
    return _hardshrink(input, lambd)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element moved towards zero by `lambd`, and no further."""
    require_floats("softshrink", input)
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return _softshrink(input, lambd)


@public(method=False)
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where `input <= threshold`, and `input` elsewhere."""
    require_tensor("threshold", input)
    out = input if inplace else None
    if input.dtype.is_floating_point:
        return _threshold(input, threshold, value, out=out)
    return select_where(input <= int(threshold), int(value), input, out=out)


@public()
@autocasting(Cast.LOWER)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one for all, or one for each channel (dimension 1)."""
    require_floats("prelu", input)
    require_tensor("prelu", weight, "weight")
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels) or weight.dtype is not input.dtype:
        raise RuntimeError(
            f"prelu: expected a weight of {input.dtype} with 1 or {channels} elements for input shape "
            f"{tuple(input.shape)}, got {weight.dtype} of shape {tuple(weight.shape)}"
        )
    slopes = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim else ())
    return sloped(input, slopes)


@public(method=False)
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` whose slopes are drawn from `[lower, upper]` in training, and their mean otherwise."""
    require_floats("rrelu", input)
    if not lower <= upper:
        raise RuntimeError(f"rrelu: lower ({lower}) must not be greater than upper ({upper})")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = input.new_empty(input.shape).uniform_(lower, upper)
    return sloped(input, slopes, out=input if inplace else None)


@elementwise(Types.FLOATING)
def _gated(input: Tensor, gate: Tensor) -> Tensor:
    """`input * sigmoid(gate)`."""


_gated.gradients(
    input=(_gated, "gate"),
    gate=fused("gate_backward", lambda grad, input, gate: sigmoid_backward(grad * input, sigmoid(gate))),
)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    require_floats("glu", input)
    dim = wrap_dim("glu", dim, input.ndim)
    if not input.ndim or input.shape[dim] % 2:
        raise RuntimeError(f"glu: dimension {dim} must have an even size, got shape {tuple(input.shape)}")
    half = input.shape[dim] // 2
    return _gated(input.narrow(dim, 0, half), input.narrow(dim, half, half))


def softmin(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`softmax` of `-input`."""
    require_tensor("softmin", input)
    return softmax(-signed(input), dim, dtype)


@rounds_once
def gumbel_softmax(
    logits: Tensor, tau: float = 1.0, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A relaxed one-hot sample at temperature `tau`. With `hard` it is one-hot, with the relaxed gradient."""
    require_floats("gumbel_softmax", logits, "logits")
    if eps != 1e-10:
        warn("gumbel_softmax: eps is deprecated, and has no effect")
    waits = logits.new_empty(logits.shape).float().exponential_().clamp_min(1e-30)
    soft = softmax((logits - waits.log().to(logits.dtype)) / tau, dim)
    if not hard:
        return soft
    return soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())


selu_ = public(method=False)(inplace_variant(selu, "selu"))
celu_ = public(method=False)(inplace_variant(celu, "celu"))
rrelu_ = public(method=False)(inplace_variant(rrelu, "rrelu"))
threshold_ = public(method=False)(inplace_variant(threshold, "threshold"))
