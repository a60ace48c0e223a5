"""The continuous Bernoulli distribution."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._families import Trials
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.utils import (
    broadcast_all,
)

__all__ = ["ContinuousBernoulli"]

_Formula = Callable[[Tensor], Tensor]


class ContinuousBernoulli(Trials, ExponentialFamily):
    """A number from 0 to 1 with a density proportional to `probs ** x * (1 - probs) ** (1 - x)`.

    Its formulas are 0 / 0 where `probs` is a half, so series replace them for the `probs` within `lims`.
    """

    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._ef_keep(*broadcast_all(self._ef_given(probs, logits)))
        self._lims = lims
        super().__init__(self.param_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._ef_either(
            self.logits, lambda t: 1 / 2 + t / 12 - t**3 / 720, lambda t: (1 + 1 / (t / 2).tanh()) / 2 - 1 / t
        )

    @property
    def variance(self) -> Tensor:
        return self._ef_either(
            self.logits,
            lambda t: 1 / 12 - t**2 / 240 + t**4 / 6048,
            lambda t: t**-2 - (-t.abs()).exp() / (-t.abs()).expm1().square(),
        )

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        # Measured from the likelier end, where the two terms would otherwise cancel.
        steepness, rising = self.logits.where(self.logits > 0, -self.logits), self.logits > 0
        return -steepness * (1 - self._ef_checked(value)).where(rising, value) - self._log_normalizer(
            -steepness
        )

    def cdf(self, value: Tensor) -> Tensor:
        x = self._ef_checked(value).double().clamp(0, 1)
        return self._ef_either(
            self.logits,
            lambda t: x * (1 + t * (x - 1) * (1 / 2 + t * (2 * x - 1) / 12)),
            lambda t: (t.clamp(min=0) * (x - 1)).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1(),
        )

    def icdf(self, value: Tensor) -> Tensor:
        p = value.double()

        def quantile(t: Tensor) -> Tensor:
            return (t > 0) + ((1 - p).where(t > 0, p) * (-t.abs()).expm1()).log1p() / t

        return self._ef_either(
            self.logits, lambda t: p * (1 + t * (1 - p) * (1 / 2 + t * (1 - 2 * p) / 6)), quantile
        ).clamp(0, 1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return self._ef_either(
            natural_params[0],
            lambda t: t / 2 + t**2 / 24 - t**4 / 2880,
            lambda t: t.clamp(min=0) + (-(-t.abs()).expm1() / t.abs()).log(),
        )

    def _ef_either(self, logits: Tensor, series: _Formula, formula: _Formula) -> Tensor:
        t = logits.double()
        near = constraints.interval(*self._lims).check(t.sigmoid()) | (t == 0)
        return series(t.where(near, 0)).where(near, formula(t.where(~near, 1))).to(logits.dtype)
