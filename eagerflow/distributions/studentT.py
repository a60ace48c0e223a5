"""Student's t distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.sampling import standard_gamma
from eagerflow.distributions import constraints
from eagerflow.distributions._families import LocationScale
from eagerflow.distributions.utils import broadcast_all

__all__ = ["StudentT"]


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints = MappingProxyType({"df": constraints.positive, **LocationScale.arg_constraints})

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        self._ef_init(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (
            self.scale.log()
            + self._ef_log_normalizer()
            + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
        )

    def _ef_log_normalizer(self) -> Tensor:
        return (self.df * math.pi).log() / 2 + (self.df / 2).lgamma() - (self.df / 2 + 0.5).lgamma()

    def _ef_draw(self, shape: Sequence[int], dtype: ef.dtype) -> Tensor:
        half = self.df.double() / 2  # for a small `df`, a gamma value may be below any float32
        return (
            ef.randn(shape, dtype=dtype, device=self.loc.device)
            * half.sqrt()
            * standard_gamma(half.expand(shape)).rsqrt()
        )

    def _ef_log_density(self, z: Tensor) -> Tensor:
        return (z.square() / self.df).log1p() * (self.df + 1) / -2 - self._ef_log_normalizer()
