"""The gamma distribution."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_tensor
from eagerflow._ops.create.sampling import gamma_sample_slope, standard_gamma
from eagerflow.autograd.function import Function
from eagerflow.distributions import constraints
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.utils import _float_if_integer, _off_zero, broadcast_all

__all__ = ["Gamma"]


class _StandardCdf(Function):
    """`igamma`, with a gradient for the concentration too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(concentration: Tensor, x: Tensor) -> Tensor:
        return concentration.igamma(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor]:
        concentration, x = ctx.saved_tensors
        along_x = grads[0] * Gamma(concentration, 1, validate_args=False).log_prob(x).exp()
        if not ctx.needs_input_grad[0]:
            return None, along_x
        slope = gamma_sample_slope(concentration, concentration.double().digamma(), x)
        return (-slope * along_x).masked_fill(x == 0, 0), along_x


class Gamma(ExponentialFamily):
    """The gamma distribution with shape `concentration` and inverse scale `rate`."""

    arg_constraints = MappingProxyType({"concentration": constraints.positive, "rate": constraints.positive})
    support = constraints.nonnegative
    _mean_carrier_measure = 0
    has_rsample = True

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = map(_float_if_integer, broadcast_all(concentration, rate))
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = standard_gamma(self.concentration.double().expand(self._extended_shape(sample_shape)))
        return _off_zero(standard / self.rate, ef.promote_types(self.concentration.dtype, self.rate.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        value, shape = self._ef_checked(as_tensor(value, dtype=self.rate.dtype)), self.concentration
        return shape * self.rate.log() + (shape - 1).xlogy(value) - self.rate * value - shape.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return _StandardCdf.apply(*broadcast_all(self.concentration, self.rate * self._ef_checked(value)))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration - 1, -self.rate

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        x, y = natural_params
        return (x + 1).lgamma() - (x + 1) * (-y).log()
