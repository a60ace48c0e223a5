"""The inverse gamma distribution."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.gamma import Gamma
from eagerflow.distributions.transformed_distribution import TransformedDistribution, _of_base
from eagerflow.distributions.transforms import PowerTransform
from eagerflow.distributions.utils import (
    _over_excess,
)

__all__ = ["InverseGamma"]


class InverseGamma(TransformedDistribution):
    """The reciprocal of a gamma variable with shape `concentration` and inverse scale `rate`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True
    concentration, rate = _of_base("concentration"), _of_base("rate")

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        gamma = Gamma(concentration, rate, validate_args)
        super().__init__(gamma, PowerTransform(gamma.rate.new_full((), -1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return _over_excess(self.rate, self.concentration - 1)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        shape = self.concentration
        return _over_excess(self.rate.square(), (shape - 1).square() * (shape - 2))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + self.rate.log() + shape.lgamma() - (1 + shape) * shape.digamma()
