"""Looking rows up in a table."""

from __future__ import annotations

import operator

from eagerflow._core import dtype as dtypes
from eagerflow._core.declare import op
from eagerflow._core.mode import InPlace
from eagerflow._core.spec import Spec
from eagerflow._core.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.compare import select_where


@op(InPlace.NONE)
def _embedding(input: Spec, weight: Spec, padding_idx: int | None, scale_grad_by_freq: bool) -> Spec:
    if input.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(
            f"embedding: expected indices of dtype int64 or int32, got {input.dtype}; use .long()"
        )
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: weight must be 2-D, got shape {weight.shape}")
    if input.numel and not weight.shape[0]:
        raise IndexError("embedding: every index is out of range, since weight has no rows")
    return weight.like((*input.shape, weight.shape[1]))


@op(InPlace.NONE)
def embedding_backward(rows: Spec, input: Spec, count: int, padding_idx: int | None) -> Spec:
    """A table of `count` rows, each the sum of the `rows` that have its index. The padding row is zero."""
    return rows.like((count, rows.shape[-1]))


@_embedding.gradient("weight")
def _(
    grad: Tensor, input: Tensor, weight_spec: Spec, padding_idx: int | None, scale_grad_by_freq: bool
) -> Tensor:
    count = weight_spec.shape[0]
    total = embedding_backward(grad, input, count, padding_idx)
    if not scale_grad_by_freq:
        return total
    return total / embedding_backward(grad.new_ones((*input.shape, 1)), input, count, None).clamp_min(1)


@embedding_backward.gradient("rows")
def _(grad: Tensor, input: Tensor, padding_idx: int | None) -> Tensor:
    rows = _embedding(input, grad, padding_idx, False)
    return rows if padding_idx is None else select_where((input == padding_idx).unsqueeze(-1), 0.0, rows)


def _limit_norms(input: Tensor, table: Tensor, max_norm: float, norm_type: float) -> None:
    rows = _embedding(input, table, None, False)
    norms = rows.norm(norm_type, -1, True)
    table[input] = select_where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    With `max_norm`, named rows of a larger norm are first scaled down to it, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by how often `input` names it.
    """
    if sparse:
        raise NotImplementedError("embedding: sparse gradients are not supported; use sparse=False")
    require_tensor("embedding", weight, "weight")
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        _limit_norms(input, weight.detach(), max_norm, norm_type)
    return _embedding(input, weight, padding_idx, bool(scale_grad_by_freq))


def padding_row(padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise AssertionError(f"embedding: padding_idx must be within the {count} rows, got {padding_idx}")
    return operator.index(padding_idx) % count
