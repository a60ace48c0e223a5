"""The distribution of a function of a random variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.independent import Independent
from eagerflow.distributions.transforms import ComposeTransform, Transform, _with_event_dim
from eagerflow.distributions.utils import _sum_rightmost

__all__ = ["TransformedDistribution"]


def _of_base(name: str) -> Any:
    """A parameter that `base_dist` holds, so that a change to it is seen."""
    return property(
        lambda self: getattr(self.base_dist, name), lambda self, value: setattr(self.base_dist, name, value)
    )


class TransformedDistribution(Distribution):
    """A draw from `base_distribution`, passed through each of the `transforms`."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(
            isinstance(each, Transform) for each in self.transforms
        ):
            raise ValueError(
                f"TransformedDistribution: expected a Transform or a list of them, got {transforms!r}"
            )
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape, depth, needed = base._extended_shape(), len(base.event_shape), whole.domain.event_dim
        if len(shape) < needed:
            raise ValueError(
                f"TransformedDistribution: the transforms need {needed} dimensions, got shape {shape}"
            )
        result = whole.forward_shape(shape)
        if (expanded := whole.inverse_shape(result)) != shape:
            base = base.expand(expanded[: len(expanded) - depth])
        self.base_dist = Independent(base, needed - depth) if needed > depth else base
        self.has_rsample = base.has_rsample
        kept = len(result) - whole.codomain.event_dim - max(0, depth - needed)
        super().__init__(result[:kept], result[kept:], validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        if not self.transforms:
            return self.base_dist.support
        return _with_event_dim(self.transforms[-1].codomain, len(self._event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with ef.no_grad():
            return self._ef_whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._ef_whole(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, depth = self._ef_checked(value), len(self._event_shape)
        stretch: Any = 0
        for transform in reversed(self.transforms):
            x, beyond = transform.inv(y), depth - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(x, y), beyond)
            y, depth = x, beyond + transform.domain.event_dim
        return _sum_rightmost(self.base_dist.log_prob(y), depth - len(self.base_dist.event_shape)) - stretch

    def cdf(self, value: Tensor) -> Tensor:
        return self._ef_reflected(self.base_dist.cdf(self._ef_whole.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._ef_whole(self.base_dist.icdf(self._ef_reflected(value)))

    @property
    def _ef_whole(self) -> ComposeTransform:
        return ComposeTransform(self.transforms)

    def _ef_reflected(self, probability: Tensor) -> Tensor:
        """A falling transform swaps the tails."""
        sign = self._ef_whole.sign
        return sign * probability + (1 - sign) / 2
