"""The uniform distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.utils import _float_if_integer, _widened, broadcast_all

__all__ = ["Uniform"]


class Uniform(Distribution):
    """Uniform on `[low, high)`."""

    has_rsample = True

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        low, high = _float_if_integer(self.low), _float_if_integer(self.high)
        wide = _widened(low)
        share = ef.rand(self._extended_shape(sample_shape), dtype=wide.dtype, device=low.device)
        value = (wide + share * (high - wide)).to(ef.promote_types(low.dtype, high.dtype))
        top = high.detach().to(value.dtype).nextafter(low.detach().to(value.dtype))
        return value - (value.detach() - top).clamp(min=0)  # rounding may have reached `high`

    def log_prob(self, value: Tensor) -> Tensor:
        inside = constraints.half_open_interval(self.low, self.high).check(self._ef_checked(value))
        return (-self.entropy()).where(inside, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._ef_checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
