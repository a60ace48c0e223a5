"""Differentiable stand-ins for the Bernoulli distribution."""

from __future__ import annotations

from collections.abc import Sequence

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.draws import open_unit
from eagerflow.distributions import constraints
from eagerflow.distributions._families import Trials
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions._relaxed import Relaxed
from eagerflow.distributions.transforms import SigmoidTransform
from eagerflow.distributions.utils import broadcast_all
from eagerflow.nn import functional as F

__all__ = ["LogitRelaxedBernoulli", "RelaxedBernoulli"]


class LogitRelaxedBernoulli(Trials):
    """The log odds plus logistic noise, over the temperature."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._ef_keep(*broadcast_all(self._ef_given(probs, logits)))
        super().__init__(self.param_shape, validate_args=validate_args)

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = open_unit(self.logits._ef_memory.spec.like(self._extended_shape(sample_shape)))
        return (self.logits + uniform.logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        logits, temperature = broadcast_all(self.logits, self.temperature)
        noise = self._ef_checked(value) * temperature - logits
        return temperature.log() + F.logsigmoid(noise) + F.logsigmoid(-noise)


class RelaxedBernoulli(Relaxed):
    """A number between 0 and 1, which becomes a Bernoulli draw as `temperature` falls to 0."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        self._ef_init(base, SigmoidTransform())
