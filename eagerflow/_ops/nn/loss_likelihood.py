"""Losses that are negative log-likelihoods or divergences."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace, warn
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.nn import loss_formulas as formulas
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.nn.fused import fused
from eagerflow._ops.nn.loss import chosen_reduction, reduce_losses
from eagerflow._ops.nn.loss_formulas import elementwise_loss, floating_dtype
from eagerflow._ops.nn.normalization import statistics_dtype
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.take import check_bounds


@autocasting(Cast.FLOAT32)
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
    formula = formulas.log_divergence if log_target else formulas.divergence
    return elementwise_loss(
        "kl_div", formula, len(input) if per_sample and input.ndim else reduction, input, target
    )


@autocasting(Cast.FLOAT32)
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
    formula, constants = (
        (formulas.log_poisson, (bool(full),)) if log_input else (formulas.poisson, (bool(full), eps))
    )
    return elementwise_loss("poisson_nll_loss", formula, reduction, input, target, constants=constants)


@autocasting()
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
    require_tensor(name, target, "target")
    dtype = floating_dtype(input, target, var if isinstance(var, Tensor) else None)
    if not isinstance(var, Tensor):
        var = input.new_full([1] * input.ndim, var, dtype=statistics_dtype(input.dtype))
    if var.shape != input.shape and var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    if var.ndim != input.ndim or any(size not in (1, whole) for size, whole in zip(var.shape, input.shape)):
        raise ValueError(f"{name}: var of shape {tuple(var.shape)} does not fit input {tuple(input.shape)}")
    constants = eps, formulas.HALF_LOG_TAU if full else 0.0
    return elementwise_loss(
        name, formulas.normal, reduction, input, target, var, constants=constants, dtype=dtype
    )


@op(InPlace.NONE, Kind.OPAQUE, outputs=("output", "slopes"), autocast=Cast.FLOAT32)
def _ctc_paths(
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
def ctc_paths_backward(grad: Spec, input: Spec, slopes: Spec) -> Spec:
    """It takes `input` so that a second derivative raises, where constant slopes would make it zero."""
    return slopes.like()


ctc_paths_backward.gradients(grad=lambda pulled, slopes: (pulled * slopes).sum((0, 2)))


_ctc_paths.gradients(input=(ctc_paths_backward, "input", "slopes"))


def _lengths(parameter: str, given: Tensor | Sequence[int], count: int, most: int) -> Ints:
    lengths = as_ints("ctc_loss", given.reshape(-1).tolist() if isinstance(given, Tensor) else given)
    if len(lengths) != count or min(lengths) < 0 or max(lengths) > most:
        raise RuntimeError(f"ctc_loss: expected {count} {parameter} between 0 and {most}, got {lengths}")
    return lengths


def _padded_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """`lengths` are on the CPU."""
    places = arange(max(lengths.tolist()))
    used = (places < lengths.unsqueeze(1)).to(targets.device)
    if targets.ndim == 2:
        return select_where(used, targets[:, : len(places)].long(), blank)
    labels = targets.new_full(used.shape, blank, dtype=dtypes.int64)
    labels[used] = targets.long()
    return labels


def _ctc_result(log_probs: Spec, targets: Spec, *settings: Any) -> Spec:
    return log_probs.like(log_probs.shape[1:2] if settings[-1] == "none" else ())


@rounds_once
def _ctc_composed(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Ints,
    target_lengths: Ints,
    blank: int,
    zero_infinity: bool,
    reduction: str,
) -> Tensor:
    durations, lengths = (tensor(each, dtype=dtypes.int64) for each in (input_lengths, target_lengths))
    labels = _padded_labels(targets, lengths, blank)
    durations, lengths = durations.to(log_probs.device), lengths.to(log_probs.device)
    check_bounds("ctc_loss", labels, 2, log_probs.shape[2], 0, RuntimeError)
    recorded = is_differentiated(log_probs)
    losses = _ctc_paths(log_probs, labels, durations, lengths, blank, zero_infinity, recorded)[0]
    return reduce_losses(losses / lengths.clamp_min(1) if reduction == "mean" else losses, reduction)


_ctc_loss = fused("ctc_loss", _ctc_result, _ctc_composed)


@autocasting(Cast.FLOAT32)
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
    steps, count, _ = log_probs.shape
    durations = _lengths("input_lengths", input_lengths, count, steps)
    lengths = _lengths("target_lengths", target_lengths, count, (targets.shape or (0,))[-1])
    if targets.ndim not in (1, 2) or len(targets) != (count if targets.ndim == 2 else sum(lengths)):
        raise RuntimeError(
            f"ctc_loss: targets must be (N, longest) or (sum of the lengths,), got {tuple(targets.shape)}"
        )
    labels = targets.to(log_probs.device, dtypes.int64)
    losses = _ctc_loss((durations, lengths, blank, bool(zero_infinity), reduction), log_probs, labels)
    return losses if batched or reduction != "none" else losses.squeeze(0)
