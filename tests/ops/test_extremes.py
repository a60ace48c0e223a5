"""Functions and their first two derivatives at huge, tiny and infinite arguments."""

import math

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.nn import functional as F
from tests.ops.test_numerics import route  # noqa: F401  (a fixture)

pytestmark = pytest.mark.usefixtures("route")
INF = math.inf


def derivatives(T, function, values, dtype, repeats=1):
    x = T.tensor(np.tile(np.float32(values), repeats)).to(dtype).requires_grad_()
    y = function(x)
    (slope,) = T.autograd.grad(y, x, T.ones_like(y), retain_graph=True)
    (recorded,) = T.autograd.grad(y.sum(), x, create_graph=True)
    (bend,) = T.autograd.grad(recorded.sum(), x)
    return [each.detach().double().numpy()[: len(values)] for each in (y, slope, bend)]


@pytest.mark.parametrize("dtype", [ef.bfloat16, ef.float32, ef.float64], ids=str)
@pytest.mark.parametrize(
    "function", [F.gelu, lambda x: F.gelu(x, approximate="tanh"), F.silu, F.mish, F.hardswish, F.softplus]
)
def test_far_from_zero_a_gated_activation_is_relu(function, dtype):
    far = [2.0**20, 2.0**34, 2.0**44, 2.0**64, 2.0**127 * 1.75, INF]
    found = derivatives(ef, function, far + [-each for each in far], dtype, repeats=1400)  # enough for oneDNN
    np.testing.assert_array_equal(found, [far + [0] * 6, [1] * 6 + [0] * 6, [0] * 12])


def constant(x, value):
    return x.new_full(x.shape, value)


def pairs(T, x):
    return T.stack([x, constant(x, 3e19)], -1)


NONE = {"reduction": "none"}
HUGE = [2e19, -2e19, 1e30, 3e38, -3e38]
# What gives the values, the arguments, and how many of the value and its derivatives are compared.
AGAINST_FLOAT64 = {
    "asinh": (lambda T, x: x.asinh(), HUGE, 3),
    "acosh": (lambda T, x: x.acosh(), [1.001, 2e19, 3e38], 3),
    "atan2 of huge": (lambda T, x: T.atan2(x, constant(x, 3e19)), HUGE, 3),
    "atan2 of tiny": (lambda T, x: T.atan2(constant(x, 1e-30), x), [1e-39, 1e-30, 1e-20], 2),
    "erfcx": (lambda T, x: T.special.erfcx(x), [-3, 3.9, 4.1, 30, 100], 3),
    "log_ndtr": (lambda T, x: T.special.log_ndtr(x), [-100, -10, 0, 5, 30, 1e10], 3),
    "reciprocal": (lambda T, x: x.reciprocal() * 1e-20, [1e-25], 2),
    "rsqrt": (lambda T, x: x.rsqrt() * 1e-20, [1e-35], 2),
    "i1": (lambda T, x: T.special.i1(x), [1e-44, 1e-20, 0.019, 0.021], 2),
    "smooth_l1": (lambda T, x: T.nn.functional.smooth_l1_loss(x, x.detach() * 0, beta=9.0, **NONE), HUGE, 3),
    "pos_weight": (
        lambda T, x: T.nn.functional.binary_cross_entropy_with_logits(
            x, constant(x, 0.25), pos_weight=constant(x, 2), **NONE
        ),
        HUGE,
        3,
    ),
    "gaussian": (lambda T, x: T.nn.functional.gaussian_nll_loss(x, x.detach() * 0, 3e38, **NONE), HUGE, 2),
    "smoothing": (
        lambda T, x: T.nn.functional.cross_entropy(
            T.stack([x * 0, x, x], 1), constant(x, 0).long(), label_smoothing=0.1, **NONE
        ),
        [-3e38],
        2,
    ),
    "cosine": (
        lambda T, x: T.nn.functional.cosine_embedding_loss(
            pairs(T, x), T.stack([x * 0 + 1, x * 0], -1), constant(x, 1), **NONE
        ),
        [2e19, -2e19],
        2,
    ),
    "lp_pool": (lambda T, x: T.nn.functional.lp_pool1d(pairs(T, x)[:, None], 4, 2).flatten(), HUGE, 2),
    "response": (lambda T, x: T.nn.functional.local_response_norm(x[:, None, None], 1).flatten(), HUGE, 2),
    "cdist": (lambda T, x: T.cdist(x[:, None], x.new_zeros(30, 1))[:, 0], HUGE, 2),
    "complex abs": (lambda T, x: T.complex(x, x).abs(), [1e-39, 2e19], 2),
}


@pytest.mark.parametrize("name", AGAINST_FLOAT64)
def test_float32_has_what_float64_has(name):
    function, values, count = AGAINST_FLOAT64[name]
    ours = derivatives(ef, lambda x: function(ef, x), values, ef.float32)
    truth = derivatives(torch, lambda x: function(torch, x), values, torch.float64)
    np.testing.assert_allclose(ours[:count], truth[:count], rtol=1e-4, atol=1e-37)


def test_a_confident_right_answer_keeps_its_small_loss_and_gradient():
    def loss(x):
        return F.binary_cross_entropy_with_logits(x, (x > 0).float(), reduction="none")

    small = math.exp(-30)
    expected = [[small, small, 0, 0], [-small, small, 0, 0], [small, small, 0, 0]]
    np.testing.assert_allclose(derivatives(ef, loss, [30, -30, INF, -INF], ef.float32), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, p: F.cross_entropy(x, p),
        lambda x, p: F.kl_div(x.log_softmax(0), p, reduction="sum"),
        lambda x, p: F.kl_div(x.log_softmax(0), p.log(), reduction="sum", log_target=True),
        lambda x, p: F.poisson_nll_loss(x, p, reduction="sum"),
        lambda x, p: F.multilabel_soft_margin_loss(x, p) * len(x),
        lambda x, p: x.logcumsumexp(0)[-1],
    ],
)
def test_a_masked_score_of_no_weight_changes_nothing(loss):
    scores, target = ef.tensor([-INF, -INF, 1, 2], requires_grad=True), ef.tensor([0, 0, 0.4, 0.6])
    masked, plain = loss(scores, target), loss(scores[2:], target[2:])
    ef.testing.assert_close(masked, plain)
    ef.testing.assert_close(*(ef.autograd.grad(each, scores) for each in (masked, plain)))


def test_values_whose_steps_overflow():
    huge = ef.tensor([3e38, -3e38])
    ef.testing.assert_close(huge.lerp(-huge, 0.25), huge / 2)
    assert huge.round(decimals=3).equal(huge)
    assert F.softsign(huge * 2).tolist() == [1, -1]
    assert ef.cat([huge, huge * 2]).sinc().tolist() == [0] * 4
    assert ef.tensor(2.0**20 + 0.5).sinc().item() == pytest.approx(1 / (math.pi * (2**20 + 0.5)), rel=1e-6)
