"""Losses that ask for a margin between scores or distances."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec, promoted_dtype
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import all_samples, require_tensor, signed
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn import loss_formulas as formulas
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.nn.distance import are_alike, distance_gap, padded_cosine, pairwise_distance
from eagerflow._ops.nn.fused import fused
from eagerflow._ops.nn.loss import chosen_reduction, reduce_losses
from eagerflow._ops.nn.loss_formulas import elementwise_loss, floating_dtype
from eagerflow._ops.nn.normalization import statistics_dtype
from eagerflow._ops.pointwise.activation import relu
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.blocks import in_blocks
from eagerflow._ops.shape.take import check_bounds

_LEAST_LENGTH = 1e-6  # of a vector whose cosine is taken


def _require_same_rank(name: str, **tensors: Tensor) -> None:
    for parameter, value in tensors.items():
        require_tensor(name, value, parameter)
    if len({each.ndim for each in tensors.values()}) > 1:
        shapes = ", ".join(f"{parameter} {tuple(value.shape)}" for parameter, value in tensors.items())
        raise RuntimeError(f"{name}: expected the same number of dimensions, got {shapes}")


def _as_labels(target: Tensor) -> Tensor:
    return target.detach() if is_differentiated(target) else target


@autocasting(Cast.FLOAT32)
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
    operands = signed(input1), signed(input2), signed(target)
    return elementwise_loss(
        "margin_ranking_loss", formulas.ranking, reduction, *operands, constants=(margin,)
    )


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
    return elementwise_loss(
        "hinge_embedding_loss",
        formulas.hinge_embedding,
        reduction,
        input,
        _as_labels(target),
        constants=(margin,),
        dtype=input.dtype,
    )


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
    dtype = floating_dtype(input1, input2)
    cosines = padded_cosine(input1, input2, _LEAST_LENGTH)
    formula = formulas.cosine_embedding
    return elementwise_loss(
        name, formula, reduction, cosines, _as_labels(target), constants=(margin,), dtype=dtype
    )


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
    target = target if target.shape == input.shape else widened(target).expand(input.shape)
    return elementwise_loss(
        "soft_margin_loss", formulas.soft_margin, reduction, input, target, dtype=input.dtype
    )


@autocasting()
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross entropy of raw scores, averaged over the classes of the last dimension."""
    name, formula = "multilabel_soft_margin_loss", formulas.logistic_cross_entropy
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    require_floats(name, input)
    require_tensor(name, target, "target")
    if weight is not None:
        require_tensor(name, weight, "weight")
    if reduction == "mean":
        return elementwise_loss(name, formula, reduction, input, target, weight=weight)
    dtype = floating_dtype(input, target, weight)
    losses = elementwise_loss(
        name, formula, "none", input, target, weight=weight, dtype=statistics_dtype(dtype)
    )
    return reduce_losses(losses.mean(-1), reduction).to(dtype)


def _score_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_floats(name, input)
    require_tensor(name, target, "target")
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"{name}: expected scores of ([N,] C) with C > 0, got {tuple(input.shape)}")
    if target.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected class labels of int64, got {target.dtype}; use .long()")
    return input if input.ndim == 2 else input.reshape(1, -1)


@autocasting(Cast.FLOAT32)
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
    labels = target if target.ndim else target.reshape(count)
    weight = weight if weight is None or weight.ndim else weight.reshape(classes)
    losses = _multi_margin((int(p), float(margin), reduction), scores, labels, weight)
    return losses if input.ndim == 2 or reduction != "none" else losses.reshape(target.shape)


def _per_sample(scores: Spec, labels: Spec, *rest: Any) -> Spec:
    dtype = promoted_dtype(scores, *[each for each in rest if isinstance(each, Spec)])
    return scores.like(scores.shape[:1] if rest[-1] == "none" else (), dtype)


@rounds_once
def _multi_margin_composed(
    scores: Tensor, labels: Tensor, weight: Tensor | None, p: int, margin: float, reduction: str
) -> Tensor:
    column, classes = labels.unsqueeze(1), scores.shape[1]
    check_bounds("multi_margin_loss", column, 1, classes, 0, RuntimeError)
    right = arange(classes, device=labels.device) == column
    excess = select_where(right, 0.0, relu(margin - scores.gather(1, column) + scores))
    losses = (excess if p == 1 else excess * excess).mean(1)
    return reduce_losses(losses if weight is None else losses * weight[labels], reduction)


_multi_margin = fused("multi_margin_loss", _per_sample, _multi_margin_composed)


@autocasting(Cast.FLOAT32)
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
    labels = target if target.shape == scores.shape else target.reshape(scores.shape)
    losses = _multilabel_margin((reduction,), scores, labels)
    return losses if input.ndim == 2 or reduction != "none" else losses.squeeze(0)


@rounds_once
def _multilabel_margin_composed(scores: Tensor, labels: Tensor, reduction: str) -> Tensor:
    classes = scores.shape[1]
    check_bounds("multilabel_margin_loss", labels, 1, classes, -1, RuntimeError)
    listed = (labels < 0).cumsum(1) == 0
    longest = 1 if listed.is_meta else max(int(all_samples(listed.any(0).sum()).max()), 1)
    listed, labels = listed[:, :longest], labels[:, :longest].clamp_min(0)
    right = labels.new_zeros(scores.shape).scatter_add_(1, labels, listed.long()) > 0
    operands = scores.gather(1, labels), scores, right
    sizes = {"temporary": scores.numel() * longest, "result": labels.numel()}
    excess = in_blocks(_excess_over, operands, (), cuts=(1, None, None), dim=1, **sizes)
    losses = select_where(listed, excess, 0.0).sum(1) / classes
    return reduce_losses(losses, reduction)


_multilabel_margin = fused("multilabel_margin_loss", _per_sample, _multilabel_margin_composed)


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
    reduction = chosen_reduction("triplet_margin_loss", None, None, reduction)
    if distance_function is None:
        return _by_norm(anchor, positive, negative, 2.0, 1e-6, margin, swap, reduction)
    _check_triplets(anchor, positive, negative, margin)
    return _triplets(anchor, positive, negative, distance_function, margin, swap, reduction)


def _check_triplets(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float) -> None:
    if not margin > 0:
        raise ValueError(f"triplet_margin_loss: margin must be greater than 0, got {margin}")
    _require_same_rank("triplet_margin_loss", anchor=anchor, positive=positive, negative=negative)


@autocasting()
def _by_norm(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    p: float,
    eps: float,
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    _check_triplets(anchor, positive, negative, margin)
    if p != 2 or swap or not are_alike(anchor, positive, negative):
        distance = functools.partial(pairwise_distance, p=p, eps=eps)
        return _widened_triplets(anchor, positive, negative, distance, margin, swap, reduction)
    gaps = distance_gap((statistics_dtype(anchor.dtype), float(eps)), anchor, positive, negative)
    return elementwise_loss(
        "triplet_margin_loss", formulas.hinge, reduction, gaps, constants=(margin,), dtype=anchor.dtype
    )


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
_widened_triplets = rounds_once(_triplets)


@rounds_once
def _hinged(near: Tensor, far: Tensor, margin: float, reduction: str) -> Tensor:
    return reduce_losses((margin + near - far).clamp_min(0), reduction)


@autocasting(Cast.FLOAT32)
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
    reduction = chosen_reduction("triplet_margin_loss", size_average, reduce, reduction)
    return _by_norm(anchor, positive, negative, p, eps, margin, swap, reduction)
