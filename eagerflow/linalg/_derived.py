"""What is composed of products, solutions and factorizations."""

from __future__ import annotations

import math
import operator
from collections import namedtuple
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import FLOAT8
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, holds_anywhere, require_tensor
from eagerflow._ops.linalg import products
from eagerflow._ops.linalg.factorize import eigvalsh, least_squares, orgqr, significant, svdvals
from eagerflow._ops.linalg.matmul import check_factor_dtypes, wide_product
from eagerflow._ops.linalg.solve import check_matrices, holds_vectors, inv, solve
from eagerflow._ops.shape.pad import pad

LeastSquares = namedtuple("LeastSquares", "solution residuals rank singular_values")


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of 3-vectors along `dim`."""
    return products.cross(input, other, dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    require_tensor("diagonal", A, "A")
    return A.diagonal(offset, dim1, dim2)


@autocasting(Cast.FLOAT32)
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the Q that `geqrf` describes."""
    return orgqr(A, tau)


@rounds_once(autocast=Cast.LOWER)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of vectors along `dim`; the operands broadcast."""
    require_tensor("vecdot", x, "x")
    return products.sum_of_products(products.conjugated(x), y, dim)


@rounds_once
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """For each element, a row of its powers from 0 to `N - 1`."""
    require_tensor("vander", x, "x")
    x = x if x.ndim else x.view(1)
    count = x.shape[-1] if N is None else operator.index(N)
    if count < 2:
        raise RuntimeError(f"vander: N must be greater than 1, got {count}")
    x = x.to(x.new_empty(0).sum().dtype)
    factors = x.unsqueeze(-1).expand(*x.shape, count - 1)
    return pad(factors.cumprod(-1) if count > 2 else factors, (1, 0), value=1)


@autocasting(Cast.LOWER)
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and last may be vectors."""
    for each in tensors:
        require_tensor("multi_dot", each, "tensors")
    ranks, count = [each.ndim for each in tensors], len(tensors)
    if count < 2 or not {ranks[0], ranks[-1]} <= {1, 2} or set(ranks[1:-1]) - {2}:
        raise RuntimeError(
            f"multi_dot: expected two or more matrices, or vectors at the ends, got ranks {ranks}"
        )
    sizes = [math.prod(tensors[0].shape[:-1]), *(len(each) for each in tensors[1:])]
    sizes.append(math.prod(tensors[-1].shape[1:]))
    best = {(start, start + 1): (0, start) for start in range(count)}  # a span's least cost, and its cut
    for length in range(2, count + 1):
        for start, end in zip(range(count), range(length, count + 1)):
            best[start, end] = min(
                (best[start, cut][0] + best[cut, end][0] + sizes[start] * sizes[cut] * sizes[end], cut)
                for cut in range(start + 1, end)
            )

    if (dtype := tensors[0].dtype) in FLOAT8 and all(each.dtype is dtype for each in tensors):
        return _chain([each.float() for each in tensors], best, 0, count).to(dtype)
    if count == 2:
        return tensors[0] @ tensors[1]
    for each in tensors:
        check_factor_dtypes("multi_dot", tensors[0]._ef_memory.spec, each._ef_memory.spec)
    return _chain(tensors, best, 0, count).to(dtype)


def _chain(
    tensors: Sequence[Tensor], best: dict[tuple[int, int], tuple[int, int]], start: int, end: int
) -> Tensor:
    if end - start == 1:
        return tensors[start]
    cut = best[start, end][1]
    return wide_product(_chain(tensors, best, start, cut), _chain(tensors, best, cut, end))


@autocasting(Cast.FLOAT32)
def matrix_rank(
    A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """How many singular values exceed both tolerances. `tol` is an absolute tolerance alone."""
    check_matrices("matrix_rank", A)
    sizes = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    return significant(A, sizes, *((atol, rtol) if tol is None else (tol, 0.0))).sum(-1)


@autocasting(Cast.FLOAT32)
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The least X among those that minimise `A @ X - B`.

    Singular values up to `rcond` times the greatest count as zero.
    `driver` says which further results are filled in: the rank by all but "gels", the residuals by all but
    "gelsy", the default, and the singular values by "gelsd" and "gelss".
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', got {driver!r}")
    vectors = holds_vectors(A, B)
    B = B.unsqueeze(-1) if vectors else B
    check_matrices("lstsq", A, B)
    rows, columns = A.shape[-2:]
    eps = dtypes.finfo(A.dtype).eps
    rcond = eps * max(rows, columns) if rcond is None else eps if rcond < 0 else rcond
    rcond, batch = 0.0 if driver == "gels" else float(rcond), B.shape[:-2]
    if A.ndim == 2 and batch:  # side by side, for one factorization
        joined, rank = least_squares(A, B.movedim(-2, 0).flatten(1), rcond)
        solution = joined.view(columns, *batch, B.shape[-1]).movedim(0, -2).contiguous()
        rank = rank.expand(batch).contiguous()
    else:
        solution, rank = least_squares(A, B, rcond)
    full = driver == "gels" or (driver in ("gelsd", "gelss") and not holds_anywhere(rank != columns))
    return LeastSquares(
        solution.squeeze(-1) if vectors else solution,
        (A @ solution - B).abs().square().sum(-2) if full and rows > columns else A.real.new_empty(0),
        rank.new_empty(0) if driver == "gels" else rank,
        svdvals(A.detach()).expand(*rank.shape, -1).contiguous()
        if driver in ("gelsd", "gelss")
        else A.real.new_empty(0),
    )


def _as_square(name: str, A: Tensor, ind: int) -> Tensor:
    rows, columns = math.prod(A.shape[:ind]), math.prod(A.shape[ind:])
    if rows != columns:
        raise RuntimeError(
            f"{name}: the sizes {tuple(A.shape[:ind])} and {tuple(A.shape[ind:])} must have one product"
        )
    return A.reshape(rows, columns)


@autocasting(Cast.FLOAT32)
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse with respect to `tensordot(..., A, ind)`."""
    require_tensor("tensorinv", A, "A")
    if ind < 1:
        raise RuntimeError(f"tensorinv: ind must be positive, got {ind}")
    return inv(_as_square("tensorinv", A, ind)).view(A.shape[ind:] + A.shape[:ind])


@autocasting(Cast.FLOAT32)
def tensorsolve(A: Tensor, B: Tensor, dims: Any = None) -> Tensor:
    """X such that `tensordot(A, X, X.ndim) = B`, after the `dims` of `A` are moved to its end."""
    require_tensor("tensorsolve", A, "A")
    require_tensor("tensorsolve", B, "B")
    if dims is not None:
        dims = as_ints("tensorsolve", dims)
        A = A.movedim(dims, tuple(range(-len(dims), 0)))
    return solve(_as_square("tensorsolve", A, B.ndim), B.flatten()).view(A.shape[B.ndim :])
