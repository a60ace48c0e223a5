"""The Pareto distribution."""

from __future__ import annotations

from types import MappingProxyType

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import ByHazard
from eagerflow.distributions.utils import (
    _float_if_integer,
    _over_excess,
    broadcast_all,
)

__all__ = ["Pareto"]


class Pareto(ByHazard):
    """A variable that exceeds `x` with probability `(scale / x) ** alpha`."""

    arg_constraints = MappingProxyType({"alpha": constraints.positive, "scale": constraints.positive})

    def __init__(
        self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.scale, self.alpha = map(_float_if_integer, broadcast_all(scale, alpha))
        super().__init__(self.scale.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return _over_excess(self.alpha * self.scale, self.alpha - 1)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return _over_excess(self.alpha * self.scale.square(), (self.alpha - 1).square() * (self.alpha - 2))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.alpha.log() - self._ef_hazard(self._ef_checked(value)) - value.log()

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1

    def _ef_hazard(self, value: Tensor) -> Tensor:
        return self.alpha * ((value - self.scale) / self.scale).log1p()

    def _ef_at_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * (hazard / self.alpha).exp()
