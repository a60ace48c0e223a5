"""Losses that are negative log-likelihoods or divergences."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.mode import InPlace, local, warn
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, holds_anywhere, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.nn.loss import chosen_reduction, reduce_losses
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.take import check_bounds


@rounds_once(autocast=Cast.FLOAT32)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities. "batchmean" gives the KL divergence."""
    per_sample = reduction == "batchmean" and size_average is None and reduce is None
    if reduction == "mean" and size_average is None and reduce is None:
        warn(
            "kl_div: reduction='mean' divides by the number of elements; the KL divergence is 'batchmean'",
        )
    reduction = "sum" if per_sample else chosen_reduction("kl_div", size_average, reduce, reduction)
    require_floats("kl_div", input)
    require_floats("kl_div", target, "target")
    if log_target:
        losses = weighted(target.exp(), target.clamp(min=dtypes.finfo(target.dtype).min) - input)
    else:
        losses = weighted(target, select_where(target == 0, 1.0, target).log() - input)
    total = reduce_losses(losses, reduction)
    return total / len(input) if per_sample and input.ndim else total


@rounds_once(autocast=Cast.FLOAT32)
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`. `full` adds Stirling's approximation of `log(target!)`."""
    reduction = chosen_reduction("poisson_nll_loss", size_average, reduce, reduction)
    require_tensor("poisson_nll_loss", input)
    require_tensor("poisson_nll_loss", target, "target")
    losses = (
        input.exp() - weighted(target, input) if log_input else input - weighted(target, (input + eps).log())
    )
    if full:
        count = select_where(target <= 1, 1, target)
        stirling = count * count.log() - count + 0.5 * (2 * math.pi * count).log()
        losses = losses + select_where(target <= 1, 0.0, stirling)
    return reduce_losses(losses, reduction)


@rounds_once
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, with `var` at least `eps`. `full` adds the constant."""
    name = "gaussian_nll_loss"
    reduction = chosen_reduction(name, None, None, reduction)
    require_floats(name, input)
    if not isinstance(var, Tensor):
        var = input.new_full([1] * input.ndim, var)
    if holds_anywhere(var < 0):
        raise ValueError(f"{name}: var has negative entries")
    if var.shape != input.shape and var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    if var.ndim != input.ndim or any(size not in (1, whole) for size, whole in zip(var.shape, input.shape)):
        raise ValueError(f"{name}: var of shape {tuple(var.shape)} does not fit input {tuple(input.shape)}")
    fixed = var.detach()  # the floor changes the value and not the gradient
    var = var - fixed + fixed.clamp_min(eps)
    losses = ((input - target) / (var.sqrt() * math.sqrt(2))).square().add(var.log(), alpha=0.5)
    return reduce_losses(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


@op(InPlace.NONE, Kind.OPAQUE, outputs=("output", "slopes"), autocast=Cast.FLOAT32)
def _ctc_loss(
    input: Spec,
    labels: Spec,
    input_lengths: Spec,
    label_lengths: Spec,
    blank: int,
    zero_infinity: bool,
    keep_slopes: bool,
) -> tuple[Spec, Spec | None]:
    return input.like(input.shape[1:2]), input.like() if keep_slopes else None


@op(InPlace.NONE, Kind.OPAQUE)
def ctc_loss_backward(grad: Spec, input: Spec, slopes: Spec) -> Spec:
    """It takes `input` so that a second derivative raises, where constant slopes would make it zero."""
    return slopes.like()


_ctc_loss.gradients(input=(ctc_loss_backward, "input", "slopes"))


def _lengths(parameter: str, given: Tensor | Sequence[int], count: int, most: int) -> Tensor:
    lengths = as_ints("ctc_loss", given.reshape(-1).tolist() if isinstance(given, Tensor) else given)
    if len(lengths) != count or not all(0 <= each <= most for each in lengths):
        raise RuntimeError(f"ctc_loss: expected {count} {parameter} between 0 and {most}, got {lengths}")
    return tensor(lengths, dtype=dtypes.int64)


def _padded_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """`lengths` are on the CPU."""
    places = arange(max(lengths.tolist()))
    used = (places < lengths.unsqueeze(1)).to(targets.device)
    if targets.ndim == 2 and len(targets) == len(lengths):
        return select_where(used, targets[:, : len(places)].long(), blank)
    if targets.ndim != 1 or len(targets) != lengths.sum().item():
        raise RuntimeError(
            f"ctc_loss: targets must be (N, longest) or (sum of the lengths,), got {tuple(targets.shape)}"
        )
    labels = targets.new_full(used.shape, blank, dtype=dtypes.int64)
    labels[used] = targets.long()
    return labels


@rounds_once(autocast=Cast.FLOAT32)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification of (T, [N,] C). "mean" first divides by the target lengths.

    As in PyTorch, the gradient assumes that `log_probs` come from `log_softmax`.
    """
    reduction, blank = chosen_reduction("ctc_loss", None, None, reduction), operator.index(blank)
    require_floats("ctc_loss", log_probs, "log_probs")
    require_tensor("ctc_loss", targets, "targets")
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or not 0 <= blank < log_probs.shape[-1]:
        raise RuntimeError(
            f"ctc_loss: expected non-empty log_probs of (T, [N,] C) and a blank below C, got shape "
            f"{tuple(log_probs.shape)} and blank={blank}"
        )
    batched = log_probs.ndim == 3
    if not batched:
        log_probs, targets = log_probs.unsqueeze(1), targets.reshape(1, targets.numel())
    steps, count, classes = log_probs.shape
    durations = _lengths("input_lengths", input_lengths, count, steps).to(log_probs.device)
    lengths = _lengths("target_lengths", target_lengths, count, (targets.shape or (0,))[-1])
    labels, lengths = (
        _padded_labels(targets.to(log_probs.device), lengths, blank),
        lengths.to(log_probs.device),
    )
    check_bounds("ctc_loss", labels, 2, classes, 0, RuntimeError)
    recorded = local.mode.grad_enabled and log_probs.requires_grad
    losses = _ctc_loss(log_probs, labels, durations, lengths, blank, bool(zero_infinity), recorded)[0]
    if reduction == "mean":
        losses = losses / lengths.clamp_min(1)
    return reduce_losses(losses if batched else losses.squeeze(0), reduction)
