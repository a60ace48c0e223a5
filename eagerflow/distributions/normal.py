"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale
from eagerflow.distributions.exp_family import ExponentialFamily

__all__ = ["Normal"]


class Normal(LocationScale, ExponentialFamily):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    __init__ = LocationScale._ef_init
    _ef_variance, _ef_entropy = 1.0, math.log(2 * math.pi * math.e) / 2
    _mean_carrier_measure = 0

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _ef_draw(self, shape: Sequence[int], dtype: ef.dtype) -> Tensor:
        return ef.randn(shape, dtype=dtype, device=self.loc.device)

    def _ef_log_density(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - math.log(2 * math.pi) / 2

    def _ef_cdf(self, z: Tensor) -> Tensor:
        return (z * -math.sqrt(0.5)).erfc() / 2

    def _ef_icdf(self, p: Tensor) -> Tensor:
        return (2 * p - 1).erfinv() * math.sqrt(2)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.loc / self.scale.square(), -0.5 / self.scale.square()

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        x, y = natural_params
        return ((-math.pi / y).log() - x.square() / (2 * y)) / 2
