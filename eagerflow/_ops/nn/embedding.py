"""Looking rows up in a table."""

from __future__ import annotations

import operator
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounded
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.blocks import in_blocks
from eagerflow._ops.shape.joins import cat


@op(InPlace.NONE, Kind.LINEAR, moves=True)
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


@op(InPlace.NONE, Kind.LINEAR)
def embedding_backward(rows: Spec, input: Spec, count: int, padding_idx: int | None) -> Spec:
    """A table of `count` rows, each the sum of the `rows` that have its index. The padding row is zero."""
    return rows.like((count, rows.shape[-1]))


@_embedding.gradient("weight")
def _(
    grad: Tensor, input: Tensor, weight_spec: Spec, padding_idx: int | None, scale_grad_by_freq: bool
) -> Tensor:
    count = weight_spec.shape[0]
    if not scale_grad_by_freq:
        return embedding_backward(grad, input, count, padding_idx)
    grad = widened(grad)
    total = embedding_backward(grad, input, count, padding_idx)
    return total / embedding_backward(grad.new_ones((*input.shape, 1)), input, count, None).clamp_min(1)


@embedding_backward.gradient("rows")
def _(grad: Tensor, input: Tensor, padding_idx: int | None) -> Tensor:
    rows = _embedding(input, grad, padding_idx, False)
    return rows if padding_idx is None else select_where((input == padding_idx).unsqueeze(-1), 0.0, rows)


def _limit_norms(input: Tensor, table: Tensor, max_norm: float, norm_type: float) -> None:
    rows = widened(_embedding(input, table, None, False))
    norms = rows.norm(norm_type, -1, True)
    table[input] = select_where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows).to(table.dtype)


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


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags, which is also the bag of an index that is in none."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input), device=input.device).unsqueeze(1).expand(input.shape).flatten(), len(input)
    if input.ndim != 1 or not isinstance(offsets, Tensor) or offsets.ndim != 1 or offsets.is_floating_point():
        raise ValueError(
            "embedding_bag: expected a 2-D input without offsets, or a 1-D input with a vector of integer "
            f"offsets, got input shape {tuple(input.shape)} and offsets={offsets}"
        )
    if offsets.is_meta:
        return input.new_empty(len(input)).long(), max(len(offsets) - bool(include_last_offset), 0)
    starts = offsets.tolist()
    if (
        (starts[:1] != [0] and (starts or include_last_offset))
        or starts != sorted(starts)
        or max(starts, default=0) > len(input)
    ):
        raise RuntimeError(
            f"embedding_bag: offsets must ascend from 0 to at most {len(input)}, got {offsets}"
        )
    if not starts:
        return input.new_zeros(len(input)).long(), 0
    lengths = offsets.new_tensor([stop - start for start, stop in zip(starts, [*starts[1:], len(input)])])
    return arange(len(starts), device=input.device).repeat_interleave(lengths.long()), len(starts) - bool(
        include_last_offset
    )


def _bag_maxima(rows: Tensor, bags: Tensor, sizes: Tensor) -> Tensor:
    """`bags` ascend. Of equal elements the first wins, and an empty bag gives zeros."""
    best, total = rows.detach().clone(), len(rows)
    places = arange(total, device=rows.device).unsqueeze(1).expand(rows.shape).clone()
    reach, longest = 1, 0 if sizes.is_meta else max(sizes.tolist(), default=0)
    while reach < longest:  # each row learns the best of twice as many from itself on
        own, later = best[:-reach], best[reach:]
        wins = ~(later <= own) & (own == own) & (bags[:-reach] == bags[reach:]).unsqueeze(1)
        places[:-reach] = select_where(wins, places[reach:], places[:-reach])
        best[:-reach] = select_where(wins, later, own)
        reach *= 2
    firsts = cat([places, places.new_full((1, rows.shape[1]), total)])
    firsts = firsts[select_where(sizes > 0, sizes.cumsum(0) - sizes, total)]
    return cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, firsts)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag, leaving out `padding_idx`.

    A bag is a row of a 2-D input, or the stretch of a 1-D input from one of `offsets` to the next.
    """
    require_tensor("embedding_bag", input)
    require_tensor("embedding_bag", weight, "weight")
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', got {mode!r}")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"embedding_bag: per_sample_weights needs mode='sum', got {mode!r}")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ValueError(
            f"embedding_bag: per_sample_weights must have the input's shape {tuple(input.shape)}, got "
            f"{tuple(per_sample_weights.shape)}"
        )
    (bags, count), indices = _bags(input, offsets, include_last_offset), input.flatten()
    if max_norm is not None and not weight.is_meta:
        _limit_norms(indices.unique(), weight.detach(), max_norm, norm_type)
    # A table that gets a gradient, which is as large as it is, sums that in float32 too.
    table = widened(weight) if weight.requires_grad and local.mode.grad_enabled else weight
    operands = [
        table,
        indices,
        bags,
        *([] if per_sample_weights is None else [widened(per_sample_weights).flatten()]),
    ]
    padding = None if padding_idx is None else padding_row(padding_idx, len(weight))
    features = weight.shape[-1] if weight.ndim else 1
    reduced = in_blocks(
        _reduced_bags,
        operands,
        ((count, mode, padding, bool(scale_grad_by_freq), bool(sparse)),),
        cuts=[-1, *[None] * len(operands[1:])],
        dim=1,
        temporary=len(indices) * features,
        result=count * features,
    )
    return rounded(reduced, weight.dtype)


def _reduced_bags(table: Tensor, indices: Tensor, bags: Tensor, *rest: Any) -> Tensor:
    *scales, (count, mode, padding, by_frequency, sparse) = rest
    rows = widened(embedding(indices, table, padding, scale_grad_by_freq=by_frequency, sparse=sparse))
    if scales:
        rows = rows * scales[0].unsqueeze(1)
    used = bags < count
    if padding is not None:
        used &= indices != padding
    if holds_anywhere(~used):
        rows, bags = rows[used], bags[used]
    if mode == "sum":
        return embedding_backward(rows, bags, count, None)
    sizes = bags.new_zeros(count).index_add_(0, bags, bags.new_ones(len(bags)))
    if mode == "max":
        return _bag_maxima(rows, bags, sizes)
    return embedding_backward(rows, bags, count, None) / sizes.clamp_min(1).unsqueeze(1)
