"""The Cauchy distribution."""

from __future__ import annotations

import math

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale

__all__ = ["Cauchy"]


class Cauchy(LocationScale):
    """The Cauchy distribution with median `loc` and half width `scale`."""

    __init__ = LocationScale._ef_init
    _ef_mean, _ef_variance, _ef_entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _ef_log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _ef_cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _ef_icdf(self, p: Tensor) -> Tensor:
        return ((p - 0.5) * math.pi).tan()
