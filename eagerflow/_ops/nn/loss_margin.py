"""Losses that ask for a margin between scores or distances."""

from __future__ import annotations

from collections.abc import Callable

from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor, signed
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn.activation_composed import logsigmoid, require_floats
from eagerflow._ops.nn.distance import pairwise_distance
from eagerflow._ops.nn.loss import chosen_reduction, logistic_losses, reduce_losses
from eagerflow._ops.pointwise.activation import relu
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.pointwise.special import as_floating
from eagerflow._ops.reduce.statistics import shrunk_length
from eagerflow._ops.shape.blocks import in_blocks
from eagerflow._ops.shape.take import check_bounds


def _require_same_rank(name: str, **tensors: Tensor) -> None:
    for parameter, value in tensors.items():
        require_tensor(name, value, parameter)
    if len({each.ndim for each in tensors.values()}) > 1:
        shapes = ", ".join(f"{parameter} {tuple(value.shape)}" for parameter, value in tensors.items())
        raise RuntimeError(f"{name}: expected the same number of dimensions, got {shapes}")


@rounds_once(autocast=Cast.FLOAT32)
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for targets of 1 and -1."""
    reduction = chosen_reduction("margin_ranking_loss", size_average, reduce, reduction)
    _require_same_rank("margin_ranking_loss", input1=input1, input2=input2, target=target)
    ahead = signed(target) * (signed(input1) - signed(input2))
    return reduce_losses((float(margin) - ahead).clamp_min(0), reduction)


@autocasting(Cast.FLOAT32)
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    reduction = chosen_reduction("hinge_embedding_loss", size_average, reduce, reduction)
    require_floats("hinge_embedding_loss", input)
    require_tensor("hinge_embedding_loss", target, "target")
    return _hinge_embedding(input, target != 1, target != -1, margin, reduction)


@rounds_once
def _hinge_embedding(input: Tensor, apart: Tensor, together: Tensor, margin: float, reduction: str) -> Tensor:
    excess = select_where(apart, (margin - input).clamp_min(0), 0.0)
    return reduce_losses(excess + select_where(together, input, 0.0), reduction)


@autocasting(Cast.FLOAT32)
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One minus the cosine where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    name = "cosine_embedding_loss"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    _require_same_rank(name, input1=input1, input2=input2)
    require_tensor(name, target, "target")
    if target.ndim > 1 or input1.ndim != target.ndim + 1:
        raise RuntimeError(
            f"{name}: expected inputs of ([N,] D) and a target of ([N]), got {tuple(input1.shape)} and "
            f"{tuple(target.shape)}"
        )
    return _cosine_embedding(input1, input2, target == -1, target == 1, margin, reduction)


@rounds_once
def _cosine_embedding(
    input1: Tensor, input2: Tensor, apart: Tensor, together: Tensor, margin: float, reduction: str
) -> Tensor:
    def direction(input: Tensor) -> Tensor:
        length, factor = shrunk_length(as_floating("cosine_embedding_loss", input), -1, 1e-12)
        return input.mul(factor).div(length)

    cosine = (direction(input1) * direction(input2)).sum(-1)
    excess = select_where(apart, (cosine - margin).clamp_min(0), 0.0)
    return reduce_losses(select_where(together, 1 - cosine, excess), reduction)


@autocasting(Cast.FLOAT32)
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    reduction = chosen_reduction("soft_margin_loss", size_average, reduce, reduction)
    require_floats("soft_margin_loss", input)
    require_tensor("soft_margin_loss", target, "target")
    losses = logsigmoid(widened(input) * target.expand(input.shape)).neg()
    return reduce_losses(losses, reduction).to(input.dtype)


@rounds_once
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross entropy of raw scores, averaged over the classes of the last dimension."""
    reduction = chosen_reduction("multilabel_soft_margin_loss", size_average, reduce, reduction)
    require_floats("multilabel_soft_margin_loss", input)
    losses = logistic_losses(input, target, 1 - target)
    return reduce_losses((losses if weight is None else losses * weight).mean(-1), reduction)


def _score_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_floats(name, input)
    require_tensor(name, target, "target")
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"{name}: expected scores of ([N,] C) with C > 0, got {tuple(input.shape)}")
    if target.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected class labels of int64, got {target.dtype}; use .long()")
    return input if input.ndim == 2 else input.reshape(1, -1)


@rounds_once(autocast=Cast.FLOAT32)
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - right score + other score) ** p`, summed over other classes and divided by C."""
    name = "multi_margin_loss"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    scores = _score_rows(name, input, target)
    count, classes = scores.shape
    if p not in (1, 2):
        raise ValueError(f"{name}: p must be 1 or 2, got {p}")
    if target.ndim > 1 or target.numel() != count:
        raise RuntimeError(f"{name}: expected {count} labels, got a target of shape {tuple(target.shape)}")
    if weight is not None and (weight.ndim > 1 or weight.numel() != classes):
        raise RuntimeError(f"{name}: expected {classes} class weights, got shape {tuple(weight.shape)}")
    labels = target.reshape(count, 1)
    check_bounds(name, labels, 1, classes, 0, RuntimeError)
    excess = relu(margin - scores.gather(1, labels) + scores)
    losses = select_where(
        arange(classes, device=labels.device) == labels, 0.0, excess if p == 1 else excess * excess
    ).mean(1)
    if weight is not None:
        losses = losses * weight.reshape(classes)[labels.squeeze(1)]
    return reduce_losses(losses if input.ndim == 2 else losses.reshape(target.shape), reduction)


@rounds_once(autocast=Cast.FLOAT32)
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`multi_margin_loss` for several right classes, which each row of `target` lists up to its first -1."""
    name = "multilabel_margin_loss"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    scores = _score_rows(name, input, target)
    if target.shape != input.shape and (max(target.ndim, input.ndim) > 1 or target.numel() != input.numel()):
        raise RuntimeError(
            f"{name}: expected a target of shape {tuple(input.shape)}, got {tuple(target.shape)}"
        )
    labels, classes = target.reshape(scores.shape), scores.shape[1]
    check_bounds(name, labels, 1, classes, -1, RuntimeError)
    listed = (labels < 0).cumsum(1) == 0
    longest = 1 if listed.is_meta else max(int(listed.any(0).sum()), 1)
    listed, labels = listed[:, :longest], labels[:, :longest].clamp_min(0)
    right = labels.new_zeros(scores.shape).scatter_add_(1, labels, listed.long()) > 0
    operands = scores.gather(1, labels), scores, right
    sizes = {"temporary": scores.numel() * longest, "result": labels.numel()}
    excess = in_blocks(_excess_over, operands, (), cuts=(1, None, None), dim=1, **sizes)
    losses = select_where(listed, excess, 0.0).sum(1) / classes
    return reduce_losses(losses if input.ndim == 2 else losses.squeeze(0), reduction)


def _excess_over(chosen: Tensor, scores: Tensor, right: Tensor) -> Tensor:
    """For each chosen score, how far the wrong classes together intrude on its margin."""
    return select_where(right.unsqueeze(1), 0.0, relu(1 - chosen.unsqueeze(2) + scores.unsqueeze(1))).sum(2)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`; `d` is Euclidean by default.

    With `swap`, `positive` stands in for the anchor where it is nearer to `negative`.
    """
    name = "triplet_margin_loss"
    reduction = chosen_reduction(name, None, None, reduction)
    if not margin > 0:
        raise ValueError(f"{name}: margin must be greater than 0, got {margin}")
    _require_same_rank(name, anchor=anchor, positive=positive, negative=negative)
    if distance_function is None:
        return _euclidean_triplets(anchor, positive, negative, pairwise_distance, margin, swap, reduction)
    return _triplets(anchor, positive, negative, distance_function, margin, swap, reduction)


def _triplets(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance: Callable[[Tensor, Tensor], Tensor],
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    near, far = distance(anchor, positive), distance(anchor, negative)
    return _hinged(near, far.minimum(distance(positive, negative)) if swap else far, margin, reduction)


# A caller's distance may hold weights of its own, so only the built-in one gets float32 copies.
_euclidean_triplets = rounds_once(_triplets)


@rounds_once
def _hinged(near: Tensor, far: Tensor, margin: float, reduction: str) -> Tensor:
    return reduce_losses((margin + near - far).clamp_min(0), reduction)


@rounds_once(autocast=Cast.FLOAT32)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` by `pairwise_distance` with this `p` and `eps`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda x1, x2: pairwise_distance(x1, x2, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction("triplet_margin_loss", size_average, reduce, reduction),
    )
