"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale

__all__ = ["Normal"]


class Normal(LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    _ef_variance, _ef_entropy = 1.0, math.log(2 * math.pi * math.e) / 2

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
