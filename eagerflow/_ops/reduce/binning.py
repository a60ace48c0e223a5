"""Finding, counting and binning values."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.exchange import copy_of_array, is_differentiated, peek_to_compute
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import HostMemory
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import bad_range
from eagerflow._ops.arguments import require_floating, require_tensor, wrap_dim
from eagerflow._ops.create.filled import full, linspace
from eagerflow._ops.pointwise.arithmetic import result_type
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.sort import _sort

_KEYS_AT_ONCE = 256


def _in_one_dtype(first: Any, second: Any) -> list[Tensor]:
    dtype = result_type(first, second)
    where = first.device if isinstance(first, Tensor) else getattr(second, "device", None)
    return [
        each.to(dtype) if isinstance(each, Tensor) else full((), each, dtype=dtype, device=where)
        for each in (first, second)
    ]


@op(InPlace.NONE, Kind.OPAQUE)
def _searchsorted(sequence: Spec, input: Spec, right: bool) -> Spec:
    if sequence.ndim != 1 and (sequence.ndim != input.ndim or sequence.shape[:-1] != input.shape[:-1]):
        raise RuntimeError(
            "searchsorted: expected one sorted vector, or sequences that differ from the values in the last "
            f"dimension alone, got shapes {sequence.shape} and {input.shape}"
        )
    if not sequence.ndim:
        raise RuntimeError("searchsorted: the sorted sequence must have a dimension, got a 0-d tensor")
    return input.like(dtype=dtypes.int64)


@public(method=False, out=True)
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the sequence's last dimension: before its equals, or `right` of them."""
    require_tensor("searchsorted", sorted_sequence, "sorted_sequence")
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with right, got {side!r}")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"searchsorted: sorter must be int64 of shape {tuple(sorted_sequence.shape)}, "
                f"got {sorter.dtype} of shape {tuple(sorter.shape)}"
            )
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    found = _searchsorted(*_in_one_dtype(sorted_sequence, input), bool(right) or side == "right")
    return found.int() if out_int32 else found


@public(method=False, out=True)
def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each value among sorted `boundaries`; with `right`, a boundary starts its bucket."""
    require_tensor("bucketize", boundaries, "boundaries")
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, got shape {tuple(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@op(InPlace.NONE, Kind.OPAQUE)
def _is_among(sequence: Spec, input: Spec, invert: bool) -> Spec:
    """`sequence` is a sorted vector with some elements."""
    return input.like(dtype=dtypes.bool_)


@_is_among.composition
def _(sequence: Tensor, input: Tensor, invert: bool) -> Tensor:
    nearest = sequence.detach().take(_searchsorted(sequence, input, False).clamp_max(len(sequence) - 1))
    return (nearest != input if invert else nearest == input).contiguous()


@public(method=False, out=True)
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`. `assume_unique` promises no repeats in either."""
    values, candidates = _in_one_dtype(elements, test_elements)
    if not candidates.numel():
        return values.new_full(values.shape, bool(invert), dtype=dtypes.bool_)
    candidates = candidates if candidates.ndim == 1 else candidates.reshape(-1)
    if len(candidates) > 1:
        candidates = _sort(candidates, 0, False, None)[0]
    return _is_among(candidates, values, bool(invert))


def _lexical_order(rows: Any) -> Any:
    """NumPy spends kilobytes on each key, so it gets a few at a time, the last ones first."""
    *earlier, last = range(0, rows.shape[1], _KEYS_AT_ONCE)
    order = np.lexsort(rows[:, last:].T[::-1])
    for start in reversed(earlier):
        order = order[np.lexsort(rows[order, start : start + _KEYS_AT_ONCE].T[::-1])]
    return order


def _run_starts(input: Tensor) -> Tensor:
    starts = input.new_ones(len(input), dtype=dtypes.bool_)
    starts[1:] = input[1:] != input[:-1]
    return starts


@op(InPlace.NONE, Kind.OPAQUE)
def _count_runs(input: Spec) -> Spec:
    """How many runs of equal neighbours a vector has."""
    return input.like((), dtypes.int64)


_count_runs.composition(lambda input: _run_starts(input).sum())


@op(InPlace.NONE, Kind.OPAQUE, outputs=("firsts", "runs", "lengths"))
def _runs(input: Spec, order: Spec | None, count: int, shape: Any, counts: bool) -> tuple[Spec | None, ...]:
    """Each run's first element; in `shape`, each element's run, at its place in `order`; their lengths."""
    runs = None if shape is None else input.like(shape, dtypes.int64)
    return input.like((count,)), runs, input.like((count,), dtypes.int64) if counts else None


@_runs.composition
def _(input: Tensor, order: Tensor | None, count: int, shape: Any, counts: bool) -> tuple[Any, ...]:
    starts = _run_starts(input)
    runs = starts.cumsum(0) - 1
    lengths = _bincount(runs, count) if counts else None
    if shape is not None and order is not None:
        runs = runs.scatter(0, order, runs)
    return input[starts], None if shape is None else runs.view(shape), lengths


def _unique(name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool) -> Any:
    require_tensor(name, input)
    spec = input._ef_memory.spec
    if dim is not None or spec.dtype.is_complex:
        return _unique_slices(name, input, dim, return_inverse, return_counts)
    values, order = input if spec.ndim == 1 else input.reshape(-1), None
    if name == "unique":
        values, order = _sort(values, 0, False, None)
    shape = spec.shape if return_inverse else None
    results = _runs(values, order, _count_runs(values).item(), shape, bool(return_counts))
    return (
        tuple([each for each in results if each is not None])
        if return_inverse or return_counts
        else results[0]
    )


def _unique_slices(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool
) -> Any:
    source = input.reshape(-1) if dim is None or not input.ndim else input
    along = 0 if dim is None else wrap_dim(name, dim, input.ndim)
    items = np.moveaxis(peek_to_compute(name, widened(source)), along, 0)
    items = items.reshape(len(items), math.prod(items.shape[1:]))
    if len(items) and not items.size:
        raise RuntimeError(f"{name}: only dimension {dim} may be empty, got shape {tuple(input.shape)}")
    with HostMemory(name):
        order = _lexical_order(items) if name == "unique" and items.size else np.arange(len(items))
        items = items[order]
    is_new = np.ones(len(items), bool)
    is_new[1:] = (items[1:] != items[:-1]).any(1)
    results = [source.index_select(along, copy_of_array(order[is_new]))]
    if return_inverse:
        inverse = np.empty_like(order)
        inverse[order] = is_new.cumsum() - 1
        results.append(
            copy_of_array(inverse.reshape(input.shape if dim is None else len(order)), None, input.device)
        )
    if return_counts:
        results.append(copy_of_array(np.diff(np.flatnonzero(is_new), append=len(items)), None, input.device))
    return results[0] if len(results) == 1 else tuple(results)


@public(shortcuts=False)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always sorted; on request where each went, and counts."""
    return _unique("unique", input, dim, return_inverse, return_counts)


@public(shortcuts=False)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but only runs of equal neighbours are merged."""
    return _unique("unique_consecutive", input, dim, return_inverse, return_counts)


@op(InPlace.NONE, Kind.OPAQUE)
def _last_bin(input: Spec) -> Spec:
    """The largest of some int64, or a negative one if there is any."""
    return input.like(())


_last_bin.composition(lambda input: select_where(input.amin() < 0, input.amin(), input.amax()))


def _weighed(cells: Tensor, weights: Tensor, bins: int) -> Tensor:
    """The sum of the weights in each of the bins. The cell -1 is outside them."""
    return weights.new_zeros(bins + 1).index_add(0, cells.flatten() + 1, weights.flatten())[1:].clone()


@op(InPlace.NONE, Kind.OPAQUE)
def _bincount(input: Spec, bins: int) -> Spec:
    """How often each int64 below `bins` occurs. -1 is left out."""
    return input.like((bins,))


_bincount.composition(lambda input, bins: _weighed(input, input.new_ones(input.shape), bins))


def _in_full_precision(weights: Tensor) -> Tensor:
    return weights if weights.dtype is dtypes.float32 else weights.double()


@public(shortcuts=False)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, ... occurs, or the sum of its `weights`."""
    require_tensor("bincount", input)
    spec, last = input._ef_memory.spec, -1
    cells = input if spec.dtype is dtypes.int64 else input.long()
    if spec.ndim != 1 or (
        spec.numel and (spec.dtype._category != dtypes.INTEGER or (last := _last_bin(cells).item()) < 0)
    ):
        raise RuntimeError(
            f"bincount: expected a vector of integers, none negative, got {input.dtype} "
            f"of shape {tuple(input.shape)}"
        )
    if (least := operator.index(minlength)) < 0:
        raise RuntimeError(f"bincount: minlength must not be negative, got {minlength}")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: expected {len(input)} weights, got shape {tuple(weights.shape)}")
    bins = last + 1 if last >= least else least
    if weights is None or not spec.numel:
        return _bincount(cells, bins)
    weights = _in_full_precision(weights)
    return weights.new_zeros(bins).index_add(0, cells, weights)


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def _bin_edges(low: Spec, high: Spec, name: str, bins: int, margin: float) -> Spec:
    return low.like((bins + 1,))


@_bin_edges.composition
def _(low: Tensor, high: Tensor, name: str, bins: int, margin: float) -> Tensor:
    return _even_edges(name, low, (low.item(), high.item()), bins, margin)


def _even_edges(name: str, values: Tensor, limits: Any, bins: int, margin: float) -> Tensor:
    """Between the given limits or those of the values, which are moved apart by `margin` if they coincide."""
    if limits is None and values.numel():
        return _bin_edges(values.amin(), values.amax(), name, bins, margin)
    low, high = map(float, (0.5 - margin, margin + 0.5) if limits is None else limits)
    if not -math.inf < low <= high < math.inf:
        raise bad_range(name, low, high)
    low, high = (low - margin, high + margin) if low == high else (low, high)
    return linspace(low, high, bins + 1, dtype=values.dtype, device=values.device)


def _untracked(input: Tensor) -> Tensor:
    return input.detach() if is_differentiated(input) else input


def _positive_count(name: str, bins: Any) -> int:
    if operator.index(bins) < 1:
        raise RuntimeError(f"{name}: bins must be positive, got {bins}")
    return operator.index(bins)


@op(InPlace.NONE, Kind.OPAQUE)
def _histc(input: Spec, limits: Spec, bins: int) -> Spec:
    return input.like((bins,), dtypes.int64)


@_histc.composition
def _(input: Tensor, limits: Tensor, bins: int) -> Tensor:
    low, high = limits
    cells = ((input - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return _bincount(select_where((input >= low) & (input <= high), cells, -1), bins)


@public(out=True)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in `bins` equal parts of `[min, max]`, by default of the input's own range."""
    require_tensor("histc", input)
    require_floating("histc", input.dtype)
    bins, values = _positive_count("histc", bins), widened(_untracked(input))
    limits = _even_edges("histc", values, None if min == max and values.numel() else (min, max), 1, 1.0)
    return _histc(values, limits, bins).to(input.dtype)


class Histogram(NamedTuple):
    """What fell into each bin, and the limits of the bins."""

    hist: Tensor
    bin_edges: Any


def _edges(name: str, values: Tensor, bins: Any, limits: Any) -> Tensor:
    if not isinstance(bins, Tensor):
        return _even_edges(name, values, limits, _positive_count(name, bins), 0.5)
    if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype or limits is not None:
        raise RuntimeError(
            f"{name}: expected at least two edges of {values.dtype} and no range, got {bins.dtype} "
            f"of shape {tuple(bins.shape)}"
        )
    return bins.detach().clone()


@op(InPlace.NONE, Kind.OPAQUE)
def _bin_of(edges: Spec, input: Spec) -> Spec:
    """The bin of each value, or -1 outside the edges. The last bin includes its end."""
    return input.like(dtype=dtypes.int64)


@_bin_of.composition
def _(edges: Tensor, input: Tensor) -> Tensor:
    return select_where(
        (input >= edges[0]) & (input <= edges[-1]), _searchsorted(edges[1:-1], input, True), -1
    )


@rounds_once
def _histogram(
    axes: Sequence[Tensor], bins: Any, limits: Any, weight: Tensor | None, density: bool
) -> Histogram:
    edges = tuple(_edges("histogram", *each) for each in zip(axes, bins, limits))
    cells, shape = _bin_of(edges[0], axes[0]), [len(each) - 1 for each in edges]
    for values, edge, size in zip(axes[1:], edges[1:], shape[1:]):
        along = _bin_of(edge, values)
        cells = select_where((cells | along) < 0, -1, along.add(cells, alpha=size))
    total = math.prod(shape)
    counts = _bincount(cells, total) if weight is None else _weighed(cells, _in_full_precision(weight), total)
    counts = (counts.reshape(shape) if len(shape) > 1 else counts).to(axes[0].dtype)
    if density:
        volume = counts.new_ones(())
        for edge in edges:
            volume = volume.unsqueeze(-1) * (edge[1:] - edge[:-1])
        counts = counts / counts.sum() / volume
    return Histogram(counts, edges)


@public(method=False)
def histogramdd(
    input: Tensor, bins: Any, *, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Histogram:
    """The histogram of points in the last dimension. `bins` is a count, or a count or edges for each axis."""
    require_tensor("histogramdd", input)
    require_floating("histogramdd", input.dtype)
    if input.ndim < 2 or (weight is not None and weight.shape != input.shape[:-1]):
        raise RuntimeError(
            f"histogramdd: expected points of (..., axes), a weight for each, got shape {tuple(input.shape)}"
        )
    axes = _untracked(input).unbind(-1)
    bins = bins if isinstance(bins, (list, tuple)) else [bins] * len(axes)
    limits = [None] * len(axes) if range is None else list(zip(range[::2], range[1::2]))
    if not 0 < len(axes) == len(bins) == len(limits):
        raise RuntimeError(f"histogramdd: expected bins, and two limits if any, for each of {len(axes)} axes")
    return _histogram(axes, bins, limits, weight, bool(density))


@public(out=True)
def histogram(
    input: Tensor, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Histogram:
    """`(hist, bin_edges)` of all elements. `bins` is a count or the edges; the last bin includes its end."""
    require_tensor("histogram", input)
    require_floating("histogram", input.dtype)
    if weight is not None and weight.numel() != input.numel():
        raise RuntimeError(f"histogram: expected {input.numel()} weights, got shape {tuple(weight.shape)}")
    if range is not None and len(range) != 2:
        raise RuntimeError(f"histogram: expected a range of two limits, got {range}")
    counts, (edges,) = _histogram([_untracked(input)], [bins], [range], weight, bool(density))
    return Histogram(counts, edges)
