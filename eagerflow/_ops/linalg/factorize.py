"""Orthogonal factorizations, and what follows from them: determinants and pseudoinverses."""

from __future__ import annotations

import functools
import math
import operator
from collections import namedtuple
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_tensor
from eagerflow._ops.create.filled import eye
from eagerflow._ops.create.from_data import as_tensor
from eagerflow._ops.linalg import solve
from eagerflow._ops.linalg.matmul import check_factor_dtypes
from eagerflow._ops.linalg.solve import check_matrices, identity_like, solve_triangular
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.pad import pad

QR = namedtuple("QR", "Q R")
Reflectors = namedtuple("Reflectors", "a tau")
Eigen = namedtuple("Eigen", "eigenvalues eigenvectors")
SVD = namedtuple("SVD", "U S Vh")
UntransposedSVD = namedtuple("UntransposedSVD", "U S V")
SignedLog = namedtuple("SignedLog", "sign logabsdet")

_EIGEN, _SINGULAR = ("values", "vectors"), ("values", "left", "right")
# One for each differentiable output. The term of an unused one need not even exist, so it is left out.
_Gradients = Sequence[Tensor | None]


def _total(*terms: Tensor | None) -> Tensor:
    return functools.reduce(operator.add, [each for each in terms if each is not None])


def _with_real_diagonal(square: Tensor) -> Tensor:
    if not square.dtype.is_complex:
        return square
    return select_where(identity_like(square) == 1, square.real, square)


def _check_phases(name: str, *overlaps: Tensor) -> None:
    """Each is `vectors.mH @ grad`. A complex vector's phase is arbitrary, so no loss may depend on it."""
    if overlaps[0].dtype.is_complex:
        turning = _total(*(each.detach().diagonal(0, -2, -1).imag for each in overlaps))
        size = _total(*(each.detach().abs().sum(-2) for each in overlaps))
        if holds_anywhere(turning.abs() > 1e-2 * (1 + size)):
            raise RuntimeError(
                f"{name}: the loss depends on the phase of a complex vector, which is arbitrary; "
                "use abs(), or a product with the vector's conjugate"
            )


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("q", "r"),
    differentiable=("q", "r"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def _qr(input: Spec, mode: str) -> tuple[Spec | None, Spec]:
    *batch, rows, columns = input.shape
    inner = rows if mode == "complete" else min(rows, columns)
    return None if mode == "r" else input.like((*batch, rows, inner)), input.like((*batch, inner, columns))


@_qr.gradient("input")
def _(grad: _Gradients, q: Tensor, r: Tensor) -> Tensor:
    (dq, dr), rows, columns = grad, q.shape[-2], r.shape[-1]
    if q.shape[-1] > columns:
        raise RuntimeError("qr: mode='complete' has no gradient for tall matrices; use mode='reduced'")
    inner = _total(None if dq is None else -q.mH @ dq, None if dr is None else dr @ r.mH)
    if rows >= columns:
        whole = _total(q @ (_with_real_diagonal(inner).triu() + inner.triu(1).mH), dq)
        return solve_triangular(r.mH, whole, upper=False, left=False)
    skew = (inner.mH - _with_real_diagonal(inner)).tril()
    square = solve_triangular(r[..., :rows].mH, q @ skew, upper=False, left=False)
    return _total(pad(square, (0, columns - rows)), None if dr is None else q @ dr)


@autocasting(Cast.FLOAT32)
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Orthonormal columns times an upper triangle. `mode` may be "complete", or "r" for an empty Q."""
    check_matrices("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    q, r = _qr(A, "reduced" if mode == "r" and is_differentiated(A) else mode)
    return QR(A.new_empty(0) if mode == "r" else q, r)


@op(InPlace.NONE, Kind.OPAQUE, autocast=Cast.FLOAT32, on_complex=OnComplex.AS_WRITTEN)
def _geqrf(input: Spec) -> tuple[Spec, Spec]:
    return input.like(), input.like((*input.shape[:-2], min(input.shape[-2:])))


@public(out=True)
@autocasting(Cast.FLOAT32)
def geqrf(input: Tensor) -> Reflectors:
    """QR in LAPACK's form: R above the Householder vectors, and their scales. Not differentiable."""
    check_matrices("geqrf", input)
    return Reflectors(*_geqrf(input))


@op(InPlace.NONE, Kind.OPAQUE, autocast=Cast.FLOAT32, on_complex=OnComplex.AS_WRITTEN)
def _reflect(vectors: Spec, scales: Spec, values: Spec | None, transpose: bool) -> Spec:
    """Q, or its transpose, times `values`, which are by default the first columns of the identity."""
    return (vectors if values is None else values).like()


_reflect.gradients(
    values=lambda grad, vectors, scales, transpose: _reflect(vectors, scales, grad, not transpose)
)


@_reflect.composition
def _reflect_in_steps(vectors: Tensor, scales: Tensor, values: Tensor | None, transpose: bool) -> Tensor:
    identity = eye(*vectors.shape[-2:], dtype=vectors.dtype, device=vectors.device)
    vectors, scales = (vectors.tril(-1) + identity)[..., : scales.shape[-1]], scales.unsqueeze(-1)
    scales = scales.conj() if transpose else scales
    values = identity if values is None else values
    # All at once: how much of each vector comes off follows from the reflections that come before it.
    overlaps, alone = scales * (vectors.mH @ vectors), scales * (vectors.mH @ values)
    return values - vectors @ solve_triangular(overlaps, alone, upper=not transpose, unitriangular=True)


def _reflected(vectors: Tensor, scales: Tensor, values: Tensor | None, transpose: bool) -> Tensor:
    """Only the steps have gradients for the reflections themselves."""
    reflect = _reflect_in_steps if is_differentiated(vectors) or is_differentiated(scales) else _reflect
    return reflect(vectors, scales, values, transpose)


def _check_reflectors(name: str, input: Tensor, tau: Tensor, other: Tensor) -> None:
    require_tensor(name, tau, "tau")
    check_factor_dtypes(name, input._ef_memory.spec, tau._ef_memory.spec)
    fits = tau.ndim and tau.shape[:-1] == input.shape[:-2] and tau.shape[-1] <= min(input.shape[-2:])
    if not fits or other.shape[:-1] != input.shape[:-1]:
        raise RuntimeError(
            f"{name}: reflectors of shape {tuple(input.shape)} do not fit scales of shape "
            f"{tuple(tau.shape)} and matrices of shape {tuple(other.shape)}"
        )


@public(out=True)
@autocasting(Cast.FLOAT32)
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`Q @ other`, or `other @ Q` unless `left`, for the Q that `geqrf` describes or for its transpose."""
    check_matrices("ormqr", input, other)
    if not left:
        return ormqr(input, tau, other.mH, True, not transpose).mH
    _check_reflectors("ormqr", input, tau, other)
    return _reflected(input, tau, other, bool(transpose))


@public(out=True)
@autocasting(Cast.FLOAT32)
def orgqr(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the Q that `geqrf` describes."""
    check_matrices("householder_product", input)
    if input.shape[-2] < input.shape[-1]:
        raise RuntimeError(
            f"householder_product: expected no more columns than rows, got {tuple(input.shape)}"
        )
    _check_reflectors("householder_product", input, tau, input)
    return _reflected(input, tau, None, False)


def _over_gaps(inner: Tensor, values: Tensor, diagonal: Any = 1.0) -> Tensor:
    """`inner` over the differences of `values`, where 0 / 0 is 0. A complex diagonal has its own divisor."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    if inner.dtype.is_complex:
        gaps = select_where(identity_like(gaps) == 1, diagonal, gaps)
    return inner / select_where((gaps == 0) & (inner == 0), 1.0 if inner.dtype.is_complex else math.inf, gaps)


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=_EIGEN,
    differentiable=_EIGEN,
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def _eigh(input: Spec, with_vectors: bool) -> tuple[Spec, Spec | None]:
    """Of the lower triangle. Its gradient is that of the symmetric matrix, and needs the vectors."""
    return input.like(input.shape[:-1], input.dtype.to_real()), input.like() if with_vectors else None


@_eigh.gradient("input")
def _(grad: _Gradients, values: Tensor, vectors: Tensor) -> Tensor:
    dvalues, dvectors = grad
    scaled = None if dvalues is None else vectors * dvalues.unsqueeze(-2)
    if dvectors is None:
        return _total(scaled) @ vectors.mH
    _check_phases("eigh", inner := vectors.mH @ dvectors)
    inner = _with_real_diagonal(inner)
    return _total(scaled, vectors @ (_over_gaps(inner - inner.mH, values) / 2)) @ vectors.mH


def _triangle_below(name: str, A: Tensor, UPLO: str) -> Tensor:
    check_matrices(name, A, square=True)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: UPLO must be 'L' or 'U', got {UPLO!r}")
    return A.mH if UPLO in "Uu" else A


@autocasting(Cast.FLOAT32)
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """Ascending eigenvalues, and eigenvectors as columns, of the symmetric matrix in one triangle."""
    return Eigen(*_eigh(_triangle_below("eigh", A, UPLO), True))


@autocasting(Cast.FLOAT32)
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    lower = _triangle_below("eigvalsh", A, UPLO)
    if is_differentiated(A):
        return eigh(A, UPLO).eigenvalues
    return _eigh(lower, False)[0]


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=_EIGEN,
    differentiable=_EIGEN,
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def _eig(input: Spec, with_vectors: bool) -> tuple[Spec, Spec | None]:
    vectors = input.like(dtype=input.dtype.to_complex())
    return vectors.like(input.shape[:-1]), vectors if with_vectors else None


@_eig.gradient("input")
def _(grad: _Gradients, values: Tensor, vectors: Tensor, input_spec: Spec) -> Tensor:
    (dvalues, dvectors), adjoint, turned = grad, vectors.mH, None
    if dvectors is not None:
        _check_phases("eig", inner := adjoint @ dvectors)
        inner = inner - adjoint @ vectors * inner.diagonal(0, -2, -1).real.unsqueeze(-2)  # lengths stay 1
        turned = _over_gaps(select_where(identity_like(inner) == 1, 0.0, inner), values.conj())
    inner = _total(None if dvalues is None else dvalues.diag_embed(), turned)
    whole = solve.solve_ex(adjoint, inner @ adjoint).result
    return whole if input_spec.dtype.is_complex else whole.real


@autocasting(Cast.FLOAT32)
def eig(A: Tensor) -> Eigen:
    """The complex eigenvalues, in no order, and unit eigenvectors as columns."""
    check_matrices("eig", A, square=True)
    return Eigen(*_eig(A, True))


@autocasting(Cast.FLOAT32)
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    check_matrices("eigvals", A, square=True)
    return _eig(A, is_differentiated(A))[0]


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=_SINGULAR,
    differentiable=_SINGULAR,
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def _svd(input: Spec, mode: str) -> tuple[Spec, Spec | None, Spec | None]:
    *batch, rows, columns = input.shape
    count = min(rows, columns)
    values = input.like((*batch, count), input.dtype.to_real())
    if mode == "values":
        return values, None, None
    left, right = (rows, columns) if mode == "full" else (count, count)
    return values, input.like((*batch, rows, left)), input.like((*batch, right, columns))


def _through_left_vectors(grad: Tensor, values: Tensor, left: Tensor, right: Tensor) -> Tensor:
    grad, scales = grad[..., : values.shape[-1]], values.unsqueeze(-2)
    inner = left.mH @ grad
    squares = values.square()
    whole = left @ (_over_gaps(inner - inner.mH, squares, 4 * squares.unsqueeze(-2)) * scales)
    if left.shape[-2] > values.shape[-1]:
        whole = whole + (grad - left @ inner) / scales
    return whole @ right


@_svd.gradient("input")
def _(grad: _Gradients, values: Tensor, left: Tensor, right: Tensor) -> Tensor:
    (dvalues, dleft, dright), count = grad, values.shape[-1]
    left, right = left[..., :count], right[..., :count, :]
    if left.dtype.is_complex and (dleft is not None or dright is not None):
        pairs = (left, dleft), (right.mH, None if dright is None else dright.mH)
        _check_phases("svd", *(each.mH @ own[..., :count] for each, own in pairs if own is not None))
    return _total(
        None if dvalues is None else (left * dvalues.unsqueeze(-2)) @ right,
        None if dleft is None else _through_left_vectors(dleft, values, left, right),
        None if dright is None else _through_left_vectors(dright.mH, values, right.mH, left.mH).mH,
    )


@autocasting(Cast.FLOAT32)
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """`U @ diag(S) @ Vh`, S descending. The further vectors of `full_matrices` pass no gradient."""
    check_matrices("svd", A)
    if driver is not None:
        raise RuntimeError(f"svd: driver is a choice on CUDA only, got {driver!r}")
    values, left, right = _svd(A, "full" if full_matrices else "thin")
    return SVD(left, values, right)


@autocasting(Cast.FLOAT32)
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    check_matrices("svdvals", A)
    if driver is not None or is_differentiated(A):
        return svd(A, False, driver=driver).S
    return _svd(A, "values")[0]


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("sign", "logarithm", "determinant"),
    differentiable=("logarithm", "determinant"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def _slogdet(input: Spec) -> tuple[Spec, Spec, Spec]:
    """Of a complex determinant the logarithm is complex, with the phase as its imaginary part."""
    each = input.like(input.shape[:-2])
    return each, each, each


def _cofactors_by_svd(input: Tensor) -> Tensor:
    left, values, right = svd(input)
    others = select_where(identity_like(input) == 1, 1.0, values.unsqueeze(-2)).prod(-1)
    return (left * (others * _slogdet(left @ right)[0].conj()[..., None]).unsqueeze(-2)) @ right


def _cofactors(input: Tensor, determinant: Tensor) -> Tensor:
    """Conjugated, as a gradient wants them."""
    singular, identity = (determinant == 0)[..., None, None], identity_like(input)
    regular = select_where(singular, identity, input)
    cofactors = determinant.conj()[..., None, None] * solve.inv_ex(regular).inverse.mH
    if not holds_anywhere(singular):
        return cofactors
    return select_where(singular, _cofactors_by_svd(select_where(singular, input, identity)), cofactors)


@_slogdet.gradient("input")
def _(grad: _Gradients, input: Tensor, determinant: Tensor) -> Tensor:
    dlogarithm, ddeterminant = grad
    return _total(
        None if dlogarithm is None else dlogarithm[..., None, None] * solve.inv_ex(input).inverse.mH,
        None if ddeterminant is None else ddeterminant[..., None, None] * _cofactors(input, determinant),
    )


@public(out=True)
@autocasting(Cast.FLOAT32)
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    check_matrices("det", A, square=True)
    return _slogdet(A)[2]


@public(out=True)
@autocasting(Cast.FLOAT32)
def slogdet(A: Tensor) -> SignedLog:
    """The sign of each determinant, and the logarithm of its size."""
    check_matrices("slogdet", A, square=True)
    sign, logarithm, _ = _slogdet(A)
    if A.dtype.is_complex:
        return SignedLog(sign.abs().round() * (1j * logarithm.imag).exp(), logarithm.real.clone())
    return SignedLog(sign, logarithm)


@public()
@autocasting(Cast.FLOAT32)
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN for a negative real one."""
    check_matrices("logdet", input, square=True)
    sign, logarithm, _ = _slogdet(input)
    return logarithm if input.dtype.is_complex else select_where(sign < 0, math.nan, logarithm)


def significant(A: Tensor, sizes: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values of `A` exceed both tolerances. They are numbers, or one for each matrix."""
    if not sizes.shape[-1]:
        return sizes > 0
    usual = dtypes.finfo(A.dtype).eps * max(A.shape[-2:])
    if isinstance(atol, int | float | None) and isinstance(rtol, int | float | None):
        floor = sizes.amax(-1, True) * (usual * ((atol or 0) <= 0) if rtol is None else rtol)
        return sizes > (floor.double().clamp_min(atol or 0.0) if atol or (rtol or 0) < 0 else floor)
    atol = as_tensor(0.0 if atol is None else atol, dtype=dtypes.float64)
    if rtol is None:
        rtol = (atol <= 0).double() * usual
    return sizes > atol.maximum(sizes.amax(-1).double() * rtol).unsqueeze(-1)


@op(InPlace.NONE, Kind.OPAQUE, outputs=("inverse",), on_complex=OnComplex.AS_WRITTEN)
def _pseudoinverse(input: Spec, found: Spec) -> Spec:
    """`found`, with a gradient that goes round the singular vectors, which have none where values repeat."""
    return found.like()


@_pseudoinverse.gradient("input")
def _through_pseudoinverse(grad: Tensor, input: Tensor, inverse: Tensor) -> Tensor:
    if input.shape[-2] > input.shape[-1]:  # keeps every square product at the smaller size
        return _through_pseudoinverse(grad.mH, input.mH, inverse.mH).mH
    inner = grad.mH @ inverse
    outside = inverse.mH @ inverse @ grad.mH
    return (inner - input @ inverse @ inner - inner.mH) @ inverse.mH + outside - outside @ inverse @ input


@autocasting(Cast.FLOAT32)
def pinv(
    A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """The Moore-Penrose pseudoinverse. Singular values within either tolerance count as zero."""
    check_matrices("pinv", A)
    if hermitian:
        values, left = eigh(A.detach())
        right = left.mH
    else:
        left, values, right = svd(A.detach(), False)
    kept = significant(A, values.abs() if hermitian else values, atol, rtol if rcond is None else rcond)
    found = (right.mH / select_where(kept, values, math.inf).unsqueeze(-2)) @ left.mH
    return _pseudoinverse(A, found) if is_differentiated(A) else found


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("solution", "rank"),
    autocast=Cast.FLOAT32,
    on_complex=OnComplex.AS_WRITTEN,
)
def least_squares(matrix: Spec, values: Spec, tolerance: float) -> tuple[Spec, Spec]:
    """`pinv(matrix, tolerance) @ values`, and the number of singular values that it keeps."""
    if matrix.shape[-2] != values.shape[-2]:
        raise RuntimeError(
            f"lstsq: expected as many rows in A as in B, got shapes {matrix.shape} and {values.shape}"
        )
    batch = broadcast_shape("lstsq", matrix.shape[:-2], values.shape[:-2])
    return values.like((*batch, matrix.shape[-1], values.shape[-1])), values.like(batch, dtypes.int64)


@least_squares.gradient("matrix", "values")
def _(grad: Tensor, matrix: Tensor, values: Tensor, tolerance: float, wanted: Any) -> Any:
    identity = eye(min(matrix.shape[-2:]), dtype=matrix.dtype, device=matrix.device)
    square = matrix.shape[-1] == matrix.shape[-2]
    inverse = least_squares(matrix, identity, tolerance)[0] if square else pinv(matrix, tolerance)
    through = _through_pseudoinverse(grad @ values.mH, matrix, inverse) if wanted[0] else None
    return through, inverse.mH @ grad if wanted[1] else None


@public()
@autocasting(Cast.FLOAT32)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv` with a relative tolerance."""
    return pinv(input, rcond)


def _older(function: Any) -> Any:
    """Expose `older_name` as `name`: PyTorch's first spelling of what `linalg.name` now does."""
    function.__name__ = function.__name__.removeprefix("older_")
    return public(out=True)(autocasting(Cast.FLOAT32)(function))


@_older
def older_qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr`, reduced if `some`."""
    return qr(input, "reduced" if some else "complete")


@_older
def older_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> UntransposedSVD:
    """`U @ diag(S) @ V.mH`, reduced if `some`. Without `compute_uv`, U and V are zeros."""
    if compute_uv:
        left, values, right = svd(input, not some)
        return UntransposedSVD(left, values, right.mH)
    values = svdvals(input)
    left, right = (input.new_zeros((*input.shape[:-2], size, size)) for size in input.shape[-2:])
    return UntransposedSVD(left, values, right)


@_older
def older_lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor_ex`, with its last result only if `get_infos`."""
    result = solve.lu_factor_ex(A, pivot=pivot)
    return result if get_infos else solve.PackedLU(*result[:2])


@_older
def older_lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve` with the right-hand side first."""
    return solve.lu_solve(LU_data, LU_pivots, input)
