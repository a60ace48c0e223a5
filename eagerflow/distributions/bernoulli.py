"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._families import Trials
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.utils import broadcast_all
from eagerflow.nn import functional as F

__all__ = ["Bernoulli"]


class Bernoulli(Trials, ExponentialFamily):
    """1 with probability `probs`, or with log odds `logits`, and otherwise 0."""

    support = constraints.boolean
    _mean_carrier_measure = 0
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._ef_keep(*broadcast_all(self._ef_given(probs, logits)))
        super().__init__(self.param_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        if self._is_logits:  # as probabilities, large log odds would round to certainty
            return ef.lt(*self._ef_waits_and_hazard(sample_shape)).to(self.logits.dtype)
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        value, (success, failure) = self._ef_checked(value).to(self.logits.dtype), self._ef_log_chances()
        return weighted(value, success) + weighted(1 - value, failure)

    def entropy(self) -> Tensor:
        return self._ef_trial_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._ef_enumerated(ef.arange(2, dtype=self._param.dtype, device=self._param.device), expand)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        (x,) = natural_params
        return -F.logsigmoid(-x)
