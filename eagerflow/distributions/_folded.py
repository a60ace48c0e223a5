"""The absolute value of a symmetric variable."""

from __future__ import annotations

import math
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.transformed_distribution import TransformedDistribution, _of_base
from eagerflow.distributions.transforms import AbsTransform


class Folded(TransformedDistribution):
    """The absolute value of a draw from `base_dist`, which is symmetric about 0."""

    arg_constraints = MappingProxyType({"scale": constraints.positive})
    support = constraints.nonnegative
    has_rsample = True
    scale = _of_base("scale")

    def _ef_init(self, base: Distribution, validate_args: bool | None) -> None:
        super().__init__(base, AbsTransform(), validate_args)

    @property
    def mode(self) -> Tensor:
        return ef.zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        doubled = self.base_dist.log_prob(self._ef_checked(value)) + math.log(2)
        return doubled.masked_fill(value < 0, -math.inf)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
