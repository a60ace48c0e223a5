"""The largest singular triples, from a random sketch (Halko, Martinsson and Tropp)."""

from __future__ import annotations

from eagerflow._core.dispatch.api import public
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.linalg.factorize import qr, svd
from eagerflow._ops.linalg.solve import check_matrices


class _Shifted:
    """`matrix - column @ row`, as a factor. A sparse matrix stays so."""

    def __init__(self, matrix: Tensor, column: Tensor, row: Tensor) -> None:
        self.matrix, self.column, self.row, self.shape = matrix, column, row, matrix.shape

    @property
    def mH(self) -> _Shifted:
        return _Shifted(self.matrix.mH, self.row.mH, self.column.mH)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.matrix @ other - self.column @ (self.row @ other)


@public(method=False)
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of rank `q`, with `U @ diag(S) @ V.mH` near `A - M`. `niter` passes sharpen them."""
    check_matrices("svd_lowrank", A)
    q, niter = 6 if q is None else q, 2 if niter is None else niter
    if q < 0 or niter < 0:
        raise ValueError(f"svd_lowrank: expected q and niter of at least 0, got {q} and {niter}")
    new_empty = A.new_empty
    if A.sparse_dim() and M is not None and M.shape[-2:-1] in ((), (1,)):
        A = _Shifted(A, A.new_ones(A.shape[-2], 1), M.expand(*M.shape[:-2], 1, A.shape[-1]))  # type: ignore[assignment]
    elif M is not None:
        A = A - M
    is_wide = A.shape[-2] < A.shape[-1]
    tall = A.mH if is_wide else A
    basis = qr(tall @ new_empty(tall.shape[-1], min(q, tall.shape[-1])).normal_()).Q
    for _ in range(niter):
        basis = qr(tall @ qr(tall.mH @ basis).Q).Q
    left, values, right = svd((tall.mH @ basis).mH, False)
    return (right.mH, values, basis @ left) if is_wide else (basis @ left, values, right.mH)


@public(method=False)
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `A`, less their mean if `center`. V's columns are the principal axes."""
    check_matrices("pca_lowrank", A)
    if q is not None and not 0 <= q <= min(A.shape[-2:]):
        raise ValueError(f"pca_lowrank: expected q from 0 to {min(A.shape[-2:])}, got {q}")
    return svd_lowrank(A, q, niter, A.sum(-2, keepdim=True).to_dense() / A.shape[-2] if center else None)
