"""Looking rows up in a table."""

from __future__ import annotations

import operator
from importlib import import_module
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounded
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import bad_offsets, indexing
from eagerflow._ops.arguments import holds_anywhere, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.binning import searchsorted
from eagerflow._ops.shape.along import scatter_into
from eagerflow._ops.shape.blocks import in_blocks
from eagerflow._ops.shape.joins import cat

_WINNERS = indexing("embedding_bag", IndexError, wraps=True, checked=True)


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
    `scale_grad_by_freq` divides a row's gradient by how often `input` names it. With `sparse` the gradient
    is a sparse tensor of just the named rows.
    """
    require_tensor("embedding", weight, "weight")
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        _limit_norms(input, weight.detach(), max_norm, norm_type)
    look_up = import_module("eagerflow.sparse._embedding").sparse_embedding if sparse else _embedding
    return look_up(input, weight, padding_idx, bool(scale_grad_by_freq))


def padding_row(padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise AssertionError(f"embedding: padding_idx must be within the {count} rows, got {padding_idx}")
    return operator.index(padding_idx) % count


def _bag_count(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> int:
    if input.ndim == 2 and offsets is None:
        return len(input)
    if input.ndim != 1 or not isinstance(offsets, Tensor) or offsets.ndim != 1 or offsets.is_floating_point():
        raise ValueError(
            "embedding_bag: expected a 2-D input without offsets, or a 1-D input with a vector of integer "
            f"offsets, got input shape {tuple(input.shape)} and offsets={offsets}"
        )
    if include_last_offset and not len(offsets):
        raise bad_offsets(offsets, len(input))
    return len(offsets) - bool(include_last_offset)


def _bag_of_each(input: Tensor, offsets: Tensor | None) -> Tensor:
    """That of an index that is in no bag is the number of bags."""
    if offsets is None:
        return arange(len(input), device=input.device).unsqueeze(1).expand(input.shape).flatten()
    if not len(offsets):
        return input.new_zeros(len(input), dtype=dtypes.int64)
    lengths = offsets.diff(append=offsets.new_full((1,), len(input)))
    if holds_anywhere((lengths < 0) | (offsets[0] != 0)):
        raise bad_offsets(offsets, len(input))
    return searchsorted(offsets, arange(len(input), device=input.device), right=True) - 1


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
    count = _bag_count(input, offsets, include_last_offset)
    if max_norm is not None and not weight.is_meta:
        _limit_norms(input.unique(), weight.detach(), max_norm, norm_type)
    padding = None if padding_idx is None else padding_row(padding_idx, len(weight))
    if sparse and weight.requires_grad and local.mode.grad_enabled:  # the bags read a table of the named rows
        named, input = input.unique(return_inverse=True)
        weight = embedding(named, weight, padding, sparse=True)
        padding = (
            next(iter((named == padding).nonzero()[:, 0].tolist()), None) if padding is not None else None
        )
    offsets = offsets if offsets is None or offsets.dtype is dtypes.int64 else offsets.long()
    scales = widened(per_sample_weights)
    usual = weight.ndim == 2 and weight.is_floating_point() and input.dtype in (dtypes.int64, dtypes.int32)
    if per_sample_weights is not None:
        usual &= not is_differentiated(per_sample_weights) and per_sample_weights.dtype is weight.dtype
    if not usual or scale_grad_by_freq:
        return _composed_bags(weight, input, offsets, scales, count, mode, padding, bool(scale_grad_by_freq))
    input, traced = input if input.dtype is dtypes.int64 else input.long(), is_differentiated(weight)
    return _embedding_bag(weight, input, offsets, scales, count, mode, padding, traced and mode == "max")[0]


@op(InPlace.NONE, Kind.OPAQUE, outputs=("output", "winners"), moves=True)
def _embedding_bag(
    weight: Spec,
    input: Spec,
    offsets: Spec | None,
    scales: Spec | None,
    count: int,
    mode: str,
    padding: int | None,
    with_winners: bool,
) -> tuple[Spec, Spec | None]:
    """`scales` are in full precision. The winners are the rows of the maxima, or -1 in an empty bag."""
    out = weight.like((count, weight.shape[1]))
    return out, out.like(dtype=dtypes.int64) if with_winners else None


_embedding_bag.composition(lambda *arguments: (_composed_bags(*arguments[:-1], False), None))


@op(InPlace.NONE, Kind.OPAQUE, moves=True)
def _embedding_bag_backward(
    grad: Spec,
    input: Spec,
    offsets: Spec | None,
    scales: Spec | None,
    rows: int,
    mode: str,
    padding: int | None,
) -> Spec:
    return grad.like((rows, grad.shape[1]))


@_embedding_bag.gradient("weight")
def _(
    grad: Tensor,
    weight_spec: Spec,
    input: Tensor,
    offsets: Any,
    scales: Any,
    mode: str,
    padding: Any,
    winners: Any,
) -> Tensor:
    if mode != "max":
        return _embedding_bag_backward(grad, input, offsets, scales, weight_spec.shape[0], mode, padding)
    return scatter_into(
        grad.new_zeros(weight_spec.shape), 0, winners, select_where(winners < 0, 0.0, grad), "sum", _WINNERS
    )


@_embedding_bag_backward.composition
def _(grad: Tensor, input: Tensor, offsets: Any, scales: Any, rows: int, mode: str, padding: Any) -> Tensor:
    bags, indices = _bag_of_each(input, offsets), input.flatten()
    wide = widened(cat([grad, grad.new_zeros(1, grad.shape[1])]))  # the last row is for indices in no bag
    if mode == "mean":
        used = indices != (-1 if padding is None else padding)
        wide = wide / bags.new_zeros(len(wide)).index_add_(0, bags, used.long()).clamp_min(1).unsqueeze(1)
    shares = wide[bags] if scales is None else wide[bags] * scales.reshape(-1, 1)
    return embedding_backward(shares, indices, rows, padding).to(grad.dtype)


@_embedding_bag_backward.gradient("grad")
def _(
    grad: Tensor, grad_spec: Spec, input: Tensor, offsets: Any, scales: Any, mode: str, padding: Any
) -> Tensor:
    return _embedding_bag(grad, input, offsets, scales, grad_spec.shape[0], mode, padding, False)[0]


def _composed_bags(
    weight: Tensor, input: Tensor, offsets: Any, scales: Tensor | None, *settings: Any
) -> Tensor:
    count, indices, bags = settings[0], input.flatten(), _bag_of_each(input, offsets)
    # A table that gets a gradient, which is as large as it is, sums that in float32 too.
    table = widened(weight) if is_differentiated(weight) else weight
    operands = [table, indices, bags, *([] if scales is None else [scales.flatten()])]
    features = weight.shape[-1] if weight.ndim else 1
    reduced = in_blocks(
        _reduced_bags,
        operands,
        (settings,),
        cuts=[-1, *[None] * len(operands[1:])],
        dim=1,
        temporary=len(indices) * features,
        result=count * features,
    )
    return rounded(reduced, weight.dtype)


def _reduced_bags(table: Tensor, indices: Tensor, bags: Tensor, *rest: Any) -> Tensor:
    *scales, (count, mode, padding, by_frequency) = rest
    rows = widened(embedding(indices, table, padding, scale_grad_by_freq=by_frequency))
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
