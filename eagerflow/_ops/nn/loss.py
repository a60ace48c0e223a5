"""Losses that compare element with element, and the `reduction` argument that all losses take."""

from __future__ import annotations

from eagerflow._core.dispatch.declaration import elementwise
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.mode import warn
from eagerflow._core.values.spec import broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor
from eagerflow._ops.pointwise.activation import softplus
from eagerflow._ops.pointwise.arithmetic import weighted


def chosen_reduction(name: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction in force: the two older flags overrule the argument."""
    if size_average is not None or reduce is not None:
        averaged = "mean" if size_average is None or size_average else "sum"
        reduction = averaged if reduce is None or reduce else "none"
        warn(f"{name}: size_average and reduce are deprecated; pass reduction={reduction!r}")
    elif reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _difference(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_tensor(name, input)
    require_tensor(name, target, "target")
    if input.shape != target.shape:
        broadcast_shape(name, input.shape, target.shape)
        warn(
            f"{name}: target size {tuple(target.shape)} differs from input size {tuple(input.shape)}, so "
            "they are broadcast, which is rarely meant; reshape one of them",
        )
    difference = input - target
    require_floating(name, difference.dtype)
    return difference


def _weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    require_tensor(name, weight, "weight")
    if broadcast_shape(name, losses.shape, weight.shape) != losses.shape:
        raise RuntimeError(
            f"{name}: a weight of shape {tuple(weight.shape)} does not fit shape {tuple(losses.shape)}"
        )
    return losses * weight


def _weighted_average(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """Here "mean" divides by the sum of the weights."""
    losses = _weighted(name, losses, weight)
    if weight is None or reduction != "mean":
        return reduce_losses(losses, reduction)
    return losses.sum() / weight.expand(losses.shape).sum()


@rounds_once(autocast=Cast.FLOAT32)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared difference."""
    reduction = chosen_reduction("mse_loss", size_average, reduce, reduction)
    return _weighted_average("mse_loss", _difference("mse_loss", input, target).square(), weight, reduction)


@rounds_once(autocast=Cast.FLOAT32)
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute difference."""
    reduction = chosen_reduction("l1_loss", size_average, reduce, reduction)
    return _weighted_average("l1_loss", _difference("l1_loss", input, target).abs(), weight, reduction)


def _huber(difference: Tensor, delta: float, divided: bool = False) -> Tensor:
    slope = difference.clamp(-delta, delta)
    return difference.sub(slope, alpha=0.5).mul(slope / delta if divided else slope)


@rounds_once(autocast=Cast.FLOAT32)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond."""
    reduction = chosen_reduction("huber_loss", None, None, reduction)
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = _huber(_difference("huber_loss", input, target), delta)
    return reduce_losses(_weighted("huber_loss", losses, weight), reduction)


@rounds_once(autocast=Cast.FLOAT32)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with `delta=beta`, divided by `beta`: `l1_loss` with a rounded corner."""
    reduction = chosen_reduction("smooth_l1_loss", size_average, reduce, reduction)
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    difference = _difference("smooth_l1_loss", input, target)
    return reduce_losses(_huber(difference, beta, True) if beta else difference.abs(), reduction)


def _check_binary(name: str, input: Tensor, target: Tensor) -> None:
    require_tensor(name, input)
    require_tensor(name, target, "target")
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: target size {tuple(target.shape)} must be the same as input size {tuple(input.shape)}"
        )
    require_floating(name, input.dtype)
    require_floating(f"{name}: target", target.dtype)


@elementwise(Types.FLOATING)
def _binary_cross_entropy(input: Tensor, other: Tensor) -> Tensor:
    """Each logarithm is at least -100, so that a confident mistake costs a finite loss."""


_binary_cross_entropy.gradients(
    input=lambda grad, input, other: grad * (input - other) / (input * (1 - input)).clamp_min(1e-12),
    other=lambda grad, input: grad * ((-input).log1p().clamp_min(-100) - input.log().clamp_min(-100)),
)


@rounds_once(autocast=Cast.FLOAT32)
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, for probabilities."""
    name = "binary_cross_entropy"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    _check_binary(name, input, target)
    return reduce_losses(_weighted(name, _binary_cross_entropy(input, target), weight), reduction)


def logistic_losses(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Minus the weighted logarithms of `sigmoid(scores)` and of `sigmoid(-scores)`."""
    # Beyond 40 softplus is its argument, even in float64.
    return weighted(negative, softplus(scores, 1.0, 40.0)) - weighted(positive, softplus(scores, -1.0, 40.0))


@autocasting(Cast.FLOAT32)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow. `pos_weight` scales the first term."""
    name = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    _check_binary(name, input, target)
    dtype, scores, target = target.dtype, widened(input), widened(target)
    losses = _weighted(name, logistic_losses(scores, _weighted(name, target, pos_weight), 1 - target), weight)
    return reduce_losses(losses, reduction).to(dtype)
