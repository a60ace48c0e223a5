"""The Gumbel distribution."""

from __future__ import annotations

import math

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale

__all__ = ["Gumbel"]


class Gumbel(LocationScale):
    """The distribution of extreme values, with mode `loc`."""

    _ef_mean = 0.5772156649015329  # Euler's constant
    _ef_variance, _ef_entropy = math.pi**2 / 6, 1 + _ef_mean

    def _ef_log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _ef_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _ef_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()
