"""Cross entropies between families, from the means under `p` of the terms of the log density of `q`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions.beta import Beta
from eagerflow.distributions.continuous_bernoulli import ContinuousBernoulli
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.exponential import Exponential
from eagerflow.distributions.gamma import Gamma
from eagerflow.distributions.gumbel import Gumbel
from eagerflow.distributions.normal import Normal
from eagerflow.distributions.pareto import Pareto
from eagerflow.distributions.uniform import Uniform
from eagerflow.distributions.utils import (
    _EULER,
    _log_beta,
    _log_one_minus_exp,
)


def reaches_beyond(p: Distribution, q: Distribution) -> Tensor:
    """Where `p` has values that `q` rules out."""
    (low, high), (floor, ceiling) = (
        (getattr(each.support, "lower_bound", -math.inf), getattr(each.support, "upper_bound", math.inf))
        for each in (p, q)
    )
    return ef.as_tensor((low < floor) | (high > ceiling), device=p.mean.device)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    """Of a uniform variable. One that can be negative gets a finite value, for the caller to mask."""
    low, high = low.where(low >= 0, 1), high.where(low >= 0, 2)
    return (high * high.log() - low * low.where(low > 0, 1).log()) / (high - low) - 1


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    if isinstance(p, Beta):
        return p._dirichlet._ef_mean_log()[..., 0]
    return p.scale.log() + 1 / p.alpha if isinstance(p, Pareto) else -_EULER - p.rate.log()


def _log_mean_decay(p: Any, scale: Tensor) -> Tensor:
    """The logarithm of the mean of `exp(-x / scale)`."""
    if isinstance(p, Uniform):
        width = (p.high - p.low) / scale
        return _log_one_minus_exp(-width) - width.log() - p.low / scale
    if isinstance(p, Normal):
        return (p.scale / scale).square() / 2 - p.loc / scale
    if isinstance(p, Gumbel):
        return (1 + p.scale / scale).lgamma() - p.loc / scale
    return -(p.concentration if isinstance(p, Gamma) else 1) * (1 / (p.rate * scale)).log1p()


def _of_beta(q: Beta, p: Uniform) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return _log_beta(a, b) - (a - 1) * _mean_log(p) - (b - 1) * _mean_log_between(1 - p.high, 1 - p.low)


def _of_gamma(q: Gamma, p: Distribution) -> Tensor:
    shape = q.concentration
    return shape.lgamma() - shape * q.rate.log() - (shape - 1) * _mean_log(p) + q.rate * p.mean


def _of_gumbel(q: Gumbel, p: Distribution) -> Tensor:
    return (p.mean - q.loc) / q.scale + (q.loc / q.scale + _log_mean_decay(p, q.scale)).exp() + q.scale.log()


def _of_normal(q: Normal, p: Distribution) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.entropy() - 1 / 2


CROSS_ENTROPIES: dict[type, Callable[[Any, Any], Tensor]] = {
    Beta: _of_beta,
    ContinuousBernoulli: lambda q, p: q._log_normalizer(q.logits) - q.logits * p.mean,
    Exponential: lambda q, p: q.rate * p.mean - q.rate.log(),
    Gamma: _of_gamma,
    Gumbel: _of_gumbel,
    Normal: _of_normal,
    Pareto: lambda q, p: (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log(),
    Uniform: lambda q, p: q.entropy(),
}
