"""The beta distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.dirichlet import Dirichlet
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.utils import _log_beta, broadcast_all

__all__ = ["Beta"]


class Beta(ExponentialFamily):
    """A distribution on (0, 1). `concentration1` draws it towards 1, and `concentration0` towards 0."""

    arg_constraints = MappingProxyType(
        {"concentration1": constraints.positive, "concentration0": constraints.positive}
    )
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = pair = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(ef.stack(pair, -1), validate_args=False)
        super().__init__(self._dirichlet.batch_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0].contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ef.stack([self._ef_checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        x, y = natural_params
        return _log_beta(x, y)
