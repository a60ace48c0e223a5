"""Reductions and ranking."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array
from eagerflow._core.spec import Ints


def _accumulator(out: Array) -> Any:
    return np.float64 if out.dtype.kind == "f" else out.dtype


@kernel
def _sum(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.sum(dims, _accumulator(out), keepdims=keepdim)


@kernel
def _mean(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.sum(dims, np.float64, keepdims=keepdim) / (input.size // out.size)


@kernel
def _prod(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.prod(dims, _accumulator(out), keepdims=keepdim)


@kernel
def _amax(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    np.maximum.reduce(input, dims, out=out, keepdims=keepdim)


@kernel
def _amin(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    np.minimum.reduce(input, dims, out=out, keepdims=keepdim)


@kernel
def _any(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.any(dims, keepdims=keepdim)


@kernel
def _all(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.all(dims, keepdims=keepdim)


@kernel
def _cumsum(input: Array, dim: int, backwards: bool, out: Array) -> None:
    input, out = np.atleast_1d(input, out)
    if backwards:
        input, out = np.flip(input, dim), np.flip(out, dim)
    out[...] = np.cumsum(input, dim, _accumulator(out))


@kernel
def _argmax(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.argmax(dims[0], keepdims=keepdim) if len(dims) == 1 else input.argmax()


@kernel
def _argmin(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.argmin(dims[0], keepdims=keepdim) if len(dims) == 1 else input.argmin()


def _order(rows: Array, descending: bool) -> Array:
    if not descending:
        return rows.argsort(kind="stable")
    # Reversing before and after keeps equal elements in their order, and negates nothing.
    return rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1]


@kernel
def _argsort(input: Array, dim: int, descending: bool, count: int | None, out: Array) -> None:
    rows, out = (each.swapaxes(dim, -1) for each in np.atleast_1d(input, out))
    size, count = rows.shape[-1], out.shape[-1]
    if 2 * count > size:
        out[...] = _order(rows, descending)[..., :count]
        return
    start = size - count if descending else 0
    chosen = np.sort(rows.argpartition(start if descending else count - 1)[..., start : start + count])
    out[...] = np.take_along_axis(chosen, _order(np.take_along_axis(rows, chosen, -1), descending), -1)
