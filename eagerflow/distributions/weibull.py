"""The Weibull distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import ByHazard
from eagerflow.distributions.utils import (
    _EULER,
    _float_if_integer,
    _off_zero,
    broadcast_all,
)

__all__ = ["Weibull"]


class Weibull(ByHazard):
    """A lifetime that exceeds `x` with probability `exp(-(x / scale) ** concentration)`."""

    arg_constraints = MappingProxyType({"scale": constraints.positive, "concentration": constraints.positive})
    support = constraints.positive

    def __init__(
        self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.scale, self.concentration = map(_float_if_integer, broadcast_all(scale, concentration))
        super().__init__(self.scale.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0).pow(1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        step = 1 / self.concentration.double()
        spread = ((1 + 2 * step).lgamma() - 2 * (1 + step).lgamma()).expm1()
        return self.mean.square() * spread.to(self.concentration.dtype)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        sample = super().rsample(sample_shape)
        return _off_zero(sample, sample.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        shape, hazard = self.concentration, self._ef_hazard(self._ef_checked(value))
        return (shape / self.scale).log() + (shape - 1).xlogy(value / self.scale) - hazard

    def entropy(self) -> Tensor:
        return _EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1

    def _ef_hazard(self, value: Tensor) -> Tensor:
        return (value / self.scale).pow(self.concentration)

    def _ef_at_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * hazard.pow(1 / self.concentration)
