"""Differentiable stand-ins for the one-hot categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.draws import open_unit
from eagerflow._ops.create.from_data import as_tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import OverCategories
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions._relaxed import Relaxed
from eagerflow.distributions.categorical import Categorical
from eagerflow.distributions.transforms import ExpTransform

__all__ = ["ExpRelaxedCategorical", "RelaxedOneHotCategorical"]


class ExpRelaxedCategorical(OverCategories):
    """The log softmax of the logits plus Gumbel noise, over the temperature."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._ef_init(Categorical(probs, logits, validate_args))

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = open_unit(self.logits._ef_memory.spec.like(self._extended_shape(sample_shape)))
        return ((self.logits - (-uniform.log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, temperature = (
            self._event_shape[0],
            as_tensor(self.temperature, self.logits.dtype, self.logits.device),
        )
        scores = (self.logits - self._ef_checked(value) * temperature).log_softmax(-1)
        return (scores + temperature.log() * ((count - 1) / count)).sum(-1) + math.lgamma(count)


class RelaxedOneHotCategorical(Relaxed):
    """A point of the simplex, which becomes a one-hot draw as `temperature` falls to 0."""

    arg_constraints = OverCategories.arg_constraints
    support = constraints.simplex

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._ef_init(ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform())
