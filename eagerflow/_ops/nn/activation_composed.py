"""Activations that are compositions of other ops."""

from __future__ import annotations

from eagerflow._core.dispatch.api import inplace_variant, public
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.dtype import finfo
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor, signed, wrap_dim
from eagerflow._ops.nn.softmax import softmax
from eagerflow._ops.pointwise.activation import elu, leaky_relu, sigmoid, sloped, softplus, tanh
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.pointwise.special import as_floating

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def require_floats(name: str, input: Tensor, parameter: str = "input") -> None:
    require_tensor(name, input, parameter)
    require_floating(name, input.dtype)


def delivered(result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    """A result of `widened(input)`, rounded into the input itself or into a new tensor of its dtype."""
    if inplace:
        return input.copy_(result)
    return result if result.dtype is input.dtype else result.to(input.dtype)


@public(method=False)
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return delivered(elu(widened(input), SELU_ALPHA).mul(SELU_SCALE), input, inplace)


@public(method=False)
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    require_floats("celu", input)
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return _celu(input, alpha, out=input if inplace else None)


@rounds_once
def _celu(input: Tensor, alpha: float, *, out: Tensor | None = None) -> Tensor:
    return select_where(input > 0, input, input.clamp(max=0).div(alpha).expm1().mul(alpha), out=out)


def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, accurate also where that underflows."""
    return softplus(input, -1.0, 40.0)


@rounds_once
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    input = as_floating("softsign", input)
    if not input.dtype.is_complex:
        input = input.clamp(finfo(input.dtype).min, finfo(input.dtype).max)
    return input / input.abs().add(1)


@rounds_once
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - tanh(input)


@public()
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of zero, and `input` elsewhere."""
    require_floats("hardshrink", input)
    return select_where(input.abs() <= lambd, 0.0, input)


@rounds_once
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element moved towards zero by `lambd`, and no further."""
    require_floats("softshrink", input)
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return input - input.clamp(-lambd, lambd)


@public(method=False)
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where `input <= threshold`, and `input` elsewhere."""
    require_tensor("threshold", input)
    if not input.dtype.is_floating_point:
        threshold, value = int(threshold), int(value)
    return select_where(input <= threshold, value, input, out=input if inplace else None)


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


@rounds_once
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    require_floats("glu", input)
    dim = wrap_dim("glu", dim, input.ndim)
    if not input.ndim or input.shape[dim] % 2:
        raise RuntimeError(f"glu: dimension {dim} must have an even size, got shape {tuple(input.shape)}")
    half = input.shape[dim] // 2
    return input.narrow(dim, 0, half) * sigmoid(input.narrow(dim, half, half))


def softmin(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`softmax` of `-input`."""
    require_tensor("softmin", input)
    return softmax(-signed(input), dim, dtype)


@rounds_once
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A relaxed one-hot sample at temperature `tau`. With `hard` it is one-hot, with the relaxed gradient."""
    require_floats("gumbel_softmax", logits, "logits")
    waits = logits.new_empty(logits.shape).float().exponential_().clamp_min(1e-30)
    soft = softmax((logits - waits.log().to(logits.dtype)) / tau, dim)
    if not hard:
        return soft
    return soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())


selu_ = public(method=False)(inplace_variant(selu, "selu"))
celu_ = public(method=False)(inplace_variant(celu, "celu"))
rrelu_ = public(method=False)(inplace_variant(rrelu, "rrelu"))
threshold_ = public(method=False)(inplace_variant(threshold, "threshold"))
