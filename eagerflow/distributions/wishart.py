"""The Wishart distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._covariance import WithCovariance, solve_lower
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.chi2 import Chi2
from eagerflow.distributions.exp_family import ExponentialFamily

__all__ = ["Wishart"]


class Wishart(WithCovariance, ExponentialFamily):
    """The sum of the outer products of `df` centred normal vectors, whose spread one matrix gives."""

    arg_constraints = MappingProxyType({"df": constraints.positive, **WithCovariance.arg_constraints})
    support = constraints.positive_definite
    _mean_carrier_measure = 0
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._ef_given(covariance_matrix, precision_matrix, scale_tril)
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"Wishart: expected {name} of shape (..., n, n), got {tuple(matrix.shape)}")
        df = as_tensor(df, matrix.dtype, matrix.device)
        self._ef_require("parameter df", constraints.greater_than(matrix.shape[-1] - 1), df)
        self.df = df.expand(ef.broadcast_shapes(df.shape, matrix.shape[:-2]))
        self._ef_init(name, matrix, self.df.shape, matrix.shape[-2:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self._event_shape[0] - 1
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = self.covariance_matrix.square() + diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * products

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """By Bartlett's decomposition, which draws the Cholesky factor."""
        diagonal = Chi2(self._ef_freedoms(), validate_args=False).rsample(sample_shape).sqrt()
        below = diagonal.new_empty(self._extended_shape(sample_shape)).normal_().tril(-1)
        factor = self._unbroadcasted_scale_tril @ (below + diagonal.diag_embed())
        return factor @ factor.mT

    _bartlett_sampling = rsample  # peft calls it

    def log_prob(self, value: Tensor) -> Tensor:
        value, size, lower = self._ef_checked(value), self._event_shape[0], self._unbroadcasted_scale_tril
        trace = solve_lower(lower, solve_lower(lower, value).mT).diagonal(0, -2, -1).sum(-1)
        return ((self.df - size - 1) * ef.linalg.slogdet(value)[1] - trace) / 2 - self._ef_log_normalizer()

    def entropy(self) -> Tensor:
        size = self._event_shape[0]
        mean_log_det = (
            (self._ef_freedoms() / 2).digamma().sum(-1) + size * math.log(2) + 2 * self._ef_log_volume()
        )
        return self._ef_log_normalizer() + (self.df * size - (self.df - size - 1) * mean_log_det) / 2

    def _ef_freedoms(self) -> Tensor:
        return self.df.unsqueeze(-1) - ef.arange(self._event_shape[0], device=self.df.device)

    def _ef_log_normalizer(self) -> Tensor:
        size = self._event_shape[0]
        return self.df * (size * math.log(2) / 2 + self._ef_log_volume()) + (self.df / 2).mvlgamma(size)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.precision_matrix / -2, (self.df - self._event_shape[0] - 1) / 2

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        x, y = natural_params
        half_df = y + (self._event_shape[0] + 1) / 2
        return half_df.mvlgamma(self._event_shape[0]) - half_df * ef.linalg.slogdet(-x)[1]
