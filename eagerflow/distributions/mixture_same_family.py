"""Mixtures."""

from __future__ import annotations

from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.categorical import Categorical
from eagerflow.distributions.distribution import Distribution

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """A draw from the component, along the last batch dimension, that `mixture_distribution` picks."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, components = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(components, Distribution):
            raise ValueError(
                "MixtureSameFamily: expected a Categorical and a Distribution, "
                f"got {type(weights).__name__} and {type(components).__name__}"
            )
        count, batches = components.batch_shape[-1:], (weights.batch_shape, components.batch_shape[:-1])
        sizes = zip(*(each[::-1] for each in batches))
        if weights.param_shape[-1:] != count or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {tuple(weights.param_shape)} do not fit components "
                f"of batch shape {tuple(components.batch_shape)}"
            )
        batch = ef.broadcast_shapes(*batches)
        self.mixture_distribution = weights if batches[0] == batch else weights.expand(batch)
        self.component_distribution = components if batches[1] == batch else components.expand(batch + count)
        super().__init__(batch, components.event_shape, validate_args)

    @property
    def _ef_dim(self) -> int:
        """The dimension of the components, in their samples."""
        return -1 - len(self.component_distribution.event_shape)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        base = self.component_distribution.support
        return base and constraints.MixtureSameFamilyConstraint(base)

    @property
    def mean(self) -> Tensor:
        return self._ef_average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._ef_average(
            components.variance + (components.mean - self.mean.unsqueeze(self._ef_dim)).square()
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        picks = self._ef_over_event(self.mixture_distribution.sample(sample_shape).unsqueeze(-1))
        index = picks.expand(*picks.shape[: self._ef_dim], 1, *self._event_shape)
        return (
            self.component_distribution.sample(sample_shape).gather(self._ef_dim, index).squeeze(self._ef_dim)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._ef_checked(value).unsqueeze(self._ef_dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        each = self.component_distribution.cdf(value.unsqueeze(self._ef_dim))
        return (each * self.mixture_distribution.probs).sum(-1)

    def _ef_over_event(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(tensor.shape + (1,) * len(self._event_shape))

    def _ef_average(self, values: Tensor) -> Tensor:
        return (values * self._ef_over_event(self.mixture_distribution.probs)).sum(self._ef_dim)
