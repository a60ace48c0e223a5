"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.sampling import standard_gamma
from eagerflow.distributions import constraints
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.utils import _float_if_integer, _off_zero, _widened
from eagerflow.nn import functional as F

__all__ = ["Dirichlet"]


class Dirichlet(ExponentialFamily):
    """A distribution of probability vectors, with a `concentration` for each element."""

    arg_constraints = MappingProxyType({"concentration": constraints.independent(constraints.positive, 1)})
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: concentration must have at least one dimension")
        self.concentration = _float_if_integer(concentration)
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = F.one_hot(self.concentration.argmax(-1), self._event_shape[0]).to(excess.dtype)
        excess = corner.where((self.concentration < 1).all(-1, True), excess)
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Gamma(a) is Gamma(a + 1) * U ** (1 / a). In logarithms that cannot underflow for a small `a`.
        shape = self.concentration.double().expand(self._extended_shape(sample_shape))
        boosted = standard_gamma(shape + 1)
        waits = _widened(self.concentration).new_empty(shape.shape).exponential_()
        logarithms = boosted.log() - waits / shape.clamp(min=1e-300)
        return _off_zero(logarithms.softmax(-1), self.concentration.dtype).clamp(
            max=1 - ef.finfo(self.concentration.dtype).eps / 2
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._ef_checked(value)).sum(-1) - self._ef_log_normalizer()

    def entropy(self) -> Tensor:
        return self._ef_log_normalizer() - ((self.concentration - 1) * self._ef_mean_log()).sum(-1)

    def _ef_log_normalizer(self) -> Tensor:
        return self._log_normalizer(self.concentration)

    def _ef_mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        (x,) = natural_params
        return x.lgamma().sum(-1) - x.sum(-1).lgamma()
