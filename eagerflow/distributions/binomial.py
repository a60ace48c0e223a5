"""The binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._families import Trials
from eagerflow.distributions.utils import broadcast_all

__all__ = ["Binomial"]


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = MappingProxyType(
        {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    )
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        chances, count = broadcast_all(self._ef_given(probs, logits), total_count)
        self._ef_keep(chances)
        self.total_count = count.to(self._param.dtype)
        super().__init__(self.param_shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return (self.mean + self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.logits.double().sigmoid() if self._is_logits else self.probs
        return ef.binomial(self.total_count.expand(self._extended_shape(sample_shape)), probs)

    def log_prob(self, value: Tensor) -> Tensor:
        value, (success, failure) = self._ef_checked(value).to(self.logits.dtype), self._ef_log_chances()
        others = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (others + 1).lgamma()
        return ways + weighted(value, success) + weighted(others, failure)

    def entropy(self) -> Tensor:
        log_prob = self.log_prob(self.enumerate_support(False))
        return -weighted(log_prob.exp(), log_prob).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = int(self.total_count.max())
        if self.total_count.min() != count:
            raise NotImplementedError("Binomial: the support can be listed only if all total_count are equal")
        return self._ef_enumerated(
            ef.arange(count + 1, dtype=self._param.dtype, device=self._param.device), expand
        )
