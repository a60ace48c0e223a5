"""The Gumbel distribution."""

from __future__ import annotations

import math

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._families import LocationScale
from eagerflow.distributions.utils import _EULER

__all__ = ["Gumbel"]


class Gumbel(LocationScale):
    """The distribution of extreme values, with mode `loc`."""

    __init__ = LocationScale._ef_init
    _ef_mean = _EULER
    _ef_variance, _ef_entropy = math.pi**2 / 6, 1 + _ef_mean

    def _ef_log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _ef_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _ef_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()
