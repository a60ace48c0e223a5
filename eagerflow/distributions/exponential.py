"""The exponential distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.utils import _float_if_integer, _widened, broadcast_all

__all__ = ["Exponential"]


class Exponential(ExponentialFamily):
    """The time until an event that comes at `rate`."""

    arg_constraints = MappingProxyType({"rate": constraints.positive})
    support = constraints.nonnegative
    _mean_carrier_measure = 0
    has_rsample = True

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return ef.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        waits = _widened(self.rate).new_empty(self._extended_shape(sample_shape)).exponential_()
        return (waits / self.rate).to(_float_if_integer(self.rate).dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._ef_checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._ef_checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (-self.rate,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        (x,) = natural_params
        return -(-x).log()
