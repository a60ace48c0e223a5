"""Views, as the values that they show. The translator carries writes back through them."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.spec import Ints, Spec
from eagerflow.onnx._nodes import END, Graph, Untranslatable, Value
from eagerflow.onnx._rules.table import rule

REGROUPING = {"view", "reshape", "flatten", "squeeze", "unsqueeze"}


def dimension_order(name: str, ndim: int, *arguments: Any) -> list[int] | None:
    """Of a view that only reorders dimensions."""
    if name == "permute":
        return [dim % ndim for dim in arguments[0]]
    if name != "transpose":
        return None
    first, second = (dim % (ndim or 1) for dim in arguments)
    return [{first: second, second: first}.get(dim, dim) for dim in range(ndim)]


@rule("view", "reshape", "flatten")
def _view(graph: Graph, x: Value, shape: Ints) -> Value:
    return x.reshape(shape)


@rule()
def _permute(graph: Graph, x: Value, dims: Ints) -> Value:
    return x.permute(dimension_order("permute", x.ndim, dims) or ())


@rule()
def _transpose(graph: Graph, x: Value, *dims: int) -> Value:
    return x.permute(dimension_order("transpose", x.ndim, *dims) or ())


@rule()
def _squeeze(graph: Graph, x: Value, dims: Ints | None) -> Value:
    chosen = range(x.ndim) if dims is None or not x.ndim else sorted(dim % x.ndim for dim in dims)
    return x.squeeze(*(dim for dim in chosen if x.shape[dim] == 1))


@rule()
def _unsqueeze(graph: Graph, x: Value, dim: int) -> Value:
    return x.unsqueeze(int(dim) % (x.ndim + 1))


@rule()
def _expand(graph: Graph, x: Value, sizes: Ints) -> Value:
    own = (1,) * (len(sizes) - x.ndim) + x.shape
    return x.expand([old if size == -1 else size for old, size in zip(own, sizes)])


@rule()
def _select(graph: Graph, x: Value, dim: int, index: int) -> Value:
    return x.take(index, dim)


@rule()
def _slice(graph: Graph, x: Value, key: tuple[Any, ...]) -> Value:
    """Bounds stay as they were written, since ONNX clamps them as Python does."""
    spare = x.ndim - sum(part is not None and part is not Ellipsis for part in key)
    parts: list[Any] = []
    for part in key:
        parts += [slice(None)] * spare if part is Ellipsis else [part]
        spare = 0 if part is Ellipsis else spare
    indexing = list(enumerate(part for part in parts if part is not None))
    cuts = [
        (dim, _bound(part.start, 0), _bound(part.stop, END), _bound(part.step, 1))
        for dim, part in indexing
        if isinstance(part, slice) and part != slice(None)
    ]
    x = x.cut(*zip(*cuts)) if cuts else x
    for dim, part in reversed(indexing):
        x = x if isinstance(part, slice) else x.take(part, dim)
    kept = [part for part in parts if part is None or isinstance(part, slice)]
    return x.unsqueeze(*(dim for dim, part in enumerate(kept) if part is None))


def _bound(given: int | None, default: int) -> int:
    return default if given is None else max(-END, min(given, END))


@rule()
def diagonal(graph: Graph, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    pair = dim1 % x.ndim, dim2 % x.ndim
    others = [dim for dim in range(x.ndim) if dim not in pair]
    rows, columns = (x.shape[dim] for dim in pair)
    flat = x.permute([*others, *pair]).reshape([*(x.shape[dim] for dim in others), rows * columns])
    first = graph.numbers(offset)
    row, column = (-first).op("Max", 0), first.op("Max", 0)
    steps = graph.add("Range", 0, (rows - row).op("Min", columns - column), 1)
    return flat.take((steps + row) * columns + steps + column, len(others))


@rule()
def _unfold(graph: Graph, x: Value, dimension: int, size: int, step: int) -> Value:
    if not x.ndim:
        return x.unsqueeze(0).cut([0], [0], [size], [1])
    dim = dimension % x.ndim
    starts = graph.add("Range", 0, graph.numbers(x.shape[dim]) - size + 1, step)
    windows = x.take(starts.unsqueeze(1) + graph.count_to(size), dim)
    return windows.permute([*range(dim + 1), *range(dim + 2, x.ndim + 1), dim + 1])


def strided(graph: Graph, x: Value, frame: Spec, window: Spec, offset: int) -> Value:
    """`as_strided` of a tensor whose elements lie as `frame` says."""
    if window is frame and not offset:
        return x
    if not frame.dense:
        raise Untranslatable("reads a tensor with gaps; call contiguous() first")
    places = graph.numbers(offset)
    for size, stride in zip(window.shape, window.strides):
        places = places.unsqueeze(-1) + graph.count_to(size) * stride
    return x.permute(range(x.ndim) if frame.contiguous else frame.order).reshape([-1]).take(places, 0)
