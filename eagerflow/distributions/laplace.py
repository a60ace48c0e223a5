"""The Laplace distribution."""

from __future__ import annotations

import math

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale

__all__ = ["Laplace"]


class Laplace(LocationScale):
    """The two-sided exponential distribution."""

    __init__ = LocationScale._ef_init
    _ef_variance, _ef_entropy = 2.0, 1 + math.log(2)

    def _ef_log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _ef_cdf(self, z: Tensor) -> Tensor:
        tail = z.where(z < 0, -z).exp() / 2
        return tail.where(z < 0, 1 - tail)

    def _ef_icdf(self, p: Tensor) -> Tensor:
        depth = (2 * p.where(p < 0.5, 1 - p)).log()
        return depth.where(p < 0.5, -depth)
