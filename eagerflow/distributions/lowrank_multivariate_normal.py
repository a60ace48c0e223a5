"""A normal vector with a few shared factors."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._covariance import NormalVector, solve_lower
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.utils import (
    _widened,
    lazy_property,
)

__all__ = ["LowRankMultivariateNormal"]


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return ef.einsum("...ij,...j->...i", matrices, vectors)


class LowRankMultivariateNormal(NormalVector):
    """A normal vector with covariance `cov_factor @ cov_factor.mT + cov_diag.diag_embed()`.

    Only the three matrix attributes form anything of that size.
    """

    arg_constraints = MappingProxyType(
        {
            "loc": constraints.real_vector,
            "cov_factor": constraints.independent(constraints.real, 2),
            "cov_diag": constraints.independent(constraints.positive, 1),
        }
    )

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        event = loc.shape[-1:]
        if not event or cov_factor.shape[-2:-1] != event or cov_diag.shape[-1:] != event:
            raise ValueError(
                "LowRankMultivariateNormal: expected loc (..., n), cov_factor (..., n, rank) and cov_diag "
                f"(..., n), got {tuple(loc.shape)}, {tuple(cov_factor.shape)} and {tuple(cov_diag.shape)}"
            )
        batch = ef.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand(*batch, -1), cov_diag.expand(*batch, -1)
        self.cov_factor = cov_factor.expand(*batch, -1, -1)
        super().__init__(batch, event, validate_args)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        with ef.autocast(loc.device.type, enabled=False):
            scaled = _widened(cov_factor) * _widened(cov_diag).rsqrt().unsqueeze(-1)
            exact = ef.linalg.cholesky(
                scaled.mT @ scaled + ef.eye(scaled.shape[-1], dtype=scaled.dtype, device=loc.device)
            )
        self._capacitance_tril = self._ef_rounded_attribute("_capacitance_tril", exact, cov_factor.dtype)

    @property
    def variance(self) -> Tensor:
        shared = self._unbroadcasted_cov_factor.square().sum(-1)
        return (shared + self._unbroadcasted_cov_diag).expand(self._extended_shape())

    @lazy_property
    @on_twins
    def covariance_matrix(self) -> Tensor:
        return self._ef_covariance().expand(*self._batch_shape, -1, -1)

    @lazy_property
    @on_twins
    def scale_tril(self) -> Tensor:
        return ef.linalg.cholesky(self._ef_covariance()).expand(*self._batch_shape, -1, -1)

    @lazy_property
    @on_twins
    def precision_matrix(self) -> Tensor:
        correction = self._ef_correction()
        matrix = (1 / self._unbroadcasted_cov_diag).diag_embed() - correction.mT @ correction
        return matrix.expand(*self._batch_shape, -1, -1)

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, factor = self._extended_shape(sample_shape), self._unbroadcasted_cov_factor
        shared, own = (
            self.loc.new_empty(*shape[:-1], size).normal_() for size in (factor.shape[-1], shape[-1])
        )
        return self.loc + _times(factor, shared) + self._unbroadcasted_cov_diag.sqrt() * own

    def _ef_covariance(self) -> Tensor:
        factor = self._unbroadcasted_cov_factor
        return factor @ factor.mT + self._unbroadcasted_cov_diag.diag_embed()

    def _ef_correction(self) -> Tensor:
        """`C` of shape (rank, n). By Woodbury's identity the precision is `diag(1 / cov_diag) - C.mT @ C`."""
        scaled = self._unbroadcasted_cov_factor.mT / self._unbroadcasted_cov_diag.unsqueeze(-2)
        return solve_lower(self._capacitance_tril, scaled)

    def _ef_log_volume(self) -> Tensor:
        shared = self._capacitance_tril.diagonal(0, -2, -1).log().sum(-1)
        return shared + self._unbroadcasted_cov_diag.log().sum(-1) / 2

    def _ef_squared_distance(self, value: Tensor) -> Tensor:
        gap = value - self.loc
        return (gap.square() / self._unbroadcasted_cov_diag).sum(-1) - _times(
            self._ef_correction(), gap
        ).square().sum(-1)

    def _ef_squared_norm(self, columns: Tensor) -> Tensor:
        whole = (columns.square() / self._unbroadcasted_cov_diag.unsqueeze(-1)).sum((-2, -1))
        return whole - (self._ef_correction() @ columns).square().sum((-2, -1))

    def _ef_precision_diagonal(self) -> Tensor:
        return 1 / self._unbroadcasted_cov_diag - self._ef_correction().square().sum(-2)
