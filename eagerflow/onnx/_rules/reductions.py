"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable

from eagerflow._core.values.dtype import bool_, int32, int64
from eagerflow._core.values.spec import Ints
from eagerflow.onnx._nodes import Graph, Value
from eagerflow.onnx._rules.table import rule


def _summable(x: Value) -> Value:
    return x if x.dtype.is_floating_point else x.to(int64)


def _comparable(x: Value) -> Value:
    return x if x.dtype.itemsize >= 4 else x.to(int32)


def _dims(x: Value, dims: Ints) -> Ints:
    return dims if x.ndim else ()


def _fold(kind: str, prepared: Callable[[Value], Value] = _summable) -> Callable[..., Value]:
    return lambda graph, x, dims, keep: prepared(x).reduce(kind, _dims(x, dims), keep)


_count = rule("count")(_fold("Sum", lambda x: x.to(bool_).to(int64)))
rule("sum", "wide_sum")(_fold("Sum"))
rule("mean")(
    lambda graph, x, dims, keep: (
        _fold("Mean")(graph, x, dims, keep) if all(x.shape) else _fold("Sum")(graph, x, dims, keep) / 0
    )
)
rule("prod")(_fold("Prod"))
rule("any")(lambda *arguments: _count(*arguments) > 0)
rule("all")(lambda *arguments: _fold("Sum", lambda x: (~x.to(bool_)).to(int64))(*arguments).equals(0))


def extremum(x: Value, dims: Ints, keep: bool, largest: bool) -> Value:
    """ONNX leaves open what NaN does here."""
    found = _comparable(x).reduce("Max" if largest else "Min", dims, keep)
    if not x.dtype.is_floating_point:
        return found
    return x.isnan().to(x.dtype).reduce("Max", dims, keep).to(bool_).where(math.nan, found)


rule("amax")(lambda graph, x, dims, keep: extremum(x, _dims(x, dims), keep, True))
rule("amin")(lambda graph, x, dims, keep: extremum(x, _dims(x, dims), keep, False))


@rule()
def _square_sum(
    graph: Graph, x: Value, dims: Ints, keep: bool, divisor: float, addend: float, root: bool
) -> Value:
    total = (x * x).reduce("Sum", _dims(x, dims), keep) / divisor + addend
    return total.op("Sqrt") if root else total


@rule()
def _variance(graph: Graph, x: Value, dims: Ints, keep: bool, divisor: float, root: bool) -> Value:
    centred = (x - x.reduce("Mean", _dims(x, dims), True)).shaped(x.shape)
    return _square_sum(graph, centred, dims, keep, divisor, 0.0, root)


@rule()
def _logsumexp(graph: Graph, x: Value, dims: Ints, keep: bool) -> Value:
    dims = _dims(x, dims)
    top = x.reduce("Max", dims, True)
    top = top.isinf().where(0, top)
    total = (x - top).op("Exp").reduce("Sum", dims, True).op("Log") + top
    return total if keep else total.squeeze(*dims)


def _place_of_extreme(x: Value, dims: Ints, keep: bool, largest: bool) -> Value:
    if (x.ndim != 1 and len(dims) == x.ndim) or not x.ndim:
        found = _place_of_extreme(x.reshape([-1]).shaped([math.prod(x.shape)]), (0,), False, largest)
        return found.unsqueeze(*range(x.ndim * keep))
    search = {"axis": dims[0], "keepdims": int(keep), "dtype": int64}
    found = _comparable(x).op("ArgMax" if largest else "ArgMin", **search)
    if not x.dtype.is_floating_point:
        return found
    nans = x.isnan().to(x.dtype)
    return nans.reduce("Max", dims, keep).to(bool_).where(nans.op("ArgMax", **search), found)


rule("argmax")(lambda graph, x, dims, keep: _place_of_extreme(x, dims, keep, True))
rule("argmin")(lambda graph, x, dims, keep: _place_of_extreme(x, dims, keep, False))


@rule()
def _extreme(graph: Graph, x: Value, dims: Ints, keep: bool, largest: bool) -> tuple[Value, Value]:
    return extremum(x, _dims(x, dims), keep, largest), _place_of_extreme(x, dims, keep, largest)


@rule()
def _cumsum(graph: Graph, x: Value, dim: int, backwards: bool) -> Value:
    return _summable(x).op("CumSum", graph.numbers(dim), reverse=int(backwards)) if x.ndim else x


@rule()
def _cumprod(graph: Graph, x: Value, dim: int) -> Value:
    """The product over each prefix, of which there is a copy for each position."""
    if not x.ndim:
        return x
    steps, inner = graph.count_to(x.shape[dim]), range(2, x.ndim - dim + 1)
    within = (steps.unsqueeze(0) <= steps.unsqueeze(1)).unsqueeze(*inner)
    return within.where(_summable(x).unsqueeze(dim), 1).reduce("Prod", [dim + 1], False)


@rule()
def _sort(graph: Graph, x: Value, dim: int, descending: bool, count: int | None) -> tuple[Value, Value]:
    if not x.ndim:
        return x, graph.numbers(0)
    if count == 0 or not x.shape[dim]:
        none = x.cut([dim], [0], [0], [1])
        return none, none
    keys = x.isnan().where(math.inf, x) if x.dtype.is_floating_point else _comparable(x)
    length = graph.numbers([x.shape[dim] if count is None else count])
    _, order = graph.several("TopK", [keys, length], [keys.dtype, int64], axis=dim, largest=int(descending))
    return x.op("GatherElements", order, axis=dim), order


rule("argsort")(lambda *arguments: _sort(*arguments)[1])


@rule()
def _searchsorted(graph: Graph, sequence: Value, x: Value, right: bool) -> Value:
    edges, sought = sequence if sequence.ndim == 1 else sequence.unsqueeze(-2), x.unsqueeze(-1)
    before = (
        (_comparable(edges) <= _comparable(sought)) if right else (_comparable(edges) < _comparable(sought))
    )
    return (before | _comparable(sought).isnan()).to(int64).reduce("Sum", [-1], False)


@rule()
def _is_among(graph: Graph, sequence: Value, x: Value, invert: bool) -> Value:
    equal = _comparable(x).unsqueeze(-1).equals(_comparable(sequence))
    found = equal.to(int64).reduce("Sum", [-1], False) > 0
    return ~found if invert else found
