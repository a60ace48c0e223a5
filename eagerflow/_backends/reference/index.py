"""Indexing by tensors, and the copies that join or rearrange."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._backends.bounds import check_indices
from eagerflow._backends.reference.backend import kernel, reference
from eagerflow._backends.reference.casts import assign
from eagerflow._backends.sums import accumulator
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Ints
from eagerflow._geometry.indexing import Indexing


def _key(start: int, indices: Sequence[Array]) -> tuple[Any, ...]:
    return (*(slice(None),) * start, *indices)


reference.planner("check_bounds")(lambda *specs: check_indices)


@kernel
def index(input: Array, start: int, *rest: Array) -> None:
    *indices, out = rest
    # take() would first copy a strided input whole, and in its checking mode buffer the output.
    if len(indices) == 1 and type(input) is np.ndarray and input.flags.c_contiguous and input.size:
        np.take(input, indices[0], start, out, "wrap")
    else:
        out[...] = input[_key(start, indices)]


def add_at(target: Array, values: Array, start: int, indices: Sequence[Array]) -> None:
    """`np.add.at`, but the values of one place are added in double precision and rounded once."""
    end, wide = start + len(indices), accumulator(target.dtype)
    sizes, after = target.shape[start:end], target.shape[end:]
    places = np.ravel_multi_index(tuple(indices), sizes, "wrap")
    shape = np.shape(places)
    values = np.broadcast_to(values, (*target.shape[:start], *shape, *after))
    values, places = values.reshape(*target.shape[:start], -1, *after), np.ravel(places)
    if wide == target.dtype and len(indices) == target.ndim and target.flags.c_contiguous:
        np.add.at(target.reshape(-1), places, values)  # quick only on a vector
    else:
        order = np.argsort(places, kind="stable")
        firsts = np.flatnonzero(np.diff(places[order], prepend=-1))
        if len(firsts) < len(places):
            values = np.add.reduceat(values.take(order, start), firsts, start, wide)
            places = places[order[firsts]]
        key = _key(start, np.unravel_index(places, sizes))
        target[key] = target[key] + values


def _put(target: Array, values: Array, start: int, accumulate: bool, *indices: Array) -> None:
    if not target.size or not all(each.size for each in indices):
        return
    # Row-major indices make NumPy write in that order, so the last of repeated indices wins.
    values, *ordered = (
        each.copy() if np.may_share_memory(each, target) else each
        for each in (values, *(np.atleast_1d(each).astype(each.dtype, "C", copy=False) for each in indices))
    )
    if accumulate:
        add_at(target, values, start, ordered)
    else:
        target[_key(start, ordered)] = values


reference.planner("index_put_")(lambda *specs: _put)


@kernel
def index_put(input: Array, *rest: Any) -> None:
    *arguments, out = rest
    out[...] = input
    _put(out, *arguments)


@kernel
def nonzero(input: Array, count: int, fill: int, out: Array) -> None:
    for column, positions in enumerate(np.nonzero(input)):
        out[: len(positions), column], out[len(positions) :, column] = positions[:count], fill


@kernel
def cat(dim: int, *rest: Array) -> None:
    np.concatenate([each for each in rest[:-1] if each.size], dim, out=rest[-1], casting="unsafe")


@kernel
def stack(dim: int, *rest: Array) -> None:
    rows = np.moveaxis(rest[-1], dim, 0) if dim else rest[-1]
    for position, each in enumerate(rest[:-1]):
        rows[position] = each


@kernel
def flip(input: Array, dims: Ints, out: Array) -> None:
    out[...] = np.flip(input, dims)


def _scatter(target: Array, dim: int, index: Array, values: Array, fold: str, rule: Indexing) -> None:
    if not index.size:
        return
    size, start, indices = target.shape[dim], dim, [index]
    if not rule.checked:
        check_indices(index, rule.name, dim, size, rule.lowest(size), rule.error)
    if not rule.slices:
        own = [
            np.arange(each, like=index).reshape(-1, *[1] * (index.ndim - at - 1))
            for at, each in enumerate(index.shape)
        ]
        start, indices = 0, [*own[:dim], index, *own[dim + 1 :]]
    if fold in ("put", "sum"):
        _put(target, values, start, fold == "sum", *indices)
        return
    folded = target.astype(np.float64 if target.dtype.kind not in "biu" else target.dtype)
    function: np.ufunc = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}[fold]
    function.at(folded, _key(start, indices), values.astype(folded.dtype, copy=False))
    target[...] = folded


reference.planner("scatter_")(lambda *specs: _scatter)


@kernel
def scatter(input: Array, *rest: Any) -> None:
    *arguments, out = rest
    out[...] = input
    _scatter(out, *arguments)


@kernel
def progression(start: Any, step: Any, end: Any, rising: int, layout: Any, out: Array) -> None:
    values, places = out.reshape(-1), np.arange(out.size, like=out)
    assign(values[:rising], places[:rising] * step + start)
    assign(values[rising:], end - step * places[: out.size - rising][::-1])


@kernel
def recomputed(value: Array, *rest: Any) -> None:
    rest[-1][...] = value
