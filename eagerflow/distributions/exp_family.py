"""Distributions whose log density is linear in some statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._pullback import Pullback
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.utils import (
    _sum_rightmost,
)

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """A density `exp(<t(x), theta> - A(theta) + k(x))`.

    A subclass gives `theta` as `_natural_params`, `A` as `_log_normalizer` and the mean of `k` as
    `_mean_carrier_measure`. The entropy, and the divergence within the class, follow by differentiating `A`.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._ef_lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Any) -> Tensor:
        raise self._ef_lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise self._ef_lacks("_mean_carrier_measure")

    def entropy(self) -> Tensor:
        origin = [each.new_zeros(()) for each in self._natural_params]
        return self._ef_tangent(origin) - self._mean_carrier_measure

    def _ef_tangent(self, point: Sequence[Tensor]) -> Tensor:
        """The value at `point` of the plane that touches the log normalizer at this distribution."""
        given = self._natural_params
        pullback = Pullback(
            given
        )  # its derivatives are partial even where one parameter was made from another
        with pullback.recording():
            height = self._log_normalizer(*pullback.inputs)
        pullback.finish([height])
        slopes, total = pullback([ef.ones_like(height)]), pullback.released(height)
        for slope, here, there in zip(slopes, given, point):
            total = total + _sum_rightmost(slope * (there - here), here.ndim - height.ndim)
        return total
