"""Accuracy over the whole range, and what op_db has no entry for."""

import math

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.testing import assert_close

RANDOM = np.random.default_rng(0)
POSITIVE = np.r_[RANDOM.uniform(0, 30, 20000), 10 ** RANDOM.uniform(-300, 300, 500), 1, 2, np.inf, np.nan]
REAL = np.r_[POSITIVE, -POSITIVE, 0]
UNIT = np.r_[
    RANDOM.random(2000), 10 ** RANDOM.uniform(-300, 0, 500), 1 - 10 ** RANDOM.uniform(-16, 0, 500), 0, 1, 2
]
DOMAINS = {
    **dict.fromkeys(["erf", "erfc", "erfcx", "log_ndtr", "i0e", "i1e"], REAL),
    **dict.fromkeys(["erfinv", "ndtri"], UNIT),
    "gammaln": POSITIVE,
}


@pytest.mark.parametrize("name", DOMAINS)
def test_relative_accuracy_in_float64(name):
    ours, theirs = (getattr(T.special, name)(T.tensor(DOMAINS[name])).numpy() for T in (ef, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("shape", [3, 500, 90_000, 200_000, 8_000_000])
@pytest.mark.parametrize("deviations", [-1.5, 0.001, 4.8])
def test_incomplete_gamma_is_a_sum_of_poisson_probabilities(shape, deviations):
    x = shape + deviations * math.sqrt(shape)
    counts = range(max(shape - 12 * math.isqrt(shape), 0), shape)
    expected = math.fsum(math.exp(k * math.log(x) - x - math.lgamma(k + 1)) for k in counts)
    shape = ef.tensor(shape, dtype=ef.float64)
    assert ef.igammac(shape, x).item() == pytest.approx(expected, rel=1e-7, abs=0)
    assert ef.igamma(shape, x).item() == pytest.approx(1 - expected, abs=1e-7)


def test_huge_parameters_do_not_hang():
    huge = ef.tensor(1e30, dtype=ef.float64)
    assert ef.igamma(huge, huge).item() == pytest.approx(0.5)
    assert ef.special.zeta(2, ef.tensor(0.5 - 2.0**40, dtype=ef.float64)).item() == pytest.approx(math.pi**2)
    with pytest.raises(ValueError, match="degree"):
        ef.special.legendre_polynomial_p(0.5, huge)


@pytest.mark.parametrize("dtype", [ef.float16, ef.float32, ef.float64])
def test_frexp_and_ldexp_round_trip_at_the_limits(dtype):
    limits = ef.finfo(dtype)
    values = ef.tensor([limits.max, -limits.tiny, limits.tiny * limits.eps, 0], dtype=dtype)
    assert ef.ldexp(*values.frexp()).equal(values)


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
@pytest.mark.parametrize("length", [0, 1, 2, 9])
@pytest.mark.parametrize("periodic", [False, True])
def test_windows(name, length, periodic):
    ours, theirs = (getattr(T, f"{name}_window")(length, periodic).numpy() for T in (ef, torch))
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ef.bincount(ef.tensor([1, -1])),
        lambda: ef.histc(ef.tensor([1.0, math.nan])),
        lambda: ef.histogram(ef.ones(3), 0),
        lambda: ef.ones(3).quantile(1.5),
        lambda: ef.ones(3).kthvalue(4),
        lambda: ef.ones(2, 0).mode(),
        lambda: ef.searchsorted(ef.ones(2, 3), ef.ones(3, 3)),
        lambda: ef.cov(ef.ones(2, 3), fweights=ef.ones(3)),
        lambda: ef.hann_window(-1),
        lambda: ef.ones(2).masked_fill(ef.tensor(True), 1j),
    ],
)
def test_bad_input_raises(call):
    with pytest.raises(RuntimeError):
        call()


def outcome(T, pair, options):
    try:
        T.testing.assert_close(*pair(T), **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error)
    return None


@pytest.mark.parametrize(
    "pair",
    [
        lambda T: (T.ones(2), T.ones(2) + 1e-6),
        lambda T: (T.ones(2).double(), T.ones(2).double() + 1e-6),
        lambda T: (T.ones(2), T.ones(2).double()),
        lambda T: (T.ones(2), T.ones(1, 2)),
        lambda T: (T.ones(2, 2), T.ones(2, 2).T),
        lambda T: (T.tensor(math.nan), T.tensor(math.nan)),
        lambda T: (T.tensor(math.inf), T.tensor(math.inf)),
        lambda T: (T.tensor([True]), T.tensor([False])),
        lambda T: ({"a": [T.ones(1), None]}, {"a": (T.ones(1), None)}),
        lambda T: ({"a": 1}, {"b": 1}),
        lambda T: ([1.0], [1.0, 2.0]),
        lambda T: (1.0, 1.0 + 1e-9),
        lambda T: (1, 1.0),
        lambda T: (np.ones(2), np.ones(2) + 1e-3),
        lambda T: (T.ones(2), np.ones(2, "float32")),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"equal_nan": True, "check_dtype": False},
        {"check_stride": True},
        {"rtol": 0, "atol": 0.01},
    ],
)
def test_assert_close_decides_as_pytorch_does(pair, options):
    assert outcome(ef, pair, options) is outcome(torch, pair, options)


def test_assert_close_needs_both_tolerances():
    with pytest.raises(ValueError, match="both"):
        assert_close(1.0, 1.0, rtol=1)


def test_assert_close_says_where():
    with pytest.raises(AssertionError, match=r"^Oh\. .*1 of 2 .*index \(1,\).*item \['a'\]"):
        assert_close({"a": ef.tensor([1, 2**60])}, {"a": ef.tensor([1, 2**60 + 1])}, msg="Oh. {}".format)
