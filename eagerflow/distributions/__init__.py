"""Probability distributions. All their draws come from the default generator."""

from eagerflow.distributions import constraint_registry, constraints, kl, transforms, utils
from eagerflow.distributions.bernoulli import Bernoulli
from eagerflow.distributions.beta import Beta
from eagerflow.distributions.binomial import Binomial
from eagerflow.distributions.categorical import Categorical
from eagerflow.distributions.cauchy import Cauchy
from eagerflow.distributions.chi2 import Chi2
from eagerflow.distributions.constraint_registry import biject_to, transform_to
from eagerflow.distributions.continuous_bernoulli import ContinuousBernoulli
from eagerflow.distributions.dirichlet import Dirichlet
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.exp_family import ExponentialFamily
from eagerflow.distributions.exponential import Exponential
from eagerflow.distributions.fishersnedecor import FisherSnedecor
from eagerflow.distributions.gamma import Gamma
from eagerflow.distributions.generalized_pareto import GeneralizedPareto
from eagerflow.distributions.geometric import Geometric
from eagerflow.distributions.gumbel import Gumbel
from eagerflow.distributions.half_cauchy import HalfCauchy
from eagerflow.distributions.half_normal import HalfNormal
from eagerflow.distributions.independent import Independent
from eagerflow.distributions.inverse_gamma import InverseGamma
from eagerflow.distributions.kl import kl_divergence, register_kl
from eagerflow.distributions.kumaraswamy import Kumaraswamy
from eagerflow.distributions.laplace import Laplace
from eagerflow.distributions.lkj_cholesky import LKJCholesky
from eagerflow.distributions.log_normal import LogNormal
from eagerflow.distributions.logistic_normal import LogisticNormal
from eagerflow.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from eagerflow.distributions.mixture_same_family import MixtureSameFamily
from eagerflow.distributions.multinomial import Multinomial
from eagerflow.distributions.multivariate_normal import MultivariateNormal
from eagerflow.distributions.negative_binomial import NegativeBinomial
from eagerflow.distributions.normal import Normal
from eagerflow.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from eagerflow.distributions.pareto import Pareto
from eagerflow.distributions.poisson import Poisson
from eagerflow.distributions.relaxed_bernoulli import RelaxedBernoulli
from eagerflow.distributions.relaxed_categorical import RelaxedOneHotCategorical
from eagerflow.distributions.studentT import StudentT
from eagerflow.distributions.transformed_distribution import TransformedDistribution
from eagerflow.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from eagerflow.distributions.uniform import Uniform
from eagerflow.distributions.von_mises import VonMises
from eagerflow.distributions.weibull import Weibull
from eagerflow.distributions.wishart import Wishart

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "ContinuousBernoulli",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "InverseGamma",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "LowerCholeskyTransform",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "biject_to",
    "constraint_registry",
    "constraints",
    "identity_transform",
    "kl",
    "kl_divergence",
    "register_kl",
    "transform_to",
    "transforms",
    "utils",
]
