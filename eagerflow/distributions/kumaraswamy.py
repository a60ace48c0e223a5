"""The Kumaraswamy distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._families import ByHazard
from eagerflow.distributions.beta import Beta
from eagerflow.distributions.utils import (
    _EULER,
    _float_if_integer,
    _log_beta,
    _log_one_minus_exp,
    _off_zero,
    broadcast_all,
)

__all__ = ["Kumaraswamy"]


class Kumaraswamy(ByHazard):
    """Like `Beta`, but it exceeds `x` with probability `(1 - x ** concentration1) ** concentration0`."""

    arg_constraints = Beta.arg_constraints
    support = constraints.unit_interval

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = map(
            _float_if_integer, broadcast_all(concentration1, concentration0)
        )
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._ef_moment(1).to(self.concentration1.dtype)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return ((a - 1) / (a * b - 1)).pow(1 / a).masked_fill((a < 1) | (b < 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return (self._ef_moment(2) - self._ef_moment(1).square()).to(self.concentration1.dtype)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        sample = super().rsample(sample_shape)
        return _off_zero(sample, sample.dtype).clamp(max=1 - ef.finfo(sample.dtype).eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        rest = _log_one_minus_exp(a * self._ef_checked(value).log())
        return (a * b).log() + (a - 1).xlogy(value) + weighted(b - 1, rest)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + _EULER) - (a * b).log()

    def _ef_moment(self, order: int) -> Tensor:
        b = self.concentration0.double()
        return b * _log_beta(1 + order / self.concentration1.double(), b).exp()

    def _ef_hazard(self, value: Tensor) -> Tensor:
        return -self.concentration0 * _log_one_minus_exp(self.concentration1 * value.log())

    def _ef_at_hazard(self, hazard: Tensor) -> Tensor:
        return (_log_one_minus_exp(-hazard / self.concentration0) / self.concentration1).exp()
