"""The generalized Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._families import ByHazard
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.utils import (
    _float_if_integer,
    _log_one_minus_exp,
    _over_excess,
    broadcast_all,
)

__all__ = ["GeneralizedPareto"]


def _bent(
    function: Callable[[Tensor], Tensor], terms: tuple[float, float], bend: Tensor, x: Tensor
) -> Tensor:
    """`function(bend * x) / bend`. Near a `bend` of 0 it is `x` times a series with these further terms."""
    t = weighted(bend, x)
    small = t.abs() < ef.finfo(t.dtype).eps ** (1 / 3)
    near = t.where(small, 0)
    return (x * (1 + near * (terms[0] + near * terms[1]))).where(small, function(t) / bend.where(~small, 1))


class GeneralizedPareto(ByHazard):
    """Excesses over `loc`. A positive `concentration` makes the tail heavy; a negative one ends it."""

    arg_constraints = MappingProxyType(
        {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    )

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = map(
            _float_if_integer, broadcast_all(loc, scale, concentration)
        )
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.loc, self._ef_end())

    @property
    def mean(self) -> Tensor:
        return self.loc + _over_excess(self.scale, 1 - self.concentration, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc.where(self.concentration >= -1, self._ef_end())

    @property
    def variance(self) -> Tensor:
        shape = self.concentration
        return _over_excess(self.scale.square(), (1 - shape).square() * (1 - 2 * shape), math.nan)

    def log_prob(self, value: Tensor) -> Tensor:
        return -weighted(1 + self.concentration, self._ef_hazard(self._ef_checked(value))) - self.scale.log()

    @on_twins
    def log_survival_function(self, value: Tensor) -> Tensor:
        """`log(1 - cdf(value))`."""
        return -self._ef_hazard(self._ef_checked(value))

    @on_twins
    def log_cdf(self, value: Tensor) -> Tensor:
        """`log(cdf(value))`."""
        return _log_one_minus_exp(self.log_survival_function(value))

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    def _ef_end(self) -> Tensor:
        return self.loc + _over_excess(self.scale, -self.concentration)

    def _ef_hazard(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return _bent(lambda t: t.clamp(min=-1).log1p(), (-1 / 2, 1 / 3), self.concentration, z)

    def _ef_at_hazard(self, hazard: Tensor) -> Tensor:
        return self.loc + self.scale * _bent(ef.expm1, (1 / 2, 1 / 6), self.concentration, hazard)
