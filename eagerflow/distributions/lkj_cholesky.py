"""Lewandowski, Kurowicka and Joe's distribution of correlation matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions.beta import Beta
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.transforms import _correlation_factor
from eagerflow.distributions.utils import (
    _float_if_integer,
    _log_beta,
    _off_zero,
    broadcast_all,
)
from eagerflow.nn import functional as F

__all__ = ["LKJCholesky"]


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix `M`, whose density is `det(M) ** (concentration - 1)`."""

    arg_constraints = MappingProxyType({"concentration": constraints.positive})
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: expected a dim of at least 2, got {dim}")
        self.dim, self.concentration = dim, _float_if_integer(*broadcast_all(concentration))
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """From its partial correlations, which are independent beta variables stretched over (-1, 1)."""
        shapes = (
            F.pad(self._ef_shapes().detach(), (0, 1), value=1).unsqueeze(-2).expand(self._extended_shape())
        )
        share = Beta(shapes, shapes, validate_args=False).sample(sample_shape)
        factor = _correlation_factor(2 * share - 1, (4 * share * (1 - share)).log() / 2)
        dtype = self.concentration.dtype
        return factor.tril(-1).to(dtype) + _off_zero(factor.diagonal(0, -2, -1), dtype).diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        shapes, diagonal = self._ef_shapes(), self._ef_checked(value).diagonal(0, -2, -1)[..., 1:]
        counts = ef.arange(self.dim - 1, 0, -1, device=shapes.device)
        volume = (counts * ((2 * shapes - 1) * math.log(2) + _log_beta(shapes, shapes))).sum(-1)
        powers = 2 * self.concentration.unsqueeze(-1) + counts - 3
        return powers.xlogy(diagonal).sum(-1) - volume.to(self.concentration.dtype)

    def _ef_shapes(self) -> Tensor:
        """Of the beta variables in each column."""
        later = ef.arange(self.dim - 2, -1, -1, dtype=ef.float64, device=self.concentration.device)
        return self.concentration.unsqueeze(-1) + later / 2
