"""The half-Cauchy distribution."""

from __future__ import annotations

import math

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions._folded import Folded
from eagerflow.distributions.cauchy import Cauchy
from eagerflow.distributions.utils import (
    _float_if_integer,
)

__all__ = ["HalfCauchy"]


class HalfCauchy(Folded):
    """The absolute value of a Cauchy variable with median 0 and half width `scale`."""

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self._ef_init(Cauchy(0, scale, validate_args=False), validate_args)

    @property
    def mean(self) -> Tensor:
        return ef.full_like(_float_if_integer(self.scale), math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def cdf(self, value: Tensor) -> Tensor:
        return (self._ef_checked(value).clamp(min=0) / self.scale).atan() * (2 / math.pi)

    def icdf(self, value: Tensor) -> Tensor:
        # The cosine as a sine, which is exactly 0 at 1: a rounded right angle may have a negative tangent.
        return self.scale * (value * (math.pi / 2)).sin() / ((1 - value) * (math.pi / 2)).sin()
