"""Losses that compare element with element, and the `reduction` argument that all losses take."""

from __future__ import annotations

from collections.abc import Callable

from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.mode import warn
from eagerflow._core.values.spec import Ints, broadcast_shape, promoted_dtype
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor
from eagerflow._ops.nn import loss_formulas as formulas
from eagerflow._ops.nn.loss_formulas import elementwise_loss, floating_dtype
from eagerflow._ops.nn.normalization import statistics_dtype


def chosen_reduction(name: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction in force: the two older flags overrule the argument."""
    if size_average is not None or reduce is not None:
        averaged = "mean" if size_average is None or size_average else "sum"
        reduction = averaged if reduce is None or reduce else "none"
        warn(f"{name}: size_average and reduce are deprecated; pass reduction={reduction!r}")
    elif reduction == "elementwise_mean":
        warn(f"{name}: reduction={reduction!r} is deprecated; pass 'mean'")
        return "mean"
    elif reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _check_weight(name: str, shape: Ints, weight: Tensor | None) -> None:
    if weight is None:
        return
    require_tensor(name, weight, "weight")
    if broadcast_shape(name, shape, weight.shape) != shape:
        raise RuntimeError(
            f"{name}: a weight of shape {tuple(weight.shape)} does not fit shape {tuple(shape)}"
        )


def _compared_shape(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Ints:
    require_tensor(name, input)
    require_tensor(name, target, "target")
    shape = broadcast_shape(name, input.shape, target.shape)
    if input.shape != target.shape:
        warn(
            f"{name}: target size {tuple(target.shape)} differs from input size {tuple(input.shape)}, so "
            "they are broadcast, which is rarely meant; reshape one of them",
        )
    require_floating(name, promoted_dtype(input._ef_memory.spec, target._ef_memory.spec))
    _check_weight(name, shape, weight)
    return shape


def _weighted_average(
    name: str,
    formula: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
) -> Tensor:
    """Here "mean" divides by the sum of the weights."""
    shape = _compared_shape(name, input, target, weight)
    if weight is None or reduction != "mean":
        return elementwise_loss(name, formula, reduction, input, target, weight=weight)
    dtype, weight = floating_dtype(input, target, weight), widened(weight)
    total = elementwise_loss(
        name, formula, "sum", input, target, weight=weight, dtype=statistics_dtype(dtype)
    )
    return (total / weight.expand(shape).sum()).to(dtype)


@autocasting(Cast.FLOAT32)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared difference.

    Args:
        input, target: Of one shape: (N, 1) against (N,) would broadcast to (N, N).
        reduction: "mean", "sum" or "none", which keeps that shape.
        weight: Multiplies the elements' losses, and has their shape. The mean is weighted by it.

    >>> F.mse_loss(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 6.0]), reduction="none")
    tensor([ 0., 16.])
    """
    reduction = chosen_reduction("mse_loss", size_average, reduce, reduction)
    return _weighted_average("mse_loss", formulas.squared, input, target, weight, reduction)


@autocasting(Cast.FLOAT32)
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
    return _weighted_average("l1_loss", formulas.absolute, input, target, weight, reduction)


@autocasting(Cast.FLOAT32)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond."""
    reduction = chosen_reduction("huber_loss", None, None, reduction)
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    _compared_shape("huber_loss", input, target, weight)
    return elementwise_loss(
        "huber_loss", formulas.huber, reduction, input, target, weight=weight, constants=(delta, delta)
    )


@autocasting(Cast.FLOAT32)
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
    _compared_shape("smooth_l1_loss", input, target)
    formula, constants = (formulas.huber, (beta, 1.0)) if beta else (formulas.absolute, ())
    return elementwise_loss("smooth_l1_loss", formula, reduction, input, target, constants=constants)


def _check_binary(name: str, input: Tensor, target: Tensor) -> None:
    require_tensor(name, input)
    require_tensor(name, target, "target")
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: target size {tuple(target.shape)} must be the same as input size {tuple(input.shape)}"
        )
    require_floating(name, input.dtype)
    require_floating(f"{name}: target", target.dtype)


@autocasting(Cast.FLOAT32)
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
    _check_weight(name, input.shape, weight)
    return elementwise_loss(name, formulas.binary_cross_entropy, reduction, input, target, weight=weight)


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
    _check_weight(name, input.shape, pos_weight)
    _check_weight(name, input.shape, weight)
    formula = formulas.logistic_cross_entropy
    return elementwise_loss(
        name, formula, reduction, input, target, pos_weight, weight=weight, dtype=target.dtype
    )
