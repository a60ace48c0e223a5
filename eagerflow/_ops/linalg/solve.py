"""Linear systems, inverses, Cholesky and LU, and what the rest of linear algebra shares."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.create.filled import eye
from eagerflow._ops.linalg.matmul import check_factor_dtypes, summed_product
from eagerflow._ops.shape.joins import cat
from eagerflow._ops.shape.pad import pad

Solved = namedtuple("Solved", "result info")
Inverted = namedtuple("Inverted", "inverse info")
Cholesky = namedtuple("Cholesky", "L info")
TriangularSolved = namedtuple("TriangularSolved", "solution cloned_coefficient")
PackedLU = namedtuple("PackedLU", "LU pivots")
CheckedLU = namedtuple("CheckedLU", "LU pivots info")
PLU = namedtuple("PLU", "P L U")


def check_matrices(name: str, first: Tensor, *others: Tensor, square: bool = False) -> None:
    """All are batches of matrices, all float32, float64 or complex. `square` speaks of the first."""
    for each in (first, *others):
        require_tensor(name, each)
        if each.ndim < 2:
            raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {tuple(each.shape)}")
        if each.dtype.to_real() not in (dtypes.float32, dtypes.float64):
            raise NotImplementedError(
                f"{name}: expected float32, float64 or complex values, got {each.dtype}"
            )
        check_factor_dtypes(name, first._ef_memory.spec, each._ef_memory.spec)
    if square and first.shape[-1] != first.shape[-2]:
        raise RuntimeError(f"{name}: expected square matrices, got shape {tuple(first.shape)}")


def identity_like(input: Tensor) -> Tensor:
    return eye(input.shape[-1], dtype=input.dtype, device=input.device)


def solution_spec(name: str, matrix: Spec, values: Spec) -> Spec:
    if matrix.shape[-1] != values.shape[-2]:
        raise RuntimeError(
            f"{name}: matrices of shape {matrix.shape} need right-hand sides of size {matrix.shape[-1]}, "
            f"got {values.shape[-2]}"
        )
    return values.like(broadcast_shape(name, matrix.shape[:-2], values.shape[:-2]) + values.shape[-2:])


@op(InPlace.NONE, Kind.OPAQUE, autocast=Cast.FLOAT32, on_complex=OnComplex.HOLOMORPHIC)
def _solve_triangular(matrix: Spec, values: Spec, upper: bool, unit: bool) -> Spec:
    return solution_spec("solve_triangular", matrix, values)


@_solve_triangular.gradient("matrix", "values")
def _(grad: Tensor, matrix: Tensor, output: Tensor, upper: bool, unit: bool, wanted: Any) -> Any:
    solved = _solve_triangular(matrix.mT, grad, not upper, unit)
    if not wanted[0]:
        return None, solved
    whole = summed_product(-solved, output.mT, matrix.shape)
    return whole.triu(unit) if upper else whole.tril(-unit), solved


@autocasting(Cast.FLOAT32)
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """X such that `A @ X = B`, or `X @ A = B` unless `left`. Only one triangle of `A` is read."""
    check_matrices("solve_triangular", A, B, square=True)
    if left:
        return _solve_triangular(A, B, bool(upper), bool(unitriangular))
    return _solve_triangular(A.mT, B.mT, not upper, bool(unitriangular)).mT


@public(out=True)
@autocasting(Cast.FLOAT32)
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolved:
    """`linalg.solve_triangular` with the right-hand side first; also a copy of `A`."""
    check_matrices("triangular_solve", A, input, square=True)
    solution = _solve_triangular(A.mT if transpose else A, input, upper != transpose, bool(unitriangular))
    return TriangularSolved(solution, A.expand(solution.shape[:-2] + A.shape[-2:]).clone())


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("output", "info"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.HOLOMORPHIC,
)
def _solve(matrix: Spec, values: Spec, check: bool) -> tuple[Spec, Spec]:
    """With `check`, here and below, the kernel raises `LinAlgError` where `info` is not zero."""
    return solution_spec("solve", matrix, values), matrix.like(matrix.shape[:-2], dtypes.int32)


@_solve.gradient("matrix", "values")
def _(grad: Tensor, matrix: Tensor, output: Tensor, wanted: Any) -> Any:
    solved = _solve(matrix.mT, grad, False)[0]
    return summed_product(-solved, output.mT, matrix.shape) if wanted[0] else None, solved


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side `B` is one vector, or one for each matrix of `A`."""
    return isinstance(A, Tensor) and isinstance(B, Tensor) and (B.ndim == 1 or B.shape == A.shape[:-1])


@autocasting(Cast.FLOAT32)
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Solved:
    """`solve`, and for each matrix 0, or the pivot that is zero. A singular matrix gives NaN."""
    vectors = holds_vectors(A, B)
    if vectors and not left:
        raise RuntimeError("solve: left=False needs matrices as B; use B.unsqueeze(-2)")
    B = B.unsqueeze(-1) if vectors else B
    check_matrices("solve", A, B, square=True)
    result, info = _solve(*((A, B) if left else (A.mT, B.mT)), bool(check_errors))
    return Solved(result.squeeze(-1) if vectors else result if left else result.mT, info)


@autocasting(Cast.FLOAT32)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X such that `A @ X = B`, or `X @ A = B` unless `left`."""
    return solve_ex(A, B, left=left, check_errors=True).result


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("output", "info"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.HOLOMORPHIC,
)
def _invert(matrix: Spec, check: bool) -> tuple[Spec, Spec]:
    return matrix.like(), matrix.like(matrix.shape[:-2], dtypes.int32)


_invert.gradients(matrix=lambda grad, output: -(output.mT @ grad @ output.mT))


@autocasting(Cast.FLOAT32)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Inverted:
    """`inv`, and for each matrix 0, or the pivot that is zero. A singular matrix gives NaN."""
    check_matrices("inv", A, square=True)
    return Inverted(*_invert(A, bool(check_errors)))


@autocasting(Cast.FLOAT32)
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return inv_ex(A, check_errors=True).inverse


@public(out=True)
@autocasting(Cast.FLOAT32)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return inv(input)


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("output", "info"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def _cholesky(input: Spec, check: bool) -> tuple[Spec, Spec]:
    return input.like(), input.like(input.shape[:-2], dtypes.int32)


@_cholesky.gradient("input")
def _(grad: Tensor, output: Tensor) -> Tensor:
    upper = output.mH
    inner = (upper @ grad).tril()
    half_solved = _solve_triangular(upper, (inner.mH + inner.tril(-1)) / 2, True, False)
    return _solve_triangular(upper, half_solved.mH, True, False)


@autocasting(Cast.FLOAT32)
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """`cholesky`, and for each matrix 0, or the order of the first minor that is not positive-definite."""
    check_matrices("cholesky", input, square=True)
    lower, info = _cholesky(input.mH if upper else input, bool(check_errors))
    return Cholesky(lower.mH if upper else lower, info)


@public(out=True)
@autocasting(Cast.FLOAT32)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L such that `L @ L.mH` is the input, or `L.mH`."""
    return cholesky_ex(input, upper=upper, check_errors=True).L


@op(InPlace.NONE, Kind.OPAQUE, autocast=Cast.FLOAT32, on_complex=OnComplex.AS_WRITTEN)
def _cholesky_solve(lower: Spec, values: Spec) -> Spec:
    return solution_spec("cholesky_solve", lower, values)


def _through_factor(half: Tensor, lower: Tensor) -> Tensor:
    """The gradient of a factor, of which one triangle is read, given minus that of `lower @ lower.mH`."""
    return -((half + half.mH) @ lower.tril()).tril()


@_cholesky_solve.gradient("lower", "values")
def _(grad: Tensor, lower: Tensor, output: Tensor, wanted: Any) -> Any:
    solved = _cholesky_solve(lower, grad)
    return _through_factor(summed_product(solved, output.mH, lower.shape), lower) if wanted[
        0
    ] else None, solved


@op(InPlace.NONE, Kind.OPAQUE, autocast=Cast.FLOAT32, on_complex=OnComplex.AS_WRITTEN)
def _cholesky_inverse(lower: Spec) -> Spec:
    return lower.like()


_cholesky_inverse.gradients(lower=lambda grad, lower, output: _through_factor(output @ grad @ output, lower))


@public(out=True)
@autocasting(Cast.FLOAT32)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X such that `A @ X = input`, given the Cholesky factor of A."""
    check_matrices("cholesky_solve", input2, input, square=True)
    return _cholesky_solve(input2.mH if upper else input2, input)


@public(out=True)
@autocasting(Cast.FLOAT32)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    check_matrices("cholesky_inverse", input, square=True)
    return _cholesky_inverse(input.mH if upper else input)


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("packed", "pivots", "info"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.HOLOMORPHIC,
)
def _lu(input: Spec, check: bool) -> tuple[Spec, Spec, Spec]:
    batch, count = input.shape[:-2], min(input.shape[-2:])
    return input.like(), input.like((*batch, count), dtypes.int32), input.like(batch, dtypes.int32)


@op(InPlace.NONE, Kind.OPAQUE, on_complex=OnComplex.AS_WRITTEN)
def _swap_rows(values: Spec, pivots: Spec, undo: bool) -> Spec:
    """`P.mT @ values` for the P of `A = P @ L @ U`, or with `undo` `P @ values`."""
    return values.like(broadcast_shape("lu_solve", values.shape[:-2], pivots.shape[:-1]) + values.shape[-2:])


_swap_rows.gradients(values=lambda grad, pivots, undo: _swap_rows(grad, pivots, not undo))


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("lower", "upper", "order"),
    differentiable=("lower", "upper"),
    on_complex=OnComplex.AS_WRITTEN,
)
def _lu_unpack(packed: Spec, pivots: Spec | None, factors: bool) -> tuple[Spec | None, ...]:
    *batch, rows, columns = packed.shape
    count = min(rows, columns)
    order = None if pivots is None else packed.like((*batch, rows, rows))
    if not factors:
        return None, None, order
    return packed.like((*batch, rows, count)), packed.like((*batch, count, columns)), order


@_lu_unpack.gradient("packed")
def _(grad: tuple[Tensor | None, ...], packed_spec: Spec) -> Tensor:
    rows, columns = packed_spec.shape[-2:]
    parts = [each.triu() if upper else each.tril(-1) for upper, each in enumerate(grad) if each is not None]
    for at, each in enumerate(parts):
        if each.shape != packed_spec.shape:
            parts[at] = pad(each, (0, columns - each.shape[-1], 0, rows - each.shape[-2]))
    return sum(parts[1:], parts[0])


def _check_pivots(name: str, packed: Tensor, pivots: Tensor) -> None:
    require_tensor(name, pivots, "pivots")
    shape = (*packed.shape[:-2], min(packed.shape[-2:]))
    if pivots.dtype is not dtypes.int32 or pivots.shape != shape:
        raise RuntimeError(
            f"{name}: expected int32 pivots of shape {shape}, got {pivots.dtype} {tuple(pivots.shape)}; "
            "see lu_factor()"
        )


@_lu.gradient("input")
def _(grad: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    rows, columns = packed.shape[-2:]
    size = min(rows, columns)
    square, own = packed[..., :size, :size], grad[..., :size, :size]
    lower, upper, _ = _lu_unpack(square, None, True)
    # Beyond the square, a factor is the input's own part divided by the other factor.
    if rows > columns:
        rest = _solve_triangular(upper, grad[..., size:, :].mT, True, False).mT
        own = own - (packed[..., size:, :].mT @ rest).triu()
    elif rows < columns:
        rest = _solve_triangular(lower.mT, grad[..., size:], True, True)
        own = own - (rest @ packed[..., size:].mT).tril(-1)
    # A triangle of each product depends on the same triangle of `own` alone.
    inner = (lower.mT @ own).tril(-1) + (own @ upper.mT).triu()
    whole = _solve_triangular(upper, _solve_triangular(lower.mT, inner, True, True).mT, True, False).mT
    whole = whole if rows == columns else cat([whole, rest], -2 if rows > columns else -1)
    return _swap_rows(whole, pivots, True)


@autocasting(Cast.FLOAT32)
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> CheckedLU:
    """`lu_factor`, and for each matrix 0, or the first pivot that is zero."""
    check_matrices("lu_factor", A)
    if not pivot:
        raise NotImplementedError("lu_factor: pivot=False is not supported on the CPU")
    return CheckedLU(*_lu(A, bool(check_errors)))


@autocasting(Cast.FLOAT32)
def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedLU:
    """L and U in one matrix, and the row that each step swapped in, counted from 1."""
    return PackedLU(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@public(method=False, out=True)
@rounds_once
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> PLU:
    """P, L and U from the results of `linalg.lu_factor`. Those not asked for are empty."""
    check_matrices("lu_unpack", LU_data)
    if unpack_pivots:
        _check_pivots("lu_unpack", LU_data, LU_pivots)
    parts = [None] * 3
    if unpack_data or unpack_pivots:
        packed = LU_data if unpack_data else LU_data.detach()
        parts = _lu_unpack(packed, LU_pivots if unpack_pivots else None, bool(unpack_data))
    lower, upper, order = (LU_data.new_empty(0) if each is None else each for each in parts)
    return PLU(order, lower, upper)


@autocasting(Cast.FLOAT32)
def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """A permutation matrix, and a lower and an upper triangular one, whose product is `A`."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


@autocasting(Cast.FLOAT32)
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve` given the results of `lu_factor`; with `adjoint`, for `A.mH`."""
    check_matrices("lu_solve", LU, B, square=True)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    _check_pivots("lu_solve", LU, pivots)
    if adjoint:
        solved = _solve_triangular(LU.mH, _solve_triangular(LU.mH, B, False, False), True, True)
        return _swap_rows(solved, pivots, True)
    solution_spec("lu_solve", LU._ef_memory.spec, B._ef_memory.spec)
    return _solve_triangular(
        LU, _solve_triangular(LU, _swap_rows(B, pivots, False), False, True), True, False
    )
