"""The Gumbel distribution."""

from __future__ import annotations

import math

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale

__all__ = ["Gumbel"]


class Gumbel(LocationScale):
    """The distribution of extreme values, with mode `loc`."""

    _mean = 0.5772156649015329  # Euler's constant
    _variance, _entropy = math.pi**2 / 6, 1 + _mean

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()
