"""The multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._families import OverCategories
from eagerflow.distributions.binomial import Binomial
from eagerflow.distributions.categorical import Categorical

__all__ = ["Multinomial"]


class Multinomial(OverCategories):
    """How often each category comes up in `total_count` draws from `probs` or `logits`."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                f"Multinomial: total_count must be one int, got {type(total_count).__name__}"
            )
        self.total_count = total_count
        self._ef_init(Categorical(probs, logits, validate_args))

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._ef_counts(self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._ef_checked(value).to(self.logits.dtype)
        return (value.sum(-1) + 1).lgamma() + (weighted(value, self.logits) - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        marginals = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginals.enumerate_support(False)
        repeats = (marginals.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + repeats
