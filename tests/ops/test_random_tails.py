"""The rare values of each sampler. Tests start the stream at a rare word, so that few draws find them."""

import math

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import distributions as D
from eagerflow._backends.reference.random import extended
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.nn import functional as F

FLOATS = [ef.float16, ef.bfloat16, ef.float32, ef.float64]
N = 200_000
# Blocks of seed 0's stream, and the place in each of a word that is all zeros, or all ones.
LEAST, GREATEST = (34584999, 3), (37062742, 8)
ROUTES = pytest.mark.parametrize("backends", [("native",), ()], ids=["native", "reference"])


@pytest.fixture(autouse=True)
def seeded():
    ef.manual_seed(0)


def drawn_at(where, draw):
    block, place = where
    ef.set_rng_state(ef.tensor(np.array([0, block], "<u8").view(np.uint8)))
    return draw(ef.ones(64))[place].item()


def share_at(where):
    block, place = where
    return int(extended(0, block, 64).flat[place]) / 2**64


def assert_rate(events, chance):
    expected = events.numel() * chance
    assert abs(events.sum().item() - expected) < 5 * math.sqrt(expected * (1 - chance))


@ROUTES
def test_exponential_tails_go_beyond_one_word(backends):
    low, high = share_at(LEAST), share_at(GREATEST)
    assert 0 < low < 2**-32 and 0 < 1 - high < 2**-32
    with only_backends(*backends):
        assert drawn_at(LEAST, ef.Tensor.exponential_) == pytest.approx(low, rel=1e-6, abs=0)
        assert drawn_at(GREATEST, ef.Tensor.exponential_) == pytest.approx(-math.log1p(-high), rel=1e-6)
        assert drawn_at(LEAST, lambda x: x.half().exponential_()) == 2**-24
        assert drawn_at(LEAST, ef.Tensor.cauchy_) == pytest.approx(-1 / (math.pi * low), rel=1e-4)
        assert drawn_at(GREATEST, ef.Tensor.cauchy_) == pytest.approx(1 / (math.pi * (1 - high)), rel=1e-4)


@ROUTES
@pytest.mark.parametrize(("factor", "fires"), [(0, False), (0.99, False), (1.01, True)])
def test_chances_below_one_word(backends, factor, fires):
    p, q = share_at(LEAST) * factor, (1 - share_at(GREATEST)) * factor
    with only_backends(*backends):
        assert drawn_at(LEAST, lambda x: x.bernoulli_(p)) == fires
        assert drawn_at(LEAST, lambda x: (x * p).bernoulli()) == fires
        assert drawn_at(GREATEST, lambda x: x.bernoulli_(1 - q)) != fires
        assert drawn_at(GREATEST, lambda x: D.Bernoulli(logits=-(x * q).log()).sample()) != fires
        assert (drawn_at(LEAST, lambda x: F.dropout(x, p)) == 0) == fires
        assert (drawn_at(GREATEST, lambda x: F.dropout(x, 1 - q)) > 0) == fires


@ROUTES
def test_normal_values_have_no_last_value_and_are_never_zero(backends):
    with only_backends(*backends):
        first, second = (drawn_at((LEAST[0], LEAST[1] + each), ef.Tensor.normal_) for each in (0, 16))
        assert math.hypot(first, second) == pytest.approx(math.sqrt(-2 * math.log(share_at(LEAST))), rel=1e-6)
        assert 0 < abs(drawn_at(GREATEST, ef.Tensor.normal_)) < 1e-3


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_half_precision_has_tails_too(dtype):
    zero, one = ef.zeros(N, dtype=dtype), ef.ones(N, dtype=dtype)
    assert_rate((one * 2**-11).bernoulli().bool(), 2**-11)
    assert_rate(D.Bernoulli(logits=one * 7).sample() == 0, 1 / (1 + math.exp(7)))
    assert_rate(D.Geometric(logits=one * 7).sample() > 0, 1 / (1 + math.exp(7)))
    assert_rate(D.Binomial(one, logits=one * 7).sample() == 0, 1 / (1 + math.exp(7)))
    assert_rate(D.Gumbel(zero, one).sample() > 7, math.exp(-7))
    assert_rate(D.Laplace(zero, one).sample() < -7, math.exp(-7) / 2)
    assert_rate(D.Cauchy(zero, one).sample() > 512, 1 / (512 * math.pi))
    assert_rate(D.Gamma(one / 16, one).sample() < 2**-20, 2 ** (-20 / 16) / math.gamma(17 / 16))
    assert D.StudentT(one, zero, one * 2**-14).sample().isfinite().all()
    uniform = D.Uniform(one, one + 4 * ef.finfo(dtype).eps)
    assert uniform.log_prob(uniform.sample()).isfinite().all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_tiny_concentration_picks_a_corner_fairly(dtype):
    least = ef.finfo(dtype).tiny * 2**-4 if dtype is not ef.float64 else 1e-290
    draws = D.Dirichlet(ef.tensor([least, 3 * least], dtype=dtype)).sample((20_000,))
    assert draws.dtype is dtype and ((draws > 0) & (draws < 1)).all()
    assert_rate(draws[:, 0] > 0.5, 0.25)


def test_counts_of_trials_do_not_wrap():
    for dtype in (ef.uint8, ef.int32, ef.int64):
        assert ef.empty(100, dtype=dtype).geometric_(1e-30).min() >= ef.iinfo(dtype).max * 0.999


def test_counts_of_a_huge_rate_have_its_variance():
    rate = ef.full((N // 10,), 1e18, dtype=ef.float64)
    assert (ef.poisson(rate).var() / 1e18).item() == pytest.approx(1, rel=0.05)
    assert (ef.binomial(rate, ef.tensor(0.5)).var() / 0.25e18).item() == pytest.approx(1, rel=0.05)


def test_wide_ranges_of_integers_are_even():
    assert_rate(ef.randint(3 * 2**61, (N,)) < 2**61, 1 / 3)
    assert_rate(ef.empty(N, dtype=ef.int64).random_(-(2**63), 2**62) < -(2**62), 1 / 3)


def test_multinomial_never_draws_a_weight_of_zero():
    for weights in ([0.0, 1, 0, 2], [[1.0, 1, 1, 1], [0, 1, 0, 2]]):
        with pytest.raises(RuntimeError, match="3 samples without replacement from a row with 2 weights"):
            ef.multinomial(ef.tensor(weights), 3)
    weights = ef.tensor([0, 5e-324, 0, 1e308, 1e-300], dtype=ef.float64)
    assert weights.expand(50, 5).multinomial(3).tolist() == [[3, 4, 1]] * 50


def test_gumbel_softmax_is_fair_in_half_precision():
    picks = F.gumbel_softmax(ef.full((N // 10, 2), 100.0, dtype=ef.bfloat16), hard=True)
    assert_rate(picks[:, 0] == 1, 0.5)
    assert F.gumbel_softmax(ef.zeros(100, 4, dtype=ef.float16), tau=1e-6).isfinite().all()
