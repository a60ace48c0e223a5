"""The geometric distribution."""

from __future__ import annotations

from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import Trials
from eagerflow.distributions.utils import broadcast_all

__all__ = ["Geometric"]


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._ef_keep(*broadcast_all(self._ef_given(probs, logits)))
        super().__init__(self.param_shape, validate_args=validate_args)
        if self._validate_args and probs is not None:
            self._ef_require("parameter probs", constraints.positive, self.probs)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return ef.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ef.div(*self._ef_waits_and_hazard(sample_shape)).floor().to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        failing = self.probs.masked_fill(self.probs == 1, 0).where(self._ef_checked(value) == 0, self.probs)
        return value * (-failing).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return self._ef_trial_entropy() / self.probs
