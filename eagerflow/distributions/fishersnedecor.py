"""The F distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.sampling import standard_gamma
from eagerflow.distributions import constraints
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.utils import (
    _float_if_integer,
    _log_beta,
    _off_zero,
    _over_excess,
    broadcast_all,
)

__all__ = ["FisherSnedecor"]


class FisherSnedecor(Distribution):
    """The ratio of two chi-squared variables, each divided by its degrees of freedom, `df1` and `df2`."""

    arg_constraints = MappingProxyType({"df1": constraints.positive, "df2": constraints.positive})
    support = constraints.positive
    has_rsample = True

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = map(_float_if_integer, broadcast_all(df1, df2))
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return _over_excess(self.df2, self.df2 - 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) * self.df2 / (self.df2 + 2)).masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return _over_excess(2 * n.square() * (m + n - 2), m * (n - 2).square() * (n - 4), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, dtype = self._extended_shape(sample_shape), ef.promote_types(self.df1.dtype, self.df2.dtype)
        top, bottom = (
            _off_zero(standard_gamma(each.double().expand(shape) / 2), ef.float64) / each
            for each in (self.df1, self.df2)
        )
        return _off_zero((top / bottom).clamp(max=ef.finfo(dtype).max), dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        kernel = (a - 1).xlogy(self._ef_checked(value)) - (a + b) * (ratio * value).log1p()
        return kernel + a * ratio.log() - _log_beta(a, b)
