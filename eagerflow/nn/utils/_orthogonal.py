"""Orthogonal matrices as functions of the lower triangle of a free one."""

from __future__ import annotations

from collections.abc import Callable

import eagerflow as ef
from eagerflow import linalg
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.linalg.solve import identity_like
from eagerflow._ops.shape.pad import pad
from eagerflow.nn.modules.module import Module


def _skew(tall: Tensor) -> Tensor:
    lower = pad(tall.tril(), (0, tall.shape[-2] - tall.shape[-1]))
    return lower - lower.mH


def _cayley(tall: Tensor) -> Tensor:
    half = _skew(tall) / 2
    return linalg.solve(
        identity_like(half) - half, (identity_like(half) + half)[..., : tall.shape[-1]].expand_as(tall)
    )


def _reflections(tall: Tensor) -> Tensor:
    """The diagonal holds the columns' signs, which are not trained."""
    vectors, signs = tall.tril(-1), tall.detach().diagonal(0, -2, -1).sign()
    return linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2))) * signs.unsqueeze(-2)


MAPS: dict[str, Callable[[Tensor], Tensor]] = {
    "matrix_exp": lambda tall: _skew(tall).matrix_exp()[..., : tall.shape[-1]],
    "cayley": _cayley,
    "householder": _reflections,
}


class _Orthogonal(Module):
    """With a `base`, the map gives a rotation of that, and starts at the identity."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _ef_turned(self, matrix: Tensor) -> Tensor:
        """A wide matrix is the transpose of a tall one."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        columns = MAPS[self.orthogonal_map](self._ef_turned(X))
        return self._ef_turned(self.base @ columns if hasattr(self, "base") else columns)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(
                f"orthogonal: expected a tensor of shape {tuple(self.shape)}, got {tuple(Q.shape)}"
            )
        tall = self._ef_turned(Q.detach())
        if hasattr(self, "base"):
            whole, upper = linalg.qr(tall, "complete")
            signs = ef.where(upper.diagonal(0, -2, -1).real < 0, -1, 1)
            self.base = whole * pad(signs, (0, tall.shape[-2] - tall.shape[-1]), value=1).unsqueeze(-2)
            start = -ef.eye(*Q.shape[-2:], dtype=Q.dtype, device=Q.device)
            return start.expand_as(Q).contiguous()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: assigning under {self.orthogonal_map} needs use_trivialization"
            )
        vectors, scales = ef.geqrf(tall)
        # Where LAPACK leaves a reflection out, the map makes one, which flips that column.
        signs = vectors.diagonal(0, -2, -1)
        signs.copy_(ef.where((signs < 0) != (scales == 0), -1, 1))
        return self._ef_turned(vectors).contiguous()
