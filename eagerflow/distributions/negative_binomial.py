"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.sampling import standard_gamma
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._families import Trials
from eagerflow.distributions.utils import broadcast_all

__all__ = ["NegativeBinomial"]


class NegativeBinomial(Trials):
    """The number of successes before `total_count` failures, which need not be a whole number."""

    arg_constraints = MappingProxyType(
        {
            "total_count": constraints.nonnegative,
            "probs": constraints.half_open_interval(0.0, 1.0),
            "logits": constraints.real,
        }
    )
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        chances, count = broadcast_all(self._ef_given(probs, logits), total_count)
        self._ef_keep(chances)
        self.total_count = count.to(self._param.dtype)
        super().__init__(self.param_shape, validate_args=validate_args)

    def _ef_odds(self) -> Tensor:
        return self.logits.exp() if self._is_logits else self.probs / (1 - self.probs)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self._ef_odds()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self._ef_odds()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self._ef_odds())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with ef.no_grad():
            count = self.total_count.double().expand(self._extended_shape(sample_shape))
            gamma = standard_gamma(count.masked_fill(count == 0, 1)).masked_fill(count == 0, 0)
            odds = self.logits.double().exp() if self._is_logits else 1 / (1 / self.probs.double() - 1)
            return ef.poisson(gamma * odds).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value, (success, failure) = self._ef_checked(value).to(self.logits.dtype), self._ef_log_chances()
        count = self.total_count.masked_fill((self.total_count == 0) & (value == 0), 1)  # one way, not 0 / 0
        ways = (count + value).lgamma() - (value + 1).lgamma() - count.lgamma()
        return ways + weighted(value, success) + weighted(self.total_count, failure)
