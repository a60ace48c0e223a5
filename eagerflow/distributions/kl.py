"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import eagerflow as ef
from eagerflow._core.homes import is_built_in
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere
from eagerflow.distributions._covariance import NormalVector
from eagerflow.distributions._cross_entropy import CROSS_ENTROPIES, reaches_beyond
from eagerflow.distributions._families import Trials
from eagerflow.distributions._precision import on_twins
from eagerflow.distributions.bernoulli import Bernoulli
from eagerflow.distributions.beta import Beta
from eagerflow.distributions.binomial import Binomial
from eagerflow.distributions.categorical import Categorical
from eagerflow.distributions.cauchy import Cauchy
from eagerflow.distributions.continuous_bernoulli import ContinuousBernoulli
from eagerflow.distributions.dirichlet import Dirichlet
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.exponential import Exponential
from eagerflow.distributions.gamma import Gamma
from eagerflow.distributions.geometric import Geometric
from eagerflow.distributions.gumbel import Gumbel
from eagerflow.distributions.independent import Independent
from eagerflow.distributions.laplace import Laplace
from eagerflow.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from eagerflow.distributions.multivariate_normal import MultivariateNormal
from eagerflow.distributions.normal import Normal
from eagerflow.distributions.one_hot_categorical import OneHotCategorical
from eagerflow.distributions.pareto import Pareto
from eagerflow.distributions.poisson import Poisson
from eagerflow.distributions.transformed_distribution import TransformedDistribution
from eagerflow.distributions.uniform import Uniform
from eagerflow.distributions.utils import _sum_rightmost

__all__ = ["kl_divergence", "register_kl"]


_Rule = TypeVar("_Rule", bound=Callable[..., Tensor])
_RULES: dict[tuple[type, type], Callable[..., Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """A decorator for `function(p, q)`, the divergence between these two classes and their subclasses."""
    if not all(isinstance(each, type) and issubclass(each, Distribution) for each in (type_p, type_q)):
        raise TypeError(f"register_kl: expected two subclasses of Distribution, got {type_p} and {type_q}")

    def register(rule: _Rule) -> _Rule:
        _RULES[type_p, type_q] = on_twins(rule) if is_built_in(rule) else rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) for each distribution of the batch, by the rule nearest to p's class, then to q's."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise _no_rule(p, q)


def _no_rule(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: no rule for this {type(p).__name__} and {type(q).__name__}; add one with register_kl"
    )


def _term(p: Tensor, q: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's share: nothing if `p` rules it out, and otherwise infinite if `q` does."""
    impossible = (p == 0) | log_q.isinf()
    share = p * (log_p.where(~impossible, 0) - log_q.where(~impossible, 0))
    return share.masked_fill((q == 0) & (p != 0), math.inf)


def _possible(q: Trials, chance: Tensor, logarithm: Tensor) -> Tensor:
    """Zero just where an outcome is ruled out: a finite logit is not, though its probability underflows."""
    return ~logarithm.isinf() if q._is_logits else chance


def _one_trial(p: Trials, q: Trials) -> Tensor:
    outcomes = zip((p.probs, 1 - p.probs), (q.probs, 1 - q.probs), p._ef_log_chances(), q._ef_log_chances())
    success, failure = (_term(a, _possible(q, b, log_b), log_a, log_b) for a, b, log_a, log_b in outcomes)
    return success + failure


register_kl(Bernoulli, Bernoulli)(_one_trial)


@register_kl(Binomial, Binomial)
def _(p: Binomial, q: Binomial) -> Tensor:
    if holds_anywhere(p.total_count < q.total_count):
        raise _no_rule(p, q)
    return (p.total_count * _one_trial(p, q)).where(p.total_count == q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _(p: Geometric, q: Geometric) -> Tensor:
    return _one_trial(p, q) / p.probs


@register_kl(Categorical, Categorical)
def _(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, _possible(q, q.probs, q.logits), p.logits, q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return kl_divergence(p._categorical, q._categorical)


@register_kl(Poisson, Poisson)
def _(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) - p.rate + q.rate


@register_kl(Normal, Normal)
def _(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


@register_kl(Normal, Laplace)
def _(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_gap = p.scale * math.sqrt(2) * ((-z.square()).exp() / math.sqrt(math.pi) + z * z.erf())
    return mean_gap / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
def _(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Gamma, Gamma)
def _(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _(p: Dirichlet, q: Dirichlet) -> Tensor:
    return (
        q._ef_log_normalizer()
        - p._ef_log_normalizer()
        + ((p.concentration - q.concentration) * p._ef_mean_log()).sum(-1)
    )


@register_kl(Beta, Beta)
def _(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._dirichlet, q._dirichlet)


@register_kl(Bernoulli, Poisson)
def _(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(ExponentialFamily, ExponentialFamily)
def _(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _no_rule(p, q)
    return q._log_normalizer(*q._natural_params) - p._ef_tangent(q._natural_params)


def _between_normal_vectors(p: Any, q: NormalVector) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the events have shapes {p.event_shape} and {q.event_shape}")
    if isinstance(p, LowRankMultivariateNormal):
        own = (p._unbroadcasted_cov_diag * q._ef_precision_diagonal()).sum(-1)
        spread = own + q._ef_squared_norm(p._unbroadcasted_cov_factor)
    else:
        spread = q._ef_squared_norm(p._unbroadcasted_scale_tril)
    distance = q._ef_squared_distance(p.loc)
    return (spread + distance - p.event_shape[0]) / 2 + q._ef_log_volume() - p._ef_log_volume()


def _by_cross_entropy(p: Distribution, q: Distribution) -> Tensor:
    cross_entropy = next(CROSS_ENTROPIES[each] for each in type(q).__mro__ if each in CROSS_ENTROPIES)
    return (cross_entropy(q, p) - p.entropy()).masked_fill(reaches_beyond(p, q), math.inf)


def _infinite(p: Distribution, q: Distribution) -> Tensor:
    """`p` always has values that `q` rules out."""
    return ef.full_like(ef.broadcast_tensors(p.mean, q.mean)[0], math.inf)


def _register_each(rule: Callable[..., Tensor], firsts: Iterable[type], seconds: Iterable[type]) -> None:
    for pair in itertools.product(firsts, seconds):
        register_kl(*pair)(rule)


_VECTORS = MultivariateNormal, LowRankMultivariateNormal
_BOUNDED, _FROM_ZERO = (Beta, ContinuousBernoulli, Uniform), (Exponential, Gamma)
_UNBOUNDED = Gumbel, Laplace, Normal

_register_each(_between_normal_vectors, _VECTORS, _VECTORS)
_register_each(_infinite, (*_FROM_ZERO, Pareto, *_UNBOUNDED), _BOUNDED)
_register_each(_infinite, (Beta, ContinuousBernoulli, *_FROM_ZERO, *_UNBOUNDED), [Pareto])
_register_each(_infinite, _UNBOUNDED, _FROM_ZERO)
_register_each(_infinite, [Poisson], (Bernoulli, Binomial))
_register_each(_by_cross_entropy, _BOUNDED, (ContinuousBernoulli, Uniform))
_register_each(_by_cross_entropy, (*_BOUNDED, *_FROM_ZERO, Pareto), [Exponential])
_register_each(_by_cross_entropy, (*_BOUNDED, *_FROM_ZERO, Pareto, Gumbel, Laplace), [Normal])
_register_each(_by_cross_entropy, (Beta, Uniform, Exponential, Pareto), [Gamma])
_register_each(_by_cross_entropy, (Uniform, *_FROM_ZERO, Gumbel, Normal), [Gumbel])
_register_each(_by_cross_entropy, (Uniform, Pareto), [Pareto])
_register_each(_by_cross_entropy, [Uniform], [Beta])


@register_kl(Independent, Independent)
def _(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_rule(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_rule(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
