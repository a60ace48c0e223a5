"""Finding, counting and binning values."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.exchange import copy_of_array, peek_to_compute
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import HostMemory
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor, wrap_dim
from eagerflow._ops.create.filled import full, linspace
from eagerflow._ops.pointwise.arithmetic import result_type

_KEYS_AT_ONCE = 256


def _in_one_dtype(first: Any, second: Any) -> list[Tensor]:
    dtype = result_type(first, second)
    where = first.device if isinstance(first, Tensor) else getattr(second, "device", None)
    return [
        widened(
            each.detach().to(dtype) if isinstance(each, Tensor) else full((), each, dtype=dtype, device=where)
        )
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


@public(method=False, out=True)
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`. `assume_unique` promises no repeats in either."""
    given = _in_one_dtype(elements, test_elements)
    if given[0].is_meta:
        return given[0].new_empty(given[0].shape, dtype=dtypes.bool_)
    values, candidates = (peek_to_compute("isin", each) for each in given)
    return copy_of_array(
        np.isin(values, candidates, bool(assume_unique), bool(invert)), None, given[0].device
    )


def _lexical_order(rows: Any) -> Any:
    """NumPy spends kilobytes on each key, so it gets a few at a time, the last ones first."""
    *earlier, last = range(0, rows.shape[1], _KEYS_AT_ONCE)
    order = np.lexsort(rows[:, last:].T[::-1])
    for start in reversed(earlier):
        order = order[np.lexsort(rows[order, start : start + _KEYS_AT_ONCE].T[::-1])]
    return order


def _unique(name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool) -> Any:
    require_tensor(name, input)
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


@public(axis=True)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always sorted; on request where each went, and counts."""
    return _unique("unique", input, dim, return_inverse, return_counts)


@public(axis=True)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but only runs of equal neighbours are merged."""
    return _unique("unique_consecutive", input, dim, return_inverse, return_counts)


@public()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, ... occurs, or the sum of its `weights`."""
    require_tensor("bincount", input)
    if input.ndim != 1 or (input.numel() and (input.dtype._category != dtypes.INTEGER or input.min() < 0)):
        raise RuntimeError(
            f"bincount: expected a vector of integers, none negative, got {input.dtype} "
            f"of shape {tuple(input.shape)}"
        )
    if operator.index(minlength) < 0:
        raise RuntimeError(f"bincount: minlength must not be negative, got {minlength}")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: expected {len(input)} weights, got shape {tuple(weights.shape)}")
    input = input.long()
    counts = input.new_zeros(max(int(input.max()) + 1 if input.numel() else 0, minlength))
    if weights is None or not input.numel():
        return counts.copy_(
            copy_of_array(np.bincount(peek_to_compute("bincount", input), minlength=len(counts)))
        )
    weights = weights if weights.dtype is dtypes.float32 else weights.double()
    return counts.to(weights.dtype).index_add(0, input, weights)


def _range(name: str, values: Tensor, limits: Any, margin: float) -> tuple[float, float]:
    """The given limits or those of the values, moved apart by `margin` if they coincide."""
    if limits is None:
        limits = (
            (values.min().item(), values.max().item()) if values.numel() else (0.5 - margin, margin + 0.5)
        )
    low, high = map(float, limits)
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"{name}: expected a finite range, the lower limit first, got [{low}, {high}]")
    return (low - margin, high + margin) if low == high else (low, high)


def _positive_count(name: str, bins: Any) -> int:
    if operator.index(bins) < 1:
        raise RuntimeError(f"{name}: bins must be positive, got {bins}")
    return operator.index(bins)


@public(out=True)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in `bins` equal parts of `[min, max]`, by default of the input's own range."""
    require_tensor("histc", input)
    require_floating("histc", input.dtype)
    bins, values = _positive_count("histc", bins), widened(input.detach()).reshape(-1)
    if input.is_meta:
        return input.new_empty(bins)
    low, high = _range("histc", values, None if min == max and values.numel() else (min, max), 1)
    values = values[(values >= low) & (values <= high)]
    first, last = values.new_full((), low), values.new_full((), high)
    indices = ((values - first) * bins / (last - first)).long().clamp(0, bins - 1)
    return bincount(indices, minlength=bins).to(input.dtype)


class Histogram(NamedTuple):
    """What fell into each bin, and the limits of the bins."""

    hist: Tensor
    bin_edges: Any


def _edges(name: str, values: Tensor, bins: Any, limits: Any) -> Tensor:
    if not isinstance(bins, Tensor):
        return linspace(
            *_range(name, values, limits, 0.5),
            _positive_count(name, bins) + 1,
            dtype=values.dtype,
            device=values.device,
        )
    if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype or limits is not None:
        raise RuntimeError(
            f"{name}: expected at least two edges of {values.dtype} and no range, got {bins.dtype} "
            f"of shape {tuple(bins.shape)}"
        )
    return bins.detach().clone()


@public(method=False)
@rounds_once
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
    axes = input.detach().flatten(0, -2).unbind(1)
    bins = bins if isinstance(bins, (list, tuple)) else [bins] * len(axes)
    limits = [None] * len(axes) if range is None else list(zip(range[::2], range[1::2]))
    if not 0 < len(axes) == len(bins) == len(limits):
        raise RuntimeError(f"histogramdd: expected bins, and two limits if any, for each of {len(axes)} axes")
    edges = tuple(_edges("histogram", *each) for each in zip(axes, bins, limits))
    cell: Any = 0
    inside: Any = True
    volume = input.new_ones(())
    for values, edge in zip(axes, edges):
        cell = cell * (len(edge) - 1) + searchsorted(edge[1:-1], values, right=True)
        inside = (values >= edge[0]) & (values <= edge[-1]) & inside
        volume = volume.unsqueeze(-1) * (edge[1:] - edge[:-1])
    weights = None if weight is None else weight.reshape(-1)[inside]
    counts = bincount(cell[inside], weights, volume.numel()).reshape(volume.shape).to(input.dtype)
    return Histogram(counts / counts.sum() / volume if density else counts, edges)


@public(out=True)
def histogram(
    input: Tensor, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Histogram:
    """`(hist, bin_edges)` of all elements. `bins` is a count or the edges; the last bin includes its end."""
    require_tensor("histogram", input)
    weight = None if weight is None else weight.reshape(-1)
    counts, (edges,) = histogramdd(input.reshape(-1, 1), [bins], range=range, weight=weight, density=density)
    return Histogram(counts, edges)
