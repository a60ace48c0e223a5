"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.utils import lazy_property

__all__ = ["MultivariateNormal"]


def _solve(lower: Tensor, right: Tensor) -> Tensor:
    return ef.linalg.solve_triangular(lower, right, upper=False)


def _inverse(lower: Tensor) -> Tensor:
    return _solve(lower, ef.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device))


def _by_columns(function: Callable[[Tensor, Tensor], Tensor], matrices: Tensor, vectors: Tensor) -> Tensor:
    """`function(matrices, columns)`, with all the vectors that share a matrix as the columns of one call."""
    vectors = vectors.expand(ef.broadcast_shapes(vectors.shape, matrices.shape[:-1]))
    shared = vectors.ndim - (matrices.ndim - 1)
    rows = vectors.reshape(math.prod(vectors.shape[:shared]), *vectors.shape[shared:])
    return function(matrices, rows.movedim(0, -1)).movedim(-1, 0).reshape(vectors.shape)


class MultivariateNormal(Distribution):
    """A normal vector with mean `loc`. One matrix gives its spread: `scale_tril` is a Cholesky factor."""

    arg_constraints = MappingProxyType(
        {
            "loc": constraints.real_vector,
            "covariance_matrix": constraints.positive_definite,
            "precision_matrix": constraints.positive_definite,
            "scale_tril": constraints.lower_cholesky,
        }
    )
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in offered.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: give exactly one of {', '.join(offered)}")
        name, matrix = given[0]
        if loc.ndim < 1 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError(
                f"MultivariateNormal: expected loc of shape (..., n) and {name} of shape (..., n, n), "
                f"got {tuple(loc.shape)} and {tuple(matrix.shape)}"
            )
        batch = ef.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand(*batch, -1), matrix  # checked before it is repeated
        super().__init__(batch, loc.shape[-1:], validate_args)
        vars(self)[name] = self._over_batch(matrix)
        if precision_matrix is not None:  # the factor of the reversed matrix, reversed, is upper triangular
            matrix = _inverse(ef.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        elif covariance_matrix is not None:
            matrix = ef.linalg.cholesky(matrix)
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._over_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    @on_twins
    def covariance_matrix(self) -> Tensor:
        return self._over_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    @on_twins
    def precision_matrix(self) -> Tensor:
        inverse = _inverse(self._unbroadcasted_scale_tril)
        return self._over_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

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

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value))
        return (distance + self._event_shape[0] * math.log(2 * math.pi)) / -2 - self._log_volume()

    def entropy(self) -> Tensor:
        entropy = self._log_volume() + self._event_shape[0] * math.log(2 * math.pi * math.e) / 2
        return entropy.expand(self._batch_shape)

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    def _log_volume(self) -> Tensor:
        return self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        return _by_columns(_solve, self._unbroadcasted_scale_tril, value - self.loc).square().sum(-1)
