"""Ops that make tensors, or move their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from eagerflow._core.values.dtype import float32, float64, from_numpy_dtype, int32, int64, promote_types
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape
from eagerflow._geometry.indexing import Indexing
from eagerflow._geometry.runs import FILL, Maps
from eagerflow.onnx._nodes import END, Graph, Value
from eagerflow.onnx._rules.table import rule
from eagerflow.onnx._rules.views import diagonal

_FOLDS = {"sum": ("add", 16), "prod": ("mul", 16), "amax": ("max", 18), "amin": ("min", 18)}


@rule("copy", "fill")
def copied(graph: Graph, x: Any, layout: Spec) -> Value:
    if not isinstance(x, Value):
        return graph.numbers(x, layout.dtype).expand(layout.shape)
    return x.to(layout.dtype) if x.shape == layout.shape else x.to(layout.dtype).expand(layout.shape)


@rule()
def _empty(graph: Graph, layout: Spec) -> Value:
    return copied(graph, 0, layout)


@rule("from_array", "from_numpy")
def _from_array(graph: Graph, array: Any, dtype: Any = None, ours: bool = False) -> Value:
    return graph.numbers(array, dtype or from_numpy_dtype(array.dtype))


@rule()
def _progression(graph: Graph, start: Any, step: Any, end: Any, rising: int, layout: Spec) -> Value:
    steps = graph.count_to(layout.numel).to(float64 if isinstance(step, float) else int64)
    return (steps if (start, step) == (0, 1) else steps * step + start).reshape(layout.shape)


def _random(graph: Graph, kind: str, shape: Ints) -> Value:
    return graph.numbers(0, float32).expand(shape).op(f"Random{kind}Like")


@rule()
def _random_uniform(graph: Graph, seed: int, offset: int, low: Any, high: Any, layout: Spec) -> Value:
    return _random(graph, "Uniform", layout.shape) * (high - low) + low


@rule()
def _random_normal(graph: Graph, seed: int, offset: int, mean: Any, std: Any, layout: Spec) -> Value:
    return _random(graph, "Normal", layout.shape) * std + mean


@rule()
def _random_bernoulli(graph: Graph, seed: int, offset: int, p: Any, layout: Spec) -> Value:
    return _random(graph, "Uniform", layout.shape) < (p.to(float32) if isinstance(p, Value) else p)


@rule("dropout")
def dropped(graph: Graph, x: Value, mask: Value, scale: float) -> Value:
    """The runtime draws a mask of its own."""
    kept = x.op("RandomUniformLike") < (1 / scale if scale else 0)
    return x * kept.to(x.dtype) * scale


def _alike(values: Sequence[Value]) -> list[Value]:
    dtype = reduce(promote_types, (each.dtype for each in values))
    return [each.to(dtype) for each in values]


@rule()
def _cat(graph: Graph, dim: int, *values: Value) -> Value:
    rank = max(each.ndim for each in values)
    return graph.join([each for each in _alike(values) if each.ndim == rank], dim % rank)


@rule()
def _stack(graph: Graph, dim: int, *values: Value) -> Value:
    dim %= values[0].ndim + 1
    return graph.join([each.unsqueeze(dim) for each in _alike(values)], dim)


@rule()
def _flip(graph: Graph, x: Value, dims: Ints) -> Value:
    dims = dims if x.ndim else ()
    return x.cut(dims, [-1] * len(dims), [-END] * len(dims), [-1] * len(dims))


@rule()
def _on_diagonal(graph: Graph, x: Value, whole: Spec, window: Spec, start: int, where: Ints) -> Value:
    places = diagonal(graph, positions(graph, whole.shape), *where).shaped(window.shape)
    return put(copied(graph, 0, whole), places, x)


@rule()
def _remap(graph: Graph, x: Value, fill: Value | None, maps: Maps) -> Value:
    before, after = [0] * x.ndim, [0] * x.ndim
    moved = x
    for dim, runs in enumerate(maps):
        shown = [run for run in runs if run.start != FILL]
        if len(shown) > 1 or (shown and shown[0].step != 1):
            pieces = [graph.count_to(run.length) * run.step + run.start for run in runs]
            moved = moved.take(graph.join(pieces, 0), dim)
            continue
        if shown:
            before[dim] = (runs[0].length if runs[0].start == FILL else 0) - shown[0].start
        else:
            before[dim] = -x.shape[dim]
        after[dim] = sum(run.length for run in runs) - before[dim] - x.shape[dim]
    if moved is not x and not any(before + after):
        return moved
    dtype = x.dtype if x.dtype.itemsize >= 4 else float32
    return moved.to(dtype).op("Pad", graph.numbers(before + after), fill and fill.to(dtype))


@rule()
def _embedding(graph: Graph, index: Value, weight: Value, padding: int | None, by_frequency: bool) -> Value:
    return weight.take(index, 0)


def positions(graph: Graph, shape: Ints) -> Value:
    """Each element's place in row-major order."""
    return graph.count_to(math.prod(shape)).reshape(shape)


def put(x: Value, places: Value, values: Value, fold: str = "put") -> Value:
    """`x`, with `values` folded in at some of its `positions`."""
    reduction, since = _FOLDS.get(fold, (None, 0))
    x.graph.require(since)
    dtype = x.dtype
    if reduction and dtype.itemsize < 4:
        dtype = float32 if dtype.is_floating_point else int32
    values = values.to(dtype).op("Expand", places.op("Shape"))
    flat = [each.reshape([-1]) for each in (x.to(dtype), places, values)]
    attributes: dict[str, Any] = {"reduction": reduction} if reduction else {}
    return x.graph.add("ScatterElements", *flat, **attributes).to(x.dtype).reshape(x.shape)


@rule()
def _index(graph: Graph, x: Value, start: int, *indices: Value) -> Value:
    if len(indices) == 1:
        return x.take(indices[0].to(int64), start)
    shape, end = broadcast_shape("index", *(each.shape for each in indices)), start + len(indices)
    places = graph.join([each.to(int64).expand(shape).unsqueeze(-1) for each in indices], -1)
    taken = x.permute([*range(start, end), *range(start), *range(end, x.ndim)]).op("GatherND", places)
    middle = len(shape)
    rest = range(middle + start, middle + x.ndim - len(indices))
    return taken.permute([*range(middle, middle + start), *range(middle), *rest])


@rule("index_put", "index_put_")
def _index_put(graph: Graph, x: Value, values: Value, start: int, accumulate: bool, *indices: Value) -> Value:
    places = _index(graph, positions(graph, x.shape), start, *indices)
    return put(x, places, values, "sum" if accumulate else "put")


@rule()
def _gather(graph: Graph, x: Value, dim: int, index: Value, reading: Indexing) -> Value:
    return x.take(index, dim) if reading.slices else x.op("GatherElements", index, axis=dim)


@rule("scatter", "scatter_", "scatter_reduce")
def _scatter(
    graph: Graph, x: Value, dim: int, index: Value, values: Value, fold: str, reading: Indexing
) -> Value:
    return put(x, _gather(graph, positions(graph, x.shape), dim, index, reading), values, fold)


@rule()
def _masked_scatter(graph: Graph, x: Value, mask: Value, source: Value) -> Value:
    chosen = mask.expand(x.shape).reshape([-1])
    turns = chosen.to(int64).op("CumSum", 0) * chosen.to(int64)
    padded = graph.join([graph.numbers([0], x.dtype), source.reshape([-1])], 0)
    return mask.where(padded.take(turns, 0).reshape(x.shape), x)


@rule()
def _unpool(graph: Graph, x: Value, indices: Value, size: Ints, adds: bool, name: str) -> Value:
    leading = x.shape[: x.ndim - len(size)]
    planes = positions(graph, (*leading, *(1,) * len(size))) * math.prod(size)
    zeros = graph.numbers(0, x.dtype).expand((*leading, *size))
    return put(zeros, planes + indices, x, "sum" if adds else "put")
