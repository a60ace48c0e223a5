"""The categorical distribution, as one-hot vectors."""

from __future__ import annotations

from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import OverCategories
from eagerflow.distributions.categorical import Categorical

__all__ = ["OneHotCategorical", "OneHotCategoricalStraightThrough"]


class OneHotCategorical(OverCategories):
    """A vector of zeros with a 1 at an index drawn from `probs` or `logits`."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._ef_init(Categorical(probs, logits, validate_args))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._ef_counts(self._categorical.mode.unsqueeze(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._ef_counts(self._categorical.sample(sample_shape).unsqueeze(-1))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._ef_checked(value).max(-1)[1])

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._ef_enumerated(
            ef.eye(self._event_shape[0], dtype=self.probs.dtype, device=self.probs.device), expand
        )


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
