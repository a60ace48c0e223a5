"""What the relaxed distributions share."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions.transformed_distribution import TransformedDistribution
from eagerflow.distributions.transforms import Transform


class Relaxed(TransformedDistribution):
    """A function of a draw from `base_dist`, which holds the parameters and has checked them."""

    base_dist: Any

    def _ef_init(self, base: Any, transform: Transform) -> None:
        super().__init__(base, transform, validate_args=False)
        self._validate_args = base._validate_args

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits
