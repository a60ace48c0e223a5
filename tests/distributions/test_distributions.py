import copy
import itertools
import math

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._ops.create.sampling import gamma_sample_slope

D = ef.distributions


def spread(T, b):
    return b.unsqueeze(-1) * b.unsqueeze(-2) + T.eye(3, dtype=b.dtype)


def transformed(D, a, b, *transforms):
    return D.TransformedDistribution(D.Normal(a, b), list(transforms))


# `a` is real and `b` positive, both of shape (2, 3).
CASES = {
    "Normal": lambda T, D, a, b: D.Normal(a, b[0]),
    "LogNormal": lambda T, D, a, b: D.LogNormal(a, b / 4),
    "HalfNormal": lambda T, D, a, b: D.HalfNormal(b),
    "Uniform": lambda T, D, a, b: D.Uniform(a - 3 * b, a + b),
    "Laplace": lambda T, D, a, b: D.Laplace(a, b),
    "Cauchy": lambda T, D, a, b: D.Cauchy(a, b),
    "Gumbel": lambda T, D, a, b: D.Gumbel(a, b),
    "StudentT": lambda T, D, a, b: D.StudentT(b + 8, a, 2),
    "Exponential": lambda T, D, a, b: D.Exponential(b),
    "Gamma": lambda T, D, a, b: D.Gamma(b, a.exp()),
    "Chi2": lambda T, D, a, b: D.Chi2(b * 3),
    "Beta": lambda T, D, a, b: D.Beta(b + 0.6, a.exp()),
    "Dirichlet": lambda T, D, a, b: D.Dirichlet(b + 0.4),
    "Bernoulli": lambda T, D, a, b: D.Bernoulli(a.sigmoid()),
    "Bernoulli logits": lambda T, D, a, b: D.Bernoulli(logits=a),
    "Binomial": lambda T, D, a, b: D.Binomial(7, logits=a),
    "Geometric": lambda T, D, a, b: D.Geometric(a.sigmoid()),
    "NegativeBinomial": lambda T, D, a, b: D.NegativeBinomial(b * 3, a.sigmoid()),
    "NegativeBinomial logits": lambda T, D, a, b: D.NegativeBinomial(4, logits=a),
    "RelaxedBernoulli": lambda T, D, a, b: D.RelaxedBernoulli(b[0, 0] + 1, logits=a),
    "RelaxedOneHot": lambda T, D, a, b: D.RelaxedOneHotCategorical(b[0, 0] + 1, b),
    "Wishart": lambda T, D, a, b: D.Wishart(a[:, 0] + 7, spread(T, b) / 9),
    "Wishart precision": lambda T, D, a, b: D.Wishart(a[:, 0] + 7, precision_matrix=spread(T, b[0])),
    "HalfCauchy": lambda T, D, a, b: D.HalfCauchy(b),
    "InverseGamma": lambda T, D, a, b: D.InverseGamma(b + 8, a.exp()),
    "Kumaraswamy": lambda T, D, a, b: D.Kumaraswamy(b, a.exp() + 0.5),
    "Pareto": lambda T, D, a, b: D.Pareto(b / 3, a + 12),
    "GeneralizedPareto": lambda T, D, a, b: D.GeneralizedPareto(b, b[0], a / 8 - 0.05),
    "Weibull": lambda T, D, a, b: D.Weibull(a.exp(), b + 0.6),
    "FisherSnedecor": lambda T, D, a, b: D.FisherSnedecor(b * 5, a + 20),
    "VonMises": lambda T, D, a, b: D.VonMises(a * 3, b**3),
    "ContinuousBernoulli": lambda T, D, a, b: D.ContinuousBernoulli(a.sigmoid()),
    "ContinuousBernoulli logits": lambda T, D, a, b: D.ContinuousBernoulli(logits=a * 5),
    "LKJCholesky": lambda T, D, a, b: D.LKJCholesky(4, b),
    "LogisticNormal": lambda T, D, a, b: D.LogisticNormal(a, b),
    "narrow Uniform": lambda T, D, a, b: D.Uniform(b / 4 + a / 9, 0.9),
    "low rank": lambda T, D, a, b: D.LowRankMultivariateNormal(a, a.T * b.T, b),
    "Poisson": lambda T, D, a, b: D.Poisson(b * 8),
    "Categorical": lambda T, D, a, b: D.Categorical(b),
    "Categorical logits": lambda T, D, a, b: D.Categorical(logits=a),
    "OneHotCategorical": lambda T, D, a, b: D.OneHotCategorical(logits=a),
    "Multinomial": lambda T, D, a, b: D.Multinomial(5, b),
    "covariance": lambda T, D, a, b: D.MultivariateNormal(a, spread(T, b)),
    "precision": lambda T, D, a, b: D.MultivariateNormal(a[0], precision_matrix=spread(T, b)),
    "scale_tril": lambda T, D, a, b: D.MultivariateNormal(a, scale_tril=spread(T, b[0]).tril()),
    "Independent": lambda T, D, a, b: D.Independent(D.Normal(a, b), 1),
    "mixture": lambda T, D, a, b: D.MixtureSameFamily(D.Categorical(b), D.Normal(a, b)),
    "vector mixture": lambda T, D, a, b: D.MixtureSameFamily(
        D.Categorical(b[:, 0]), D.Independent(D.Normal(a, b), 1)
    ),
    "tanh": lambda T, D, a, b: transformed(D, a, b / 2, D.TanhTransform(cache_size=1)),
    "falling": lambda T, D, a, b: transformed(D, a[0], 1, D.SigmoidTransform(), D.AffineTransform(a, -b)),
    "composed": lambda T, D, a, b: transformed(
        D, a, b, D.ComposeTransform([D.SoftplusTransform(), D.ExpTransform().inv, D.AffineTransform(1, 2, 1)])
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


def build(T, name, seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    values = rng.uniform(-1, 1, (2, 3)), rng.uniform(0.5, 2, (2, 3))
    leaves = [T.tensor(each.astype(dtype), requires_grad=True) for each in values]
    return CASES[name](T, T.distributions, *leaves), leaves


def with_gradients(T, value, leaves):
    results = [value.detach().numpy()]
    if value.requires_grad and value.isfinite().all():
        grads = T.autograd.grad(value.sin().sum(), leaves, allow_unused=True, retain_graph=True)
        results += [np.zeros((2, 3)) if each is None else each.numpy() for each in grads]
    return results


def assert_same(ours, theirs, what, tolerance=1e-6):
    assert ours[0].shape == theirs[0].shape, what
    for actual, expected in zip(ours, theirs):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=what)


@pytest.fixture
def in_float64():
    """PyTorch's GeneralizedPareto works only in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@each_case
@pytest.mark.usefixtures("in_float64")
@pytest.mark.parametrize("expanded", [False, True])
def test_values_and_gradients_agree_with_pytorch(name, expanded):
    (ours, our_leaves), (theirs, their_leaves) = build(ef, name), build(torch, name)
    if expanded:
        ours, theirs = (each.expand((2, *each.batch_shape)) for each in (ours, theirs))
        if name == "Multinomial":  # PyTorch's has no entropy once it is expanded
            theirs = torch.distributions.Multinomial(theirs.total_count, theirs.probs)
    ef.manual_seed(0)
    sample, expected = ours.sample((4,)), theirs.sample((4,))
    assert (sample.shape, sample.numpy().dtype) == (expected.shape, expected.numpy().dtype)
    assert not sample.requires_grad
    for attribute in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    arguments = {"log_prob": sample.tolist(), "cdf": sample.tolist(), "icdf": [0.1, 0.5, 0.8]}
    for attribute in ("mean", "mode", "variance", "stddev", "entropy", "enumerate_support", *arguments):
        if (name, attribute) == ("Kumaraswamy", "mode"):  # PyTorch's is always NaN
            continue

        def read(T, distribution, leaves, attribute=attribute):
            value = getattr(distribution, attribute)
            if attribute in arguments:
                value = value(T.tensor(arguments[attribute], dtype=T.float64))
            value = value() if callable(value) else value
            differentiable = not (attribute == "cdf" and name in ("Gamma", "Chi2", "InverseGamma"))
            return with_gradients(T, value if differentiable else value.detach(), leaves)

        try:
            reference = read(torch, theirs, their_leaves)
        except NotImplementedError:
            continue
        tolerance = 1e-5 if name == "VonMises" else 1e-6  # PyTorch approximates the Bessel functions
        assert_same(read(ef, ours, our_leaves), reference, attribute, tolerance)


def test_divergences_agree_with_pytorch():
    compared = set()
    ours, theirs = (
        {(name, seed): build(T, name, seed) for name in CASES for seed in (0, 1)} for T in (ef, torch)
    )

    def divergence(T, built, first, second):
        (p, leaves), (q, others) = built[first, 0], built[second, 1]
        return with_gradients(T, T.distributions.kl_divergence(p, q), leaves + others)

    for pair in itertools.product(CASES, CASES):
        try:
            expected = divergence(torch, theirs, *pair)
        except RuntimeError:  # it has no rule, or one that does not broadcast
            continue
        if pair[0].startswith("Wishart"):  # for a batch, PyTorch's disagrees with its own samples
            continue
        assert_same(divergence(ef, ours, *pair), expected, str(pair))
        compared.add(tuple(type(theirs[name, 0][0]) for name in pair))
    general = torch.distributions.ExponentialFamily
    assert torch.distributions.kl._KL_REGISTRY.keys() - compared == {(general, general)}


def test_the_divergence_of_wisharts_is_the_mean_log_ratio():
    ef.manual_seed(0)
    p, q = build(ef, "Wishart")[0], build(ef, "Wishart precision", 1)[0]
    samples = p.sample((10_000,))
    assert (p.log_prob(samples) - q.log_prob(samples)).mean(0).allclose(D.kl_divergence(p, q), rtol=0.03)


def test_correlations_all_have_the_variance_that_the_concentration_implies():
    ef.manual_seed(0)
    factors = D.LKJCholesky(4, 0.7).sample((20_000,))
    assert D.constraints.corr_cholesky.check(factors).all()
    assert (factors @ factors.mT).var(0).allclose((1 - ef.eye(4)) / (2 * 0.7 + 4 - 1), atol=0.006)


@pytest.mark.parametrize("name", [name for name in CASES if name != "LKJCholesky"])  # PyTorch's are biased
def test_samples_have_the_right_moments(name):
    (distribution, _), count = build(ef, name, dtype="float32"), 20_000
    ef.manual_seed(1)
    torch.manual_seed(1)
    samples = distribution.sample((count,))
    assert distribution.log_prob(samples).isfinite().all()
    ef.manual_seed(1)
    assert copy.copy(distribution).sample((count,)).equal(samples)
    reference = build(torch, name)[0].sample((count,)).double().numpy()
    for statistic in (np.arctan, np.cos):
        ours, theirs = statistic(samples.double().numpy()), statistic(reference)
        assert (abs(ours.mean(0) - theirs.mean(0)) < 4.5 * theirs.std(0) * math.sqrt(2 / count)).all()
    assert distribution.sample().shape == reference.shape[1:]
    assert distribution.sample((0,)).shape == (0, *reference.shape[1:])


@pytest.mark.parametrize(
    "name",
    [
        "Normal",
        "Uniform",
        "StudentT",
        "Gamma",
        "Beta",
        "Dirichlet",
        "Wishart",
        "InverseGamma",
        "Kumaraswamy",
        "Pareto",
        "GeneralizedPareto",
        "Weibull",
        "FisherSnedecor",
        "ContinuousBernoulli",
        "low rank",
    ],
)
def test_rsample_gives_the_gradient_of_the_moments(name):
    distribution, leaves = build(ef, name)
    ef.manual_seed(2)
    samples = distribution.rsample(
        (50_000 if name in ("StudentT", "GeneralizedPareto") else 15_000,)
    )  # heavy tails need more
    estimate, exact = samples.var(0) + samples.mean(0) / 4, distribution.variance + distribution.mean / 4
    for ours, expected in zip(*(with_gradients(ef, each / 100, leaves) for each in (estimate, exact))):
        np.testing.assert_allclose(ours, expected, atol=0.06 * abs(expected).max())


@pytest.mark.parametrize("name", ["covariance", "precision", "scale_tril"])
def test_a_normal_vector_is_its_factor_times_noise(name):
    (ours, our_leaves), (theirs, their_leaves) = build(ef, name), build(torch, name)
    ef.manual_seed(0)
    noise = torch.tensor(ef.randn(5, 2, 3, dtype=ef.float64).numpy())
    expected = theirs.loc + (theirs.scale_tril @ noise[..., None])[..., 0]
    ef.manual_seed(0)
    assert_same(
        with_gradients(ef, ours.rsample((5,)), our_leaves),
        with_gradients(torch, expected, their_leaves),
        name,
    )


def test_every_family_has_a_case():
    built = {type(build(ef, name)[0]).__name__ for name in CASES}
    exported = {name: getattr(torch.distributions, name) for name in torch.distributions.__all__}
    families = {name for name, each in exported.items() if hasattr(each, "log_prob")}
    assert families - built == {"Distribution", "ExponentialFamily", "OneHotCategoricalStraightThrough"}


@pytest.mark.parametrize(
    "name",
    [
        "Normal",
        "Bernoulli",
        "Exponential",
        "Gamma",
        "ContinuousBernoulli",
        "Wishart",
        "Beta",
        "Dirichlet",
        "Poisson",
    ],
)
def test_the_log_normalizer_gives_entropy_and_divergence_with_their_gradients(name):
    (p, leaves), (q, others) = build(ef, name), build(ef, name, 1)
    general = D.kl._RULES[D.ExponentialFamily, D.ExponentialFamily]
    pairs = [(general(p, q), D.kl_divergence(p, q))]
    if name not in ("Beta", "Dirichlet", "Poisson"):
        pairs.append((D.ExponentialFamily.entropy(p), p.entropy()))
    for pair in pairs:
        assert_same(*(with_gradients(ef, each, leaves + others) for each in pair), name)
    with ef.inference_mode():
        assert general(build(ef, name)[0], q).allclose(pairs[0][0])


@pytest.mark.parametrize(
    "make",
    [
        lambda t: D.ContinuousBernoulli(logits=t),
        lambda t: D.GeneralizedPareto(0, 1, t),
    ],
)
@pytest.mark.parametrize("middle", [0, 1e-5, 0.004, -0.004])
def test_formulas_are_smooth_where_a_series_takes_over(make, middle):
    def formulas(t):
        each, x = make(t), ef.tensor(0.3, dtype=ef.float64)
        return each.log_prob(x), each.cdf(x), each.icdf(x), each.mean, each.entropy()

    assert ef.autograd.gradcheck(formulas, ef.tensor(middle, dtype=ef.float64, requires_grad=True))


def test_modes_are_where_the_density_peaks():
    grid = ef.linspace(1e-4, 1 - 1e-4, 2000)
    for each in (D.Kumaraswamy(2, 5), D.Weibull(1, 0.5), D.Weibull(0.5, 3), D.GeneralizedPareto(0, 2, -2)):
        assert grid[each.log_prob(grid).argmax()].item() == pytest.approx(each.mode.item(), abs=1e-3)


def test_angles_at_extreme_concentrations():
    ef.manual_seed(0)
    angles = D.VonMises(0, ef.tensor([1e-30, 1e12, math.nan], dtype=ef.float64), False).sample((4000,))
    assert angles.std(0)[:2].tolist() == pytest.approx([math.pi / 3**0.5, 1e-6], rel=0.05)
    assert angles[:, 2].isnan().all()


def test_integer_parameters_do_not_truncate_values():
    assert D.Gamma(ef.tensor(1), ef.tensor(1)).log_prob(ef.tensor(0.5)) == -0.5


@pytest.mark.parametrize("concentration", [0.01, 0.3, 1, 2.5, 15])
def test_the_implicit_gamma_gradient_keeps_the_quantile(concentration):
    x = torch.tensor([1e-20, 1e-3, 0.5, 1, 2, 4, 14, 16.5, 40], dtype=torch.float64)
    a, step = torch.full_like(x, concentration), concentration * 1e-5
    lower, upper = (
        function(a + step, x) - function(a - step, x) for function in (torch.igamma, torch.igammac)
    )
    density = torch.distributions.Gamma(a, 1).log_prob(x).exp()
    slope = gamma_sample_slope(*(ef.tensor(each.numpy()) for each in (a, a.digamma(), x)))
    np.testing.assert_allclose(
        slope.numpy(), upper.where(x > a, -lower) / (2 * step * density), rtol=1e-5, atol=1e-18
    )


def test_the_gamma_cdf_is_differentiable_in_both_parameters():
    def cdf(concentration, rate):
        return D.Gamma(concentration, rate).cdf(ef.tensor([[0.2], [3.0]], dtype=ef.float64))

    assert ef.autograd.gradcheck(
        cdf, [ef.tensor([0.4, 2.5], dtype=ef.float64, requires_grad=True) for _ in "ab"]
    )


def test_mixture_weights_broadcast_and_each_row_picks_for_itself():
    mixture = D.MixtureSameFamily(D.Categorical(ef.ones(2)), D.Normal(ef.tensor([-9.0, 9]).expand(99, 2), 1))
    ef.manual_seed(0)
    assert 30 < (mixture.sample() > 0).sum() < 70


def test_extreme_concentrations():
    ef.manual_seed(3)
    assert (D.Dirichlet(ef.full((3,), 1e-4)).sample((1000,)).amax(-1) > 0.9).float().mean() > 0.99
    concentration = ef.tensor([1e-4, 1e6], requires_grad=True)
    samples = D.Gamma(concentration, 1).rsample((100,))
    samples.mean(0).sum().backward()
    assert (samples > 0).all()
    assert concentration.grad.isfinite().all()
    assert concentration.grad[1].item() == pytest.approx(1, abs=1e-3)


def test_masked_categories_give_no_nan():
    logits = ef.tensor([0.5, -math.inf, 1], requires_grad=True)
    p, q = D.Categorical(logits=logits), D.Categorical(logits=ef.tensor([0.0, -200, 0]))
    (p.entropy() + D.kl_divergence(p, q) + p.log_prob(ef.tensor(2))).backward()
    assert logits.grad.isfinite().all()
    assert (p.sample((200,)) != 1).all()
    assert D.kl_divergence(D.Categorical(ef.ones(3)), p) == math.inf
    assert D.kl_divergence(D.Categorical(ef.ones(3)), q).isfinite()


def test_a_users_own_distribution_transform_and_divergence():
    class Cube(D.Transform):
        domain = codomain = D.constraints.real

        def _call(self, x):
            return x**3

        def log_abs_det_jacobian(self, x, y):
            return (3 * x * x).log()

    class Cubed(D.TransformedDistribution):
        def __init__(self, loc):
            super().__init__(D.Normal(loc, 1), Cube(cache_size=1))

    D.register_kl(Cubed, D.Normal)(lambda p, q: "mine")
    distribution = Cubed(ef.zeros(2)).expand((3, 2))
    assert distribution.log_prob(distribution.rsample()).shape == (3, 2)
    assert D.kl_divergence(distribution, D.Normal(0, 1)) == "mine"
    assert repr(D.Normal(0, 2)) == "Normal(loc: 0.0, scale: 2.0)"


@pytest.mark.parametrize(
    "call",
    [
        lambda T, D: D.Normal(0, -1),
        lambda T, D: D.Normal(math.nan, 1),
        lambda T, D: D.Normal([0], 1),
        lambda T, D: D.Normal(0, 1).log_prob(0.5),
        lambda T, D: D.Normal(T.zeros(3), 1).log_prob(T.zeros(2)),
        lambda T, D: D.Normal(T.zeros(3), 1).expand((2,)),
        lambda T, D: D.Uniform(1, 1),
        lambda T, D: D.Bernoulli(0.5, 0.5),
        lambda T, D: D.Bernoulli(0.5).log_prob(T.tensor(0.5)),
        lambda T, D: D.Bernoulli(0.5).rsample(),
        lambda T, D: D.Geometric(0.0),
        lambda T, D: D.Categorical(T.tensor([-1.0, 2])),
        lambda T, D: D.Categorical(logits=T.tensor([math.nan, 2])),
        lambda T, D: D.Categorical(T.ones(2)).log_prob(T.tensor(2)),
        lambda T, D: D.Dirichlet(T.ones(2)).log_prob(T.ones(2)),
        lambda T, D: D.MultivariateNormal(T.zeros(2), -T.eye(2)),
        lambda T, D: D.Independent(D.Normal(0, 1), 1),
        lambda T, D: D.kl_divergence(D.Normal(0, 1), D.Poisson(1)),
        lambda T, D: T.poisson(T.tensor([-1.0])),
        lambda T, D: T.ones(1).geometric_(1),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        call(torch, torch.distributions)
    with pytest.raises(expected.type):
        call(ef, D)


def test_validation_can_be_turned_off():
    assert D.Uniform(0, 1, validate_args=False).log_prob(ef.tensor(2.0)) == -math.inf


@pytest.mark.parametrize(
    "draw",
    [
        lambda T, x, **options: x.cauchy_(1, 2, **options),
        lambda T, x, **options: x.log_normal_(0.5, 0.3, **options),
        lambda T, x, **options: x.long().geometric_(0.3, **options),
        lambda T, x, **options: T.poisson(x * 3, **options),
        lambda T, x, **options: T.binomial(x * 9, x / 4, **options),
    ],
)
def test_draws_from_a_given_generator(draw):
    def values(T):
        return draw(T, T.ones(20_000), generator=T.Generator().manual_seed(4)).numpy()

    assert (values(ef) == values(ef)).all()
    assert np.arctan(values(ef)).mean() == pytest.approx(np.arctan(values(torch)).mean(), abs=0.03)


def test_sample_n_is_a_deprecated_spelling():
    normal = D.Normal(ef.zeros(3), 1)
    ef.manual_seed(0)
    expected = normal.sample((2,))
    ef.manual_seed(0)
    with pytest.warns(FutureWarning, match="use sample"):
        assert ef.equal(normal.sample_n(2), expected)
