"""A few extreme eigenpairs of a large symmetric matrix, from its products with thin ones."""

from __future__ import annotations

import itertools

import eagerflow as ef
from eagerflow import linalg
from eagerflow._core.mode import local, switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor


def _ritz_pairs(A: Tensor, B: Tensor | None, span: Tensor, largest: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The best eigenpairs within the columns' span, the wanted end first, and the vectors' coordinates."""
    basis = linalg.qr(span).Q
    if B is not None:
        basis = linalg.solve_triangular(linalg.cholesky(basis.mT @ (B @ basis)), basis.mT, upper=False).mT
    values, coordinates = linalg.eigh(basis.mT @ (A @ basis))
    return (values.flip(-1), basis, coordinates.flip(-1)) if largest else (values, basis, coordinates)


def _iterate(
    A: Tensor, B: Tensor | None, X: Tensor, iK: Tensor | None, k: int, niter: int, tol: float, largest: bool
) -> tuple[Tensor, Tensor]:
    n, span = X.shape[-1], X
    size = linalg.matrix_norm(A @ X) / linalg.matrix_norm(X)
    for step in itertools.count():
        values, basis, coordinates = _ritz_pairs(A, B, span, largest)
        values, X = values[..., :n], basis @ coordinates[..., :n]
        scaled = (X if B is None else B @ X) * values.unsqueeze(-2)
        residuals = A @ X - scaled
        errors, lengths, terms = (
            linalg.vector_norm(each[..., :k], dim=-2) for each in (residuals, X, scaled)
        )
        if step == niter or not (errors > tol * (size.unsqueeze(-1) * lengths + terms)).any():
            break
        # The first columns of the basis span the previous vectors, so the others give the last move.
        moves = [basis[..., n:] @ coordinates[..., n:, :n]] if step else []
        span = ef.cat([X, residuals if iK is None else iK @ residuals, *moves], -1)
    return values[..., :k], X[..., :k]


def _with_gradient(A: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The same pairs, moving with `A` to first order."""
    change = A - A.detach()
    pushed = (change + change.mT) / 2 @ vectors
    every, basis = linalg.eigh(A.detach())
    gaps = values.unsqueeze(-2) - every.unsqueeze(-1)
    gaps = gaps.scatter(-2, (basis.mT @ vectors).abs().argmax(-2, keepdim=True), ef.inf)
    turned = basis @ (basis.mT @ pushed / gaps.masked_fill(gaps == 0, ef.inf))
    return values + (vectors * pushed).sum(-2), vectors + turned


def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest solutions of `A x = value * B x`, or the smallest, as values and columns.

    `A` is symmetric and `B` positive-definite. The search refines `X`, or `n` random columns, with `iK` as
    its preconditioner, for `niter` steps (1,000; -1 is no limit) or until the residuals are within `tol`.
    Its basis stays orthogonal, which satisfies either `method`. Only a dense `A` with no `B` has a gradient.
    """
    require_tensor("lobpcg", A, "A")
    require_floating("lobpcg", A.dtype)
    n = X.shape[-1] if X is not None else n or k or 1
    k = n if k is None and X is not None else 1 if k is None else k
    if A.ndim < 2 or A.shape[-2] != A.shape[-1] or not 0 < k <= n <= A.shape[-1] / 3:
        raise ValueError(
            f"lobpcg: expected square matrices of at least 3 * n rows and 0 < k <= n, got {tuple(A.shape)}, "
            f"k={k} and n={n}; for more pairs use linalg.eigh"
        )
    if method not in (None, "ortho", "basic"):
        raise ValueError(f"lobpcg: expected the method 'ortho' or 'basic', got {method!r}")
    recorded = local.mode.grad_enabled and (A.requires_grad or (B is not None and B.requires_grad))
    if recorded and (B is not None or A.layout is not ef.strided):
        raise ValueError("lobpcg: only a dense A with no B has a gradient; detach them")
    X = ef.randn(*A.shape[:-1], n, dtype=A.dtype, device=A.device) if X is None else X
    tol = ef.finfo(A.dtype).eps ** 0.5 if tol is None else tol
    with switched(grad_enabled=False):
        pairs = _iterate(A, B, X, iK, k, 1000 if niter is None else niter, tol, largest is None or largest)
    return _with_gradient(A, *pairs) if recorded else pairs
