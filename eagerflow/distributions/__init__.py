"""Probability distributions. All their draws come from the default generator."""

from eagerflow.distributions import constraints, kl, transforms, utils
from eagerflow.distributions.bernoulli import Bernoulli
from eagerflow.distributions.beta import Beta
from eagerflow.distributions.binomial import Binomial
from eagerflow.distributions.categorical import Categorical
from eagerflow.distributions.cauchy import Cauchy
from eagerflow.distributions.chi2 import Chi2
from eagerflow.distributions.dirichlet import Dirichlet
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.exponential import Exponential
from eagerflow.distributions.gamma import Gamma
from eagerflow.distributions.geometric import Geometric
from eagerflow.distributions.gumbel import Gumbel
from eagerflow.distributions.half_normal import HalfNormal
from eagerflow.distributions.independent import Independent
from eagerflow.distributions.kl import kl_divergence, register_kl
from eagerflow.distributions.laplace import Laplace
from eagerflow.distributions.log_normal import LogNormal
from eagerflow.distributions.mixture_same_family import MixtureSameFamily
from eagerflow.distributions.multinomial import Multinomial
from eagerflow.distributions.multivariate_normal import MultivariateNormal
from eagerflow.distributions.negative_binomial import NegativeBinomial
from eagerflow.distributions.normal import Normal
from eagerflow.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from eagerflow.distributions.poisson import Poisson
from eagerflow.distributions.relaxed_bernoulli import RelaxedBernoulli
from eagerflow.distributions.relaxed_categorical import RelaxedOneHotCategorical
from eagerflow.distributions.studentT import StudentT
from eagerflow.distributions.transformed_distribution import TransformedDistribution
from eagerflow.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from eagerflow.distributions.uniform import Uniform
from eagerflow.distributions.wishart import Wishart

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfNormal",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "SigmoidTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "Wishart",
    "constraints",
    "identity_transform",
    "kl",
    "kl_divergence",
    "register_kl",
    "transforms",
    "utils",
]
