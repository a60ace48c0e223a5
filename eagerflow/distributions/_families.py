"""What several distributions share.

A base that PyTorch lacks has `_ef_init` and no `__init__`: a program that calls
`super(Normal, self).__init__` means that of `Distribution`.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.draws import open_unit
from eagerflow._ops.pointwise.arithmetic import weighted
from eagerflow.distributions import constraints
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.utils import (
    _float_if_integer,
    _widened,
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from eagerflow.nn import functional as F


class LocationScale(Distribution):
    """`loc + scale * z`. A subclass describes the standard variable `z`."""

    arg_constraints = MappingProxyType({"loc": constraints.real, "scale": constraints.positive})
    support = constraints.real
    has_rsample = True
    _ef_mean: Any = 0.0
    _ef_variance: Any
    _ef_entropy: Any

    def _ef_init(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._ef_mean if self._ef_mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._ef_variance

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = self._ef_draw(self._extended_shape(sample_shape), _widened(self.loc).dtype)
        dtype = ef.promote_types(_float_if_integer(self.loc).dtype, self.scale.dtype)
        return (self.loc + self.scale * standard).to(dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._ef_log_density((self._ef_checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._ef_cdf((self._ef_checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._ef_icdf(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._ef_entropy

    def _ef_draw(self, shape: Sequence[int], dtype: ef.dtype) -> Tensor:
        return self._ef_icdf(open_unit(self.loc._ef_memory.spec.like(shape, dtype)))

    def _ef_log_density(self, z: Tensor) -> Tensor:
        raise self._ef_lacks("log_prob")

    def _ef_cdf(self, z: Tensor) -> Tensor:
        raise self._ef_lacks("cdf")

    def _ef_icdf(self, p: Tensor) -> Tensor:
        raise self._ef_lacks("icdf")


class Trials(Distribution):
    """A distribution of trials whose chances are given as either `probs` or `logits`, and read as both."""

    arg_constraints = MappingProxyType({"probs": constraints.unit_interval, "logits": constraints.real})
    _ef_binary = True

    def _ef_given(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits, but not both")
        self._is_logits = probs is None
        return logits if probs is None else probs

    def _ef_keep(self, chances: Tensor, *, dtype: ef.dtype | None = None) -> None:
        name, chances = "logits" if self._is_logits else "probs", _float_if_integer(chances)
        vars(self)[name] = self._ef_rounded_attribute(name, chances, dtype) if dtype else chances

    @property
    def _param(self) -> Tensor:
        return self.logits if self._is_logits else self.probs

    @property
    def param_shape(self) -> ef.Size:
        return self._param.shape

    @lazy_property
    def probs(self) -> Tensor:
        exact = logits_to_probs(self._ef_exact("logits"), self._ef_binary)
        return self._ef_rounded_attribute("probs", exact, self.logits.dtype)

    @lazy_property
    def logits(self) -> Tensor:
        exact = probs_to_logits(self._ef_exact("probs"), self._ef_binary)
        return self._ef_rounded_attribute("logits", exact, self.probs.dtype)

    def _ef_log_chances(self) -> tuple[Tensor, Tensor]:
        """The log probabilities of success and of failure."""
        return F.logsigmoid(self.logits), F.logsigmoid(-self.logits)

    def _ef_waits_and_hazard(self, sample_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Exponential times, and how long a trial lasts if it succeeds when such a time falls within it."""
        given = _widened(self._param.detach())
        hazard = F.softplus(given, 1, 40) if self._is_logits else -(-given).log1p()
        return given.new_empty(self._extended_shape(sample_shape)).exponential_(), hazard

    def _ef_trial_entropy(self) -> Tensor:
        success, failure = self._ef_log_chances()
        return -(weighted(self.probs, success) + weighted(1 - self.probs, failure))


class OverCategories(Distribution):
    """A distribution of vectors, made from the draws of a `Categorical`."""

    arg_constraints = MappingProxyType({"probs": constraints.simplex, "logits": constraints.real_vector})

    def _ef_init(self, categorical: Any) -> None:
        self._categorical = categorical
        super().__init__(categorical.batch_shape, categorical.param_shape[-1:], validate_args=False)
        self._validate_args = categorical._validate_args  # which has checked the parameters

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def param_shape(self) -> ef.Size:
        return self._categorical.param_shape

    def _ef_counts(self, draws: Tensor) -> Tensor:
        """How often each category occurs along the last dimension."""
        ones = self._categorical._param.new_ones(draws.shape)
        return ones.new_zeros(draws.shape[:-1] + self._event_shape).scatter_add_(-1, draws, ones)


class ByHazard(Distribution):
    """A distribution given by its cumulative hazard, `-log(1 - cdf)`, which is an exponential variable."""

    has_rsample = True

    @on_twins
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        like = getattr(self, next(iter(self.arg_constraints)))
        return self._ef_at_hazard(like.new_empty(self._extended_shape(sample_shape)).exponential_())

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self._ef_hazard(self._ef_checked(value))).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._ef_at_hazard(-(-value).log1p())

    def _ef_hazard(self, value: Tensor) -> Tensor:
        raise self._ef_lacks("cdf")

    def _ef_at_hazard(self, hazard: Tensor) -> Tensor:
        raise self._ef_lacks("icdf")
