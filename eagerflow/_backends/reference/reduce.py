"""Reductions and ranking."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._backends.sums import accumulator
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Ints


@kernel
def _sum(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.sum(dims, accumulator(out.dtype), keepdims=keepdim)


@kernel
def _mean(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.sum(dims, accumulator(out.dtype), keepdims=keepdim) / (input.size // out.size)


@kernel
def _square_sum(
    input: Array, dims: Ints, keepdim: bool, divisor: float, addend: float, root: bool, out: Array
) -> None:
    unit: Any = 1.0
    total = np.square(input.astype(np.float64, copy=False)).sum(dims, keepdims=True)
    if input.dtype == np.float64 and input.size and (~((total > 1e-280) & (total < np.inf))).any():
        # A power of two, in units of which no square overflows or vanishes.
        peak = np.maximum(np.abs(input).max(dims, keepdims=True), abs(addend) ** 0.5)
        unit = np.ldexp(0.5, np.frexp(peak)[1])
        total = np.square(input / unit).sum(dims, keepdims=True)
    total = total / divisor + addend / unit / unit
    out[...] = (np.sqrt(total) * unit if root else total * unit * unit).reshape(out.shape)


@kernel
def _prod(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.prod(dims, accumulator(out.dtype), keepdims=keepdim)


@kernel
def _amax(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    input.max(dims, out=out, keepdims=keepdim)


@kernel
def _amin(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    input.min(dims, out=out, keepdims=keepdim)


@kernel
def _any(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.any(dims, keepdims=keepdim)


@kernel
def _all(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = input.all(dims, keepdims=keepdim)


@kernel
def _count(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = (input != 0).sum(dims, keepdims=keepdim)


@kernel
def _cumsum(input: Array, dim: int, backwards: bool, out: Array) -> None:
    input, out = np.atleast_1d(input, out)
    if backwards:
        input, out = np.flip(input, dim), np.flip(out, dim)
    out[...] = np.cumsum(input, dim, accumulator(out.dtype))


@kernel
def _cumprod(input: Array, dim: int, out: Array) -> None:
    input, out = np.atleast_1d(input, out)
    out[...] = np.cumprod(input, dim, accumulator(out.dtype))


def _scan(fold: np.ufunc, rows: Array) -> Array:
    """`fold.accumulate` along the last dimension. CuPy has none, so there the reach doubles each round."""
    if type(rows) is np.ndarray:
        return fold.accumulate(rows, -1)
    rows, reach = rows.copy(), 1
    while reach < rows.shape[-1]:
        rows[..., reach:] = fold(rows[..., :-reach], rows[..., reach:])
        reach *= 2
    return rows


@kernel
def _logcumsumexp(input: Array, dim: int, out: Array) -> None:
    rows, out = (each.swapaxes(dim, -1) for each in np.atleast_1d(input, out))
    out[...] = _scan(np.logaddexp, rows.astype(np.float64))


@kernel
def _running_best(input: Array, dim: int, largest: bool, values: Array, indices: Array) -> None:
    rows, values, indices = (each.swapaxes(dim, -1) for each in np.atleast_1d(input, values, indices))
    best = _scan(np.maximum if largest else np.minimum, rows)
    indices[...] = _scan(np.maximum, ((rows == best) | np.isnan(rows)) * np.arange(rows.shape[-1], like=rows))
    values[...] = np.take_along_axis(rows, indices, -1)


@kernel
def _searchsorted(sequence: Array, input: Array, right: bool, out: Array) -> None:
    for row in np.ndindex(sequence.shape[:-1]):
        out[row] = sequence[row].searchsorted(input[row], "right" if right else "left")


def _unexpanded(input: Array) -> Array:
    """One of each run of repeated elements. NumPy would copy them all before it searches."""
    return input[tuple(slice(None if step else 1) for step in input.strides)] if 0 in input.strides else input


@kernel
def _argmax(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = _unexpanded(input).argmax(dims[0], keepdims=keepdim) if len(dims) == 1 else input.argmax()


@kernel
def _extreme(input: Array, dims: Ints, keepdim: bool, largest: bool, values: Array, indices: Array) -> None:
    rows, dim = _unexpanded(np.atleast_1d(input)), dims[0] if dims else 0
    places = (rows.argmax if largest else rows.argmin)(dim, keepdims=True)
    chosen = np.take_along_axis(rows, places, dim)
    values[...], indices[...] = (each if keepdim and dims else each.squeeze(dim) for each in (chosen, places))


@kernel
def _argmin(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = _unexpanded(input).argmin(dims[0], keepdims=keepdim) if len(dims) == 1 else input.argmin()


def _order(rows: Array, descending: bool) -> Array:
    if not descending:
        return rows.argsort(kind="stable")
    # Reversing before and after keeps equal elements in their order, and negates nothing.
    return rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1]


@kernel
def _argsort(input: Array, dim: int, descending: bool, count: int | None, out: Array) -> None:
    rows, out = (each.swapaxes(dim, -1) for each in np.atleast_1d(input, out))
    size, count = rows.shape[-1], out.shape[-1]
    if 2 * count > size or type(rows) is not np.ndarray:  # CuPy's partition waits for the device
        out[...] = _order(rows, descending)[..., :count]
        return
    start = size - count if descending else 0
    chosen = np.sort(rows.argpartition(start if descending else count - 1)[..., start : start + count])
    out[...] = np.take_along_axis(chosen, _order(np.take_along_axis(rows, chosen, -1), descending), -1)
