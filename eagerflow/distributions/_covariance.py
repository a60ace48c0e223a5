"""Distributions whose spread is one matrix, given in one of three forms and read in all."""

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

_FORMS = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def solve_lower(lower: Tensor, right: Tensor) -> Tensor:
    return ef.linalg.solve_triangular(lower, right, upper=False)


def _inverse(lower: Tensor) -> Tensor:
    return solve_lower(lower, ef.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device))


class WithCovariance(Distribution):
    arg_constraints = MappingProxyType(_FORMS)

    def _ef_init(
        self,
        name: str,
        matrix: Tensor,
        batch: Sequence[int],
        event: Sequence[int],
        validate_args: bool | None,
    ) -> None:
        vars(self)[name] = matrix  # checked before it is repeated
        super().__init__(batch, event, validate_args)
        vars(self)[name] = self._ef_over_batch(matrix)
        if name == "precision_matrix":  # the factor of the reversed matrix, reversed, is upper triangular
            matrix = _inverse(ef.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        elif name == "covariance_matrix":
            matrix = ef.linalg.cholesky(matrix)
        self._unbroadcasted_scale_tril = matrix

    def _ef_given(self, *offered: Tensor | None) -> tuple[str, Tensor]:
        given = [(name, matrix) for name, matrix in zip(_FORMS, offered) if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"{type(self).__name__}: give exactly one of {', '.join(_FORMS)}")
        return given[0]

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._ef_over_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    @on_twins
    def covariance_matrix(self) -> Tensor:
        return self._ef_over_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    @on_twins
    def precision_matrix(self) -> Tensor:
        inverse = _inverse(self._unbroadcasted_scale_tril)
        return self._ef_over_batch(inverse.mT @ inverse)

    def _ef_over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    def _ef_log_volume(self) -> Tensor:
        return self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)


class NormalVector(Distribution):
    """What follows from the mean `loc`, the distance from it, and the covariance's determinant."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    _ef_log_volume: Callable[..., Tensor]  # half the logarithm of that determinant
    _ef_squared_distance: Callable[..., Tensor]
    _ef_squared_norm: Callable[..., Tensor]  # of a matrix's columns in the same metric, summed
    _ef_precision_diagonal: Callable[..., Tensor]

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._ef_squared_distance(self._ef_checked(value))
        return (distance + self._event_shape[0] * math.log(2 * math.pi)) / -2 - self._ef_log_volume()

    def entropy(self) -> Tensor:
        entropy = self._ef_log_volume() + self._event_shape[0] * math.log(2 * math.pi * math.e) / 2
        return entropy.expand(self._batch_shape)
