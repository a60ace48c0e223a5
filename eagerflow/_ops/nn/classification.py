"""Losses over classes. The class dimension is 1, or 0 for one unbatched sample."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec, promoted_dtype
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor
from eagerflow._ops.linalg.matmul import linear
from eagerflow._ops.nn.fused import fused
from eagerflow._ops.nn.loss import chosen_reduction, reduce_losses
from eagerflow._ops.nn.normalization import statistics_dtype
from eagerflow._ops.nn.softmax import log_softmax, log_softmax_backward
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.blocks import block_size, in_blocks


def _check_scores(name: str, input: Spec, weight: Spec | None) -> int:
    """Returns the class dimension."""
    require_floating(name, input.dtype)
    if not input.ndim:
        raise ValueError(f"{name}: expected scores of shape (C,), (N, C) or (N, C, ...), got a 0-d tensor")
    dim = int(input.ndim > 1)
    if weight is not None and weight.shape != (input.shape[dim],):
        raise RuntimeError(
            f"{name}: weight must have one value for each of the {input.shape[dim]} classes, "
            f"got shape {weight.shape}"
        )
    if weight is not None and weight.dtype is not input.dtype:
        raise RuntimeError(
            f"{name}: weight is {weight.dtype} but input is {input.dtype}; convert it with .to(input.dtype)"
        )
    return dim


def _loss_spec(name: str, input: Spec, target: Spec, weight: Spec | None, reduction: str) -> Spec:
    dim = _check_scores(name, input, weight)
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(
            f"{name}: expected class labels of dtype int64 (Long), got {target.dtype}; "
            "convert them with .long()"
        )
    expected = input.shape[:dim] + input.shape[dim + 1 :]
    if dim and target.ndim and target.shape[0] != input.shape[0]:
        raise ValueError(
            f"{name}: expected input batch_size ({input.shape[0]}) to match target batch_size "
            f"({target.shape[0]})"
        )
    if target.shape != expected and (dim or target.shape != (1,)):
        raise RuntimeError(
            f"{name}: expected one class label a sample, of shape {expected}, for input of shape "
            f"{input.shape}, got target of shape {target.shape}"
        )
    return input.like(expected if reduction == "none" else ())


@op(InPlace.NONE, Kind.LINEAR, autocast=Cast.FLOAT32)
def _nll_loss(input: Spec, target: Spec, weight: Spec | None, ignore_index: int, reduction: str) -> Spec:
    return _loss_spec("nll_loss", input, target, weight, reduction)


@op(InPlace.NONE, Kind.LINEAR)
def nll_loss_backward(
    input: Spec, target: Spec, weight: Spec | None, ignore_index: int, reduction: str, shape: Ints
) -> Spec:
    """The loss is linear in the scores, so each of these two ops is the other's gradient."""
    return input.like(shape)


_nll_loss.gradients(
    input=lambda grad, target, weight, ignore_index, reduction, input_spec: nll_loss_backward(
        grad, target, weight, ignore_index, reduction, input_spec.shape
    )
)
nll_loss_backward.gradients(input=(_nll_loss, "target", "weight", "ignore_index", "reduction"))


@autocasting(Cast.FLOAT32)
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each sample's class. "mean" divides by the weights of those classes.

    The input is (N, C) or (N, C, ...), as `log_softmax` gives it, and `target` holds int64 labels in that
    shape without C. The other arguments are those of `cross_entropy`.

    >>> F.nll_loss(torch.tensor([[-0.5, -1.0], [-3.0, -0.1]]), torch.tensor([1, 0]))
    tensor(2.)
    """
    reduction = chosen_reduction("nll_loss", size_average, reduce, reduction)
    return _nll_loss(input, target, weight, operator.index(ignore_index), reduction)


@op(InPlace.NONE, Kind.OPAQUE, outputs=("output", "summary"), autocast=Cast.FLOAT32)
def _cross_entropy(
    input: Spec, target: Spec, weight: Spec | None, ignore_index: int, reduction: str, smoothing: float
) -> tuple[Spec, Spec]:
    """`summary` holds each sample's largest score, the log of the sum of `exp(score - largest)`, and loss."""
    summary = input.like((target.numel, 3), statistics_dtype(input.dtype))
    return _loss_spec("cross_entropy", input, target, weight, reduction), summary


@op(InPlace.NONE, Kind.OPAQUE)
def cross_entropy_backward(
    grad: Spec,
    input: Spec,
    summary: Spec,
    target: Spec,
    weight: Spec | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Spec:
    return input.like()


_cross_entropy.gradients(
    input=(
        cross_entropy_backward,
        *("input", "summary", "target", "weight", "ignore_index", "reduction", "smoothing"),
    )
)


def _along_classes(weight: Tensor, input: Tensor) -> Tensor:
    return weight.reshape(-1, *[1] * (input.ndim - 2))


def _total_weight(input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    """What "mean" divides by: the summed loss, were every log-probability -1."""
    return _nll_loss(input.new_full((), -1.0).expand(input.shape), target, weight, ignore_index, "sum")


@_cross_entropy.composition
def _(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> tuple[Tensor, None]:
    dim, dtype = int(input.ndim > 1), input.dtype
    input, weight = widened(input), widened(weight)
    logs = log_softmax(input, dim)
    loss = _nll_loss(logs, target, weight, ignore_index, reduction)
    if smoothing:
        spread = (logs if weight is None else logs * _along_classes(weight, input)).mean(dim)
        spread = select_where(target.long().reshape(spread.shape) == ignore_index, 0.0, spread)
        spread = spread if reduction == "none" else spread.sum()
        if reduction == "mean":
            spread = spread / _total_weight(input, target, weight, ignore_index)
        loss = loss * (1 - smoothing) - spread * smoothing
    return loss.to(dtype), None


@cross_entropy_backward.composition
def _(
    grad: Tensor,
    input: Tensor,
    summary: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    dim = int(input.ndim > 1)
    grad, input, weight = widened(grad), widened(input), widened(weight)
    for_logs = nll_loss_backward(grad, target, weight, ignore_index, reduction, tuple(input.shape))
    if smoothing:
        if reduction == "mean":
            grad = grad / _total_weight(input, target, weight, ignore_index)
        spread = select_where(target.long() == ignore_index, 0.0, grad)
        spread = (spread.unsqueeze(1) if dim else spread) * (smoothing / max(input.shape[dim], 1))
        for_logs = for_logs * (1 - smoothing) - (
            spread if weight is None else spread * _along_classes(weight, input)
        )
    return log_softmax_backward(for_logs, log_softmax(input, dim), dim)


def _soft_result(input: Spec, target: Spec, weight: Spec | None, reduction: str, smoothing: float) -> Spec:
    wide: list[Any] = [each and each.like(dtype=statistics_dtype(each.dtype)) for each in (input, weight)]
    dim, dtype = _check_scores("cross_entropy", *wide), promoted_dtype(input, target, weight or input)
    return input.like(input.shape[:dim] + input.shape[dim + 1 :] if reduction == "none" else (), dtype)


@rounds_once
def _against_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    dim = int(input.ndim > 1)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / max(input.shape[dim], 1)
    terms = weighted(target, log_softmax(input, dim))
    if weight is not None:
        terms = terms * _along_classes(weight, input)
    return reduce_losses(terms.sum(dim).neg(), reduction)


_soft_cross_entropy = fused("soft_cross_entropy", _soft_result, _against_probabilities)


@autocasting(Cast.FLOAT32)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax`. `target` holds class labels, or probabilities in the shape of `input`.

    Args:
        input: Raw scores, with no softmax: (C,), (N, C) or (N, C, ...). The classes are dimension 1, so
            flatten a language model's (N, L, C) to (N * L, C).
        target: int64 labels from 0 to C - 1, in the input's shape without C; or probabilities.
        weight: A weight for each class, (C,). The mean over labels is weighted by it.
        ignore_index: A label that adds no loss, and is not counted in the mean.
        reduction: "mean", "sum" or "none", which gives the input's shape without C.
        label_smoothing: The share of each target that is spread evenly over all classes.

    >>> scores = torch.tensor([[0.0, 0.0], [9.0, -9.0]])
    >>> F.cross_entropy(scores, torch.tensor([1, 0]), reduction="none")[0]  # log(2)
    tensor(0.6931)
    """
    reduction = chosen_reduction("cross_entropy", size_average, reduce, reduction)
    require_tensor("cross_entropy", input)
    require_tensor("cross_entropy", target, "target")
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    labels = target._ef_memory.spec
    if labels.dtype.is_floating_point and labels.shape == input._ef_memory.spec.shape:
        if ignore_index >= 0:
            raise RuntimeError("cross_entropy: ignore_index needs class labels, but target is floating point")
        if weight is not None:
            require_tensor("cross_entropy", weight, "weight")
        return _soft_cross_entropy((reduction, float(label_smoothing)), input, target, weight)
    return _cross_entropy(
        input, target, weight, operator.index(ignore_index), reduction, float(label_smoothing)
    )[0]


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """How `linear_cross_entropy` saves memory: `batch_chunk_size` rows at a time, computed in `acc_dtype`.

    By default it chooses the rows itself, and half precision is computed in float32. That satisfies every
    `chunking_method` and `acc_policy`, and the graph can always be kept.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: dtypes.dtype | None = None

    def __post_init__(self) -> None:
        if self.batch_chunk_size is not None and self.batch_chunk_size < 1:
            raise ValueError(
                f"LinearCrossEntropyOptions: expected chunks of 1 or more, got {self.batch_chunk_size}"
            )


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy` of `linear`. `linear_weight` is (classes, ..., in_features)."""
    require_tensor("linear_cross_entropy", linear_weight, "linear_weight")
    bias = None if linear_bias is None else linear_bias.flatten()
    ignored = -100 if ignore_index is None else ignore_index
    if options is not None and _has_labelled_rows(input, linear_weight, target):
        wide = dtypes.promote_types(options.acc_dtype or dtypes.float32, input.dtype)
        rows, matrix = input.to(wide), linear_weight.to(wide)
        bias, weight = (each if each is None else each.to(wide) for each in (bias, weight))
        settings = reduction, ignored, label_smoothing, options.batch_chunk_size
        return _in_rows(rows, matrix, target, bias, weight, *settings).to(input.dtype)
    if _has_labelled_rows(input, linear_weight, target) and _has_many_scores(input, linear_weight):
        return _in_rows(input, linear_weight, target, bias, weight, reduction, ignored, label_smoothing)
    scores = linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, linear_weight.shape[:-1])
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)


def _has_labelled_rows(input: Tensor, matrix: Tensor, target: Tensor) -> bool:
    require_tensor("linear_cross_entropy", input)
    require_tensor("linear_cross_entropy", target, "target")
    return input.ndim == matrix.ndim == 2 and target.shape == input.shape[:1]


def _has_many_scores(input: Tensor, matrix: Tensor) -> bool:
    """Whether the rows have far more scores than the operands have elements.

    Half precision stays whole, since the blocks' gradients would each be rounded.
    """
    full = input.dtype not in dtypes.HALVES and local.mode.autocast is None
    return full and len(input) * len(matrix) > 2 * block_size((input, matrix), 0)


def _in_rows(
    input: Tensor,
    matrix: Tensor,
    target: Tensor,
    bias: Tensor | None,
    weight: Tensor | None,
    reduction: str,
    ignored: int,
    smoothing: float,
    rows: int | None = None,
) -> Tensor:
    reduction = chosen_reduction("linear_cross_entropy", None, None, reduction)
    bias = matrix.new_zeros(len(matrix)) if bias is None else bias
    weight = matrix.new_ones(len(matrix)) if weight is None else weight
    losses = in_blocks(
        _row_losses,
        (input, target, matrix, bias, weight),
        (ignored, smoothing),
        cuts=(0, 0, None, None, None),
        dim=0,
        temporary=len(input) * len(matrix),
        result=len(input),
        step=rows,
    )
    if reduction != "mean":
        return reduce_losses(losses, reduction)
    return losses.sum() / _total_weight(weight.expand(len(input), -1), target, weight, ignored)


def _row_losses(
    input: Tensor,
    target: Tensor,
    matrix: Tensor,
    bias: Tensor,
    weight: Tensor,
    ignored: int,
    smoothing: float,
) -> Tensor:
    return cross_entropy(linear(input, matrix, bias), target, weight, None, ignored, None, "none", smoothing)
