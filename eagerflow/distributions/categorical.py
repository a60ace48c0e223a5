"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import OverCategories, Trials
from eagerflow.distributions.utils import _float_if_integer, _widened, broadcast_all

__all__ = ["Categorical"]


class Categorical(Trials):
    """An index into the last dimension of `probs` or `logits`, which need not be normalized."""

    arg_constraints = OverCategories.arg_constraints
    has_enumerate_support = True
    _ef_binary = False

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = _float_if_integer(self._ef_given(probs, logits))
        if given.ndim < 1:
            raise ValueError("Categorical: probs or logits must have at least one dimension")
        wide = _widened(given)
        self._ef_keep(
            wide.log_softmax(-1) if self._is_logits else wide / wide.sum(-1, True), dtype=given.dtype
        )
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self._batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, count = self._extended_shape(sample_shape), math.prod(sample_shape)
        if not shape.numel():
            return ef.empty(shape, dtype=ef.int64, device=self.probs.device)
        rows = self._ef_exact("probs").detach().reshape(-1, self._num_events)
        return rows.multinomial(count, replacement=count > 1).T.reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        index, logits = broadcast_all(self._ef_checked(value).long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=ef.finfo(self.logits.dtype).min)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._ef_enumerated(ef.arange(self._num_events, device=self.probs.device), expand)
