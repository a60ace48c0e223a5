"""Linear algebra on NumPy's LAPACK, which works in float64. What NumPy lacks is recursion on halves."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


def _first_failure(failed: Array) -> Any:
    """LAPACK's `info`: the first true position along the last dimension, counted from 1, or 0."""
    return np.where(failed.any(-1), failed.argmax(-1) + 1, 0) if failed.shape[-1] else 0


def _diagonals(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def _substitute(lower: Array, values: Array, unit: bool) -> None:
    """Overwrite `values` with the solution of a lower triangular system."""
    half = lower.shape[-1] // 2
    if half:
        _substitute(lower[..., :half, :half], values[..., :half, :], unit)
        values[..., half:, :] -= lower[..., half:, :half] @ values[..., :half, :]
        _substitute(lower[..., half:, half:], values[..., half:, :], unit)
    elif not unit:
        values /= lower


@kernel
def solve_triangular(matrix: Array, values: Array, upper: bool, unit: bool, out: Array) -> None:
    if upper:  # reversed, it is a lower one; BLAS takes no negative strides
        reversed_values = np.broadcast_to(values, out.shape)[..., ::-1, :].copy()
        _substitute(matrix[..., ::-1, ::-1].copy(), reversed_values, unit)
        out[...] = reversed_values[..., ::-1, :]
    else:
        out[...] = values
        _substitute(matrix, out, unit)


@kernel
def cholesky_solve(lower: Array, values: Array, out: Array) -> None:
    solve_triangular(lower, values, False, False, out)
    solve_triangular(lower.mT, out, True, False, out)


def _eliminate(matrices: Array, pivots: Array, start: int, end: int) -> None:
    """LU of the columns from `start` to `end` of a 3-d batch, in place. Swaps move whole rows."""
    if end - start == 1:
        batch, rows = (
            np.arange(len(matrices), like=matrices),
            np.abs(matrices[:, start:, start]).argmax(1) + start,
        )
        matrices[batch, rows], matrices[:, start] = matrices[:, start].copy(), matrices[batch, rows]
        pivots[:, start], pivot = rows + 1, matrices[:, start, start, None]
        matrices[:, end:, start] /= np.where(pivot == 0, 1, pivot)
        return
    middle = (start + end) // 2
    _eliminate(matrices, pivots, start, middle)
    left, right = matrices[..., start:middle], matrices[..., middle:end]
    _substitute(left[:, start:middle], right[:, start:middle], True)
    right[:, middle:] -= left[:, middle:] @ right[:, start:middle]
    _eliminate(matrices, pivots, middle, end)


def _lu(input: Array) -> tuple[Array, Array, Any]:
    count = min(input.shape[-2:])
    packed, pivots = (
        input.astype(np.float64, order="C"),
        np.empty((*input.shape[:-2], count), np.int32, like=input),
    )
    if input.size:
        _eliminate(packed.reshape(-1, *input.shape[-2:]), pivots.reshape(-1, count), 0, count)
        if count < input.shape[-1]:
            _substitute(packed[..., :count], packed[..., count:], True)
    return packed, pivots, _first_failure(_diagonals(packed) == 0)


@kernel
def lu(input: Array, packed: Array, pivots: Array, info: Array) -> None:
    packed[...], pivots[...], info[...] = _lu(input)


@kernel
def pivot_order(pivots: Array, rows: int, out: Array) -> None:
    out[...] = np.arange(rows, like=out)
    for row in range(pivots.shape[-1]):
        other, kept = pivots[..., row, None] - 1, out[..., row, None].copy()
        out[..., row, None] = np.take_along_axis(out, other, -1)
        np.put_along_axis(out, other, kept, -1)


@kernel
def solve(matrix: Array, values: Array, out: Array, info: Array) -> None:
    if matrix.size == matrix.shape[-1] ** 2 and out.size > math.prod(out.shape[-2:]):
        columns = np.moveaxis(values.reshape(out.shape), -2, 0)  # side by side, for one factorization
        solved = np.empty((len(columns), columns[0].size), out.dtype, like=out)
        solve(matrix.reshape(matrix.shape[-2:]), columns.reshape(solved.shape), solved, info)
        out[...] = np.moveaxis(solved.reshape(columns.shape), 0, -2)
        return
    try:
        out[...], info[...] = np.linalg.solve(matrix, values), 0
    except np.linalg.LinAlgError:  # NumPy does not say which matrix is singular
        singular = np.linalg.slogdet(matrix).sign == 0
        info[...] = np.where(singular, np.abs(_diagonals(_lu(matrix)[0])).argmin(-1) + 1, 0)
        singular = singular[..., None, None]
        solved = np.linalg.solve(np.where(singular, np.eye(matrix.shape[-1], like=matrix), matrix), values)
        out[...] = np.where(singular, np.nan, solved)


@kernel
def slogdet(input: Array, sign: Array, logarithm: Array, determinant: Array) -> None:
    signs, logarithms = np.linalg.slogdet(input.astype(np.float64, copy=False))
    sign[...], logarithm[...], determinant[...] = signs, logarithms, signs * np.exp(logarithms)


@kernel
def cholesky(input: Array, out: Array, info: Array) -> None:
    try:
        out[...] = np.linalg.cholesky(input)
    except np.linalg.LinAlgError:  # nor where it failed
        lower = np.tril(input).astype(np.float64)
        for at in range(input.shape[-1]):
            column = lower[..., at:, at, None]
            column -= lower[..., at:, :at] @ lower[..., at, :at, None]
            column /= np.sqrt(column[..., :1, :])
        out[...] = lower
    info[...] = _first_failure(~(_diagonals(out) > 0))


@kernel
def qr(input: Array, complete: bool, q: Array, r: Array) -> None:
    q[...], r[...] = np.linalg.qr(input, "complete" if complete else "reduced")


@kernel
def geqrf(input: Array, reflectors: Array, scales: Array) -> None:
    reflectors.mT[...], scales[...] = np.linalg.qr(input, "raw")


@kernel
def eigh(input: Array, with_vectors: bool, values: Array, vectors: Array | None) -> None:
    if vectors is None:
        values[...] = np.linalg.eigvalsh(input)
    else:
        values[...], vectors[...] = np.linalg.eigh(input)


@kernel
def eig(input: Array, with_vectors: bool, values: Array, vectors: Array | None) -> None:
    if vectors is None:
        values[...] = np.linalg.eigvals(input)
    else:
        values[...], vectors[...] = np.linalg.eig(input)


@kernel
def svd(input: Array, mode: str, values: Array, left: Array | None, right: Array | None) -> None:
    if left is None or right is None:
        values[...] = np.linalg.svd(input, compute_uv=False)
    else:
        left[...], values[...], right[...] = np.linalg.svd(input, mode == "full")


@kernel
def pseudoinverse(input: Array, found: Array, out: Array) -> None:
    out[...] = found
