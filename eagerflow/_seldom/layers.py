"""Layers of `nn.functional` under their top-level names, with the order of arguments that they have there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow.nn import functional as F
from eagerflow.nn.functional import conv_tbc as conv_tbc
from eagerflow.nn.functional import max_pool1d_with_indices as max_pool1d_with_indices
from eagerflow.nn.functional import native_channel_shuffle as native_channel_shuffle


def _numbered(number: int, *choices: str) -> str:
    if number not in range(len(choices)):
        raise ValueError(f"expected the number of one of {choices}, counted from 0, got {number!r}")
    return choices[number]


def _reduction(number: int) -> str:
    return _numbered(number, "none", "mean", "sum")


def _dropping(layer: str, inplace: bool) -> Any:
    def drop(input: Tensor, p: float, train: bool) -> Tensor:
        return getattr(F, layer)(input, p, train, inplace)

    drop.__doc__ = f"`nn.functional.{layer}`{', in place' * inplace}."
    return drop


dropout, dropout_, feature_dropout, feature_dropout_ = (
    _dropping(layer, inplace) for layer in ("dropout", "dropout2d") for inplace in (False, True)
)
alpha_dropout, alpha_dropout_, feature_alpha_dropout, feature_alpha_dropout_ = (
    _dropping(layer, inplace)
    for layer in ("alpha_dropout", "feature_alpha_dropout")
    for inplace in (False, True)
)


def adaptive_max_pool1d(input: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
    """`nn.functional.adaptive_max_pool1d`, with the indices."""
    return F.adaptive_max_pool1d(input, output_size, True)


def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`nn.functional.affine_grid`."""
    return F.affine_grid(theta, size, align_corners)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with its modes by number."""
    mode = _numbered(interpolation_mode, "bilinear", "nearest", "bicubic")
    return F.grid_sample(
        input, grid, mode, _numbered(padding_mode, "zeros", "border", "reflection"), align_corners
    )


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding` with the table first. A `padding_idx` of -1 means none."""
    return F.embedding(
        indices, weight, None if padding_idx < 0 else padding_idx, None, 2.0, scale_grad_by_freq, sparse
    )


def convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any,
    transposed: bool, output_padding: Any, groups: int,
) -> Tensor:  # fmt: skip
    """The convolution, or the transposed one, of as many dimensions as `weight` has."""
    require_tensor("convolution", weight, "weight")
    if weight.ndim not in (3, 4, 5):
        raise RuntimeError(f"convolution: expected a weight of 3 to 5 dimensions, got {tuple(weight.shape)}")
    if transposed:
        spread = getattr(F, f"conv_transpose{weight.ndim - 2}d")
        return spread(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{weight.ndim - 2}d")(input, weight, bias, stride, padding, dilation, groups)


def batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None,
    running_var: Tensor | None, training: bool, momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    """`nn.functional.batch_norm`. `cudnn_enabled` chooses among implementations of one result."""
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None,
    running_var: Tensor | None, use_input_stats: bool, momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    """`nn.functional.instance_norm`. `cudnn_enabled` chooses among implementations of one result."""
    return F.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = 1,
) -> Tensor:
    """That of `nn.functional`. Here and in the other losses, `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return F.binary_cross_entropy_with_logits(
        input, target, weight, None, None, _reduction(reduction), pos_weight
    )


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """That of `nn.functional`, with `reduction` by number."""
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0,
    reduction: int = 1, zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """That of `nn.functional`, with `reduction` by number."""
    return F.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity
    )


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Tensor:
    """That of `nn.functional`, with `reduction` by number."""
    return F.hinge_embedding_loss(input, target, margin, reduction=_reduction(reduction))


def kl_div(input: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Tensor:
    """That of `nn.functional`, with `reduction` by number."""
    mean = _reduction(reduction) == "mean"  # of which that function warns
    losses = F.kl_div(
        input, target, reduction="none" if mean else _reduction(reduction), log_target=log_target
    )
    return losses.mean() if mean else losses


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """That of `nn.functional`, with `reduction` by number."""
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    """That of `nn.functional`, with `reduction` by number."""
    return F.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_reduction(reduction))


def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, reduction: int = 1,
) -> Tensor:  # fmt: skip
    """That of `nn.functional`, with `reduction` by number."""
    return F.triplet_margin_loss(
        anchor, positive, negative, margin, p, eps, swap, reduction=_reduction(reduction)
    )
