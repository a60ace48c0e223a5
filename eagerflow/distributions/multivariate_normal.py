"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._covariance import NormalVector, WithCovariance, solve_lower
from eagerflow.distributions._precision import on_twins

__all__ = ["MultivariateNormal"]


def _by_columns(function: Callable[[Tensor, Tensor], Tensor], matrices: Tensor, vectors: Tensor) -> Tensor:
    """`function(matrices, columns)`, with all the vectors that share a matrix as the columns of one call."""
    vectors = vectors.expand(ef.broadcast_shapes(vectors.shape, matrices.shape[:-1]))
    shared = vectors.ndim - (matrices.ndim - 1)
    rows = vectors.reshape(math.prod(vectors.shape[:shared]), *vectors.shape[shared:])
    return function(matrices, rows.movedim(0, -1)).movedim(-1, 0).reshape(vectors.shape)


class MultivariateNormal(WithCovariance, NormalVector):
    """A normal vector with mean `loc`. One matrix gives its spread: `scale_tril` is a Cholesky factor."""

    arg_constraints = MappingProxyType({"loc": constraints.real_vector, **WithCovariance.arg_constraints})

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._ef_given(covariance_matrix, precision_matrix, scale_tril)
        if loc.ndim < 1 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError(
                f"MultivariateNormal: expected loc of shape (..., n) and {name} of shape (..., n, n), "
                f"got {tuple(loc.shape)} and {tuple(matrix.shape)}"
            )
        batch = ef.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        self._ef_init(name, matrix, batch, loc.shape[-1:], validate_args)

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self._extended_shape())

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = ef.randn(
            self._extended_shape(sample_shape),
            dtype=self._unbroadcasted_scale_tril.dtype,
            device=self.loc.device,
        )
        return self.loc + _by_columns(ef.matmul, self._unbroadcasted_scale_tril, noise)

    def _ef_squared_distance(self, value: Tensor) -> Tensor:
        return _by_columns(solve_lower, self._unbroadcasted_scale_tril, value - self.loc).square().sum(-1)

    def _ef_squared_norm(self, columns: Tensor) -> Tensor:
        return solve_lower(self._unbroadcasted_scale_tril, columns).square().sum((-2, -1))

    def _ef_precision_diagonal(self) -> Tensor:
        return self.precision_matrix.diagonal(0, -2, -1)
