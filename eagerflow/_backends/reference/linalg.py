"""Linear algebra on NumPy's LAPACK, which works in float64. What NumPy lacks is recursion on halves."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerflow._backends.linalg_errors import INDEFINITE, SINGULAR, ZERO_PIVOT, LinAlgError, check_info
from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


def _wide(matrices: Array) -> Any:
    return np.promote_types(matrices.dtype, np.float64)


def _adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def _first_failure(failed: Array) -> Any:
    """LAPACK's `info`: the first true position along the last dimension, counted from 1, or 0."""
    return np.where(failed.any(-1), failed.argmax(-1) + 1, 0) if failed.shape[-1] else 0


def _diagonals(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def _identity(shape: tuple[int, ...], like: Array) -> Array:
    """`np.eye` would hand CuPy a keyword that it lacks."""
    rows, columns = shape[-2:]
    return (np.arange(rows, like=like)[:, None] == np.arange(columns, like=like)).astype(like.dtype)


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
    solve_triangular(_adjoint(lower), out, True, False, out)


@kernel
def cholesky_inverse(lower: Array, out: Array) -> None:
    if (_diagonals(lower) == 0).any():
        raise LinAlgError("cholesky_inverse: the factor is singular (its diagonal holds a zero)")
    cholesky_solve(lower, _identity(out.shape, out), out)


def _sizes(values: Array) -> Array:
    """As LAPACK measures a pivot."""
    return np.abs(values.real) + np.abs(values.imag)


def _eliminate(matrices: Array, pivots: Array, start: int, end: int) -> None:
    """LU of the columns from `start` to `end` of a 3-d batch, in place. Swaps move whole rows."""
    if end - start == 1:
        batch, rows = (
            np.arange(len(matrices), like=matrices),
            _sizes(matrices[:, start:, start]).argmax(1) + start,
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
        input.astype(_wide(input), order="C"),
        np.empty((*input.shape[:-2], count), np.int32, like=input),
    )
    if input.size:
        _eliminate(packed.reshape(-1, *input.shape[-2:]), pivots.reshape(-1, count), 0, count)
        if count < input.shape[-1]:
            _substitute(packed[..., :count], packed[..., count:], True)
    return packed, pivots, _first_failure(_diagonals(packed) == 0)


@kernel
def lu(input: Array, check: bool, packed: Array, pivots: Array, info: Array) -> None:
    packed[...], pivots[...], info[...] = _lu(input)
    if check:
        check_info("lu_factor", info, ZERO_PIVOT)


def _row_order(name: str, pivots: Array, rows: int) -> Array:
    """The rows of `A` that are those of `L @ U`."""
    if ((pivots < 1) | (pivots > rows)).any():
        raise RuntimeError(f"{name}: expected pivots from 1 to {rows}; see lu_factor()")
    order = np.empty((*pivots.shape[:-1], rows), np.int64, like=pivots)
    order[...] = np.arange(rows, like=order)
    for row in range(pivots.shape[-1]):
        other, kept = pivots[..., row, None] - 1, order[..., row, None].copy()
        order[..., row, None] = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, kept, -1)
    return order


@kernel
def swap_rows(values: Array, pivots: Array, undo: bool, out: Array) -> None:
    order = _row_order("lu_solve", pivots, out.shape[-2])
    rows = np.broadcast_to((order.argsort(-1) if undo else order)[..., None], out.shape)
    out[...] = np.take_along_axis(np.broadcast_to(values, out.shape), rows, -2)


@kernel
def lu_unpack(
    packed: Array, pivots: Array | None, factors: bool, lower: Array | None, upper: Array | None, order: Any
) -> None:
    rows, count = packed.shape[-2], min(packed.shape[-2:])
    if pivots is not None:
        order[...] = (
            _row_order("lu_unpack", pivots, rows)[..., None, :] == np.arange(rows, like=order)[:, None]
        )
    if lower is not None and upper is not None:
        lower[...] = np.tril(packed[..., :count], -1) + _identity((rows, count), lower)
        upper[...] = np.triu(packed[..., :count, :])


def _solve_each(matrix: Array, values: Array, out: Array, info: Array) -> None:
    if matrix.size == matrix.shape[-1] ** 2 and out.size > math.prod(out.shape[-2:]):
        columns = np.moveaxis(values.reshape(out.shape), -2, 0)  # side by side, for one factorization
        joined = np.empty((len(columns), columns[0].size), out.dtype, like=out)
        _solve_each(matrix.reshape(matrix.shape[-2:]), columns.reshape(joined.shape), joined, info)
        out[...] = np.moveaxis(joined.reshape(columns.shape), 0, -2)
        return

    def solved(matrices: Array) -> Array:  # CuPy broadcasts neither
        every = np.broadcast_to(matrices, (*out.shape[:-1], out.shape[-2]))
        return np.linalg.solve(every, np.broadcast_to(values, out.shape))

    try:
        out[...], info[...] = solved(matrix), 0
    except np.linalg.LinAlgError:  # NumPy does not say which matrix is singular
        singular = np.linalg.slogdet(matrix)[0] == 0
        info[...] = np.where(singular, np.abs(_diagonals(_lu(matrix)[0])).argmin(-1) + 1, 0)
        singular = singular[..., None, None]
        regular = np.where(singular, _identity(matrix.shape, matrix), matrix)
        out[...] = np.where(singular, np.nan, solved(regular))


@kernel
def solve(matrix: Array, values: Array, check: bool, out: Array, info: Array) -> None:
    _solve_each(matrix, values, out, info)
    if check:
        check_info("solve", info, SINGULAR)


@kernel
def invert(matrix: Array, check: bool, out: Array, info: Array) -> None:
    _solve_each(matrix, _identity(out.shape, out), out, info)
    if check:
        check_info("inv", info, SINGULAR)


@kernel
def slogdet(input: Array, sign: Array, logarithm: Array, determinant: Array) -> None:
    signs, logarithms = np.linalg.slogdet(input.astype(_wide(input), copy=False))
    sign[...], logarithm[...], determinant[...] = signs, logarithms, signs * np.exp(logarithms)
    if input.dtype.kind == "c":
        logarithm.imag = np.angle(signs)


@kernel
def cholesky(input: Array, check: bool, out: Array, info: Array) -> None:
    try:
        out[...] = np.linalg.cholesky(input)
    except np.linalg.LinAlgError:  # nor where it failed
        lower = np.tril(input).astype(_wide(input))
        for at in range(input.shape[-1]):
            column = lower[..., at:, at, None]
            column -= lower[..., at:, :at] @ lower[..., at, :at, None].conj()
            column /= np.sqrt(column[..., :1, :].real)
        out[...] = lower
    info[...] = _first_failure(~(_diagonals(out).real > 0))
    if check:
        check_info("cholesky", info, INDEFINITE)


@kernel
def qr(input: Array, mode: Any, q: Array | None, r: Array) -> None:
    if q is None:
        r[...] = np.linalg.qr(input, "r")
    else:
        q[...], r[...] = np.linalg.qr(input, mode)


@kernel
def geqrf(input: Array, reflectors: Array, scales: Array) -> None:
    reflectors.mT[...], scales[...] = np.linalg.qr(input, "raw")


def _iterated(name: str, function: Callable[..., Any], input: Array, *options: Any) -> Any:
    """LAPACK's iterations may never end on NaN or infinity, so they do not get any."""
    if (~np.isfinite(input)).any():
        raise LinAlgError(f"{name}: the algorithm cannot converge, as the input holds non-finite values")
    try:
        return function(input, *options)
    except np.linalg.LinAlgError:
        raise LinAlgError(f"{name}: the algorithm failed to converge; the input is ill-conditioned") from None


@kernel
def eigh(input: Array, with_vectors: bool, values: Array, vectors: Array | None) -> None:
    if vectors is None:
        values[...] = _iterated("eigvalsh", np.linalg.eigvalsh, np.tril(input))
    else:
        values[...], vectors[...] = _iterated("eigh", np.linalg.eigh, np.tril(input))


@kernel
def eig(input: Array, with_vectors: bool, values: Array, vectors: Array | None) -> None:
    if vectors is None:
        values[...] = _iterated("eigvals", np.linalg.eigvals, input)
    else:
        values[...], vectors[...] = _iterated("eig", np.linalg.eig, input)


@kernel
def svd(input: Array, mode: str, values: Array, left: Array | None, right: Array | None) -> None:
    if left is None or right is None:
        values[...] = _iterated("svdvals", np.linalg.svd, input, False, False)
    else:
        left[...], values[...], right[...] = _iterated("svd", np.linalg.svd, input, mode == "full")


@kernel
def least_squares(matrix: Array, values: Array, tolerance: float, out: Array, rank: Array) -> None:
    left, sizes, right = _iterated("lstsq", np.linalg.svd, matrix, False)
    kept = sizes > sizes[..., :1].astype(np.float64) * tolerance
    out[...] = _adjoint(right) @ (np.where(kept, 1 / sizes, 0)[..., None] * (_adjoint(left) @ values))
    rank[...] = kept.sum(-1)


@kernel
def pseudoinverse(input: Array, found: Array, out: Array) -> None:
    out[...] = found


@kernel
def cross(input: Array, other: Array, dim: int, out: Array) -> None:
    a, b, result = (np.moveaxis(each, dim, 0) for each in (input, other, out))
    for at in range(3):
        result[at] = a[at - 2] * b[at - 1] - a[at - 1] * b[at - 2]


@kernel
def matrix_exp(input: Array, direction: Array | None, out: Array) -> None:
    size, wide = input.shape[-1], input.astype(_wide(input))
    halvings = np.ceil(np.log2(np.abs(wide).sum(-2, keepdims=True).max(-1, keepdims=True))).clip(0)
    if direction is not None:  # the derivative is the upper right block of this matrix's exponential
        wide = np.concatenate([np.concatenate(row, -1) for row in ((wide, direction), (0 * wide, wide))], -2)
    scaled, identity = wide * np.exp2(-halvings), _identity(wide.shape, wide)
    result = identity
    for degree in range(19, 0, -1):  # which reaches float64's precision at a norm of 1
        result = identity + scaled @ result / degree
    for step in range(int(np.nan_to_num(halvings, posinf=0).max())):
        result = np.where(halvings > step, result @ result, result)
    out[...] = np.where(np.isfinite(halvings), result[..., :size, -size:], np.nan)
