"""Each result of a 3x3 convolution, and of its gradients, depends on its own terms alone."""

import numpy as np
import pytest
import torch

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._backends.native import library, winograd
from eagerflow._core.dispatch.backends import forget_plans, only_backends

pytestmark = pytest.mark.skipif(not library.can("fuse_multiply_add"), reason="Winograd is not chosen")

# Batch, input and output channels, height, width, padding: tiles of 4 and of 2, whole and ragged.
SHAPES = [(2, 32, 32, 24, 24, 1), (3, 83, 37, 17, 22, 0), (9, 130, 96, 6, 6, 1), (1, 48, 48, 21, 21, 2)]


@pytest.fixture
def direct_calls(monkeypatch):
    """The names of the ops that fell back to the direct method."""
    calls, choose = [], winograd.second_choice
    monkeypatch.setattr(
        winograd, "second_choice", lambda name, *rest: calls.append(name) or choose(name, *rest)
    )
    forget_plans()
    yield calls
    forget_plans()


def operands(shape, seed=0):
    batch, channels, outputs, height, width, padding = shape
    size = batch, outputs, height + 2 * padding - 2, width + 2 * padding - 2
    rng = np.random.default_rng(seed)
    shapes = (batch, channels, height, width), (outputs, channels, 3, 3), size
    return [rng.standard_normal(each).astype(np.float32) for each in shapes]


def results(T, dtype, x, weight, grad, padding):
    x, weight = (T.tensor(each, dtype=dtype, requires_grad=True) for each in (x, weight))
    output = T.nn.functional.conv2d(x, weight, padding=padding)
    output.backward(T.tensor(grad, dtype=dtype))
    return [each.detach().numpy() for each in (output, x.grad, weight.grad)]


def worst_errors(arrays, padding):
    """Of each result, as a share of the sum of its own terms' magnitudes."""
    with ef.profiler.profile() as profiler:
        ours = results(ef, ef.float32, *arrays, padding)
    assert {each.backend for each in profiler.events() if each.name.startswith("conv")} == {"native"}
    exact = results(torch, torch.float64, *arrays, padding)
    terms = results(torch, torch.float64, *map(abs, arrays), padding)
    for actual, expected, size in zip(ours, exact, terms):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        yield (abs(actual[finite] - expected[finite]) / (size[finite] + 1e-60)).max(initial=0)


def outlier(size):
    def change(rng, x, weight, grad):
        for each in (x, grad):
            each[0, rng.integers(16), 3, 2] = size

    return change


def bright_pixel_behind_a_constant_channel(rng, x, weight, grad):
    x[:, 0], weight[:, 0] = 1e6, weight[:, 0] * 1e-9
    x[:, 1:, 3, 3] *= 1e5


def bright_pixel_whose_channels_cancel(rng, x, weight, grad):
    x[:, :2, 3, 3], weight[:, 1] = 1e7, -weight[:, 0]


def edges_of_one_sign(rng, x, weight, grad):
    for each in (x, weight, grad):
        each[...] = abs(each) + 1
    x[..., :3, :] *= 10.0 ** rng.uniform(1, 5, (len(x), 1, 1, x.shape[3]))
    grad[..., 3:] *= 3e3


def holes(rng, x, weight, grad):
    x[..., 1:5, 1:5], grad[..., 2:, :3] = 0, 0


def sparse(rng, x, weight, grad):
    for each in (x, grad):
        each *= rng.random(each.shape) < 0.004


def every_magnitude(rng, x, weight, grad):
    for each in (x, grad):
        each *= 10.0 ** rng.uniform(-4, 4, (len(x), 1, *each.shape[2:]))


def faint_taps(rng, x, weight, grad):
    weight[:, :, 2] *= 1e-7
    x[..., 4, :] *= 1e5


def scaled(factor):
    def change(rng, x, weight, grad):
        outlier(1e6)(rng, x, weight, grad)
        x *= factor
        grad /= factor

    return change


def rows_that_never_meet(rng, x, weight, grad):
    x[..., 1::2, :] = x[..., ::4, :] = 0
    grad[..., 1:, :] *= np.arange(1, grad.shape[2])[:, None] % 4 == 0


CHANGES = {
    f"outlier {size:g}": outlier(size) for size in (1, 30, 1e2, 3e2, 1e3, 1e4, 1e8, 1e30, np.nan, np.inf)
}
CHANGES |= {f"scaled {factor:g}": scaled(factor) for factor in (1e-25, 1e25)}
for _each in (
    bright_pixel_behind_a_constant_channel, bright_pixel_whose_channels_cancel, edges_of_one_sign, holes,
    sparse, every_magnitude, faint_taps, rows_that_never_meet,
):  # fmt: skip
    CHANGES[_each.__name__] = _each


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("change", CHANGES)
def test_each_result_is_within_the_rounding_of_its_own_terms(change, shape):
    arrays = operands(shape)
    CHANGES[change](np.random.default_rng(1), *arrays)
    if change == "outlier 1e+30":  # the two would meet in the weight's gradient, and overflow
        arrays[2] = operands(shape)[2]
    assert max(worst_errors(arrays, shape[-1])) < 3e-4


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_ordinary_values_never_fall_back(shape, direct_calls):
    x, weight, grad = operands(shape)
    weight[3, 5, 1, 2] = 0
    assert max(worst_errors([np.maximum(x, 0), weight, grad * (grad > 1)], shape[-1])) < 2e-5
    assert not direct_calls


def test_a_zero_field_gives_the_bias():
    x, bias = ef.randn(2, 32, 24, 24), ef.randn(32)
    x[..., 5:12, 6:15] = 0
    inside = F.conv2d(x, ef.randn(32, 32, 3, 3), bias, padding=1)[..., 6:11, 7:14]
    assert ef.equal(inside, bias.view(32, 1, 1).expand_as(inside))


@pytest.mark.parametrize("backends", [("native", "onednn"), ("native",)])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_whole_numbers_give_exact_counts(shape, backends, direct_calls):
    x, weight, grad = operands(shape)
    arrays = x > 0, np.round(weight * 2), np.round(grad)
    with only_backends(*backends):
        ours = results(ef, ef.float32, *arrays, shape[-1])
    for actual, expected in zip(ours, results(torch, torch.float64, *arrays, shape[-1])):
        np.testing.assert_array_equal(actual, expected)
    assert len(direct_calls) == 3


def test_one_counting_filter_among_others_is_exact():
    mask, weight = (ef.rand(2, 32, 24, 24) > 0.5).float(), ef.randn(64, 32, 3, 3)
    weight[40] = 1
    with ef.no_grad():
        for _ in range(3):  # the last reads the filters that were kept
            counts = F.conv2d(mask, weight, padding=1)[:, 40]
            assert ef.equal(counts.double(), F.conv2d(mask.double(), weight.double(), padding=1)[:, 40])


@pytest.mark.parametrize("filters", [slice(None), slice(7, 8)])
@pytest.mark.parametrize("grad_enabled", [False, True])
def test_a_masked_tap_is_exactly_unseen(filters, grad_enabled):
    x, weight = ef.randn(2, 32, 24, 24), ef.randn(32, 32, 3, 3)
    weight[filters, :, 2] = 0
    later = x.clone()
    later[:, :, 10:] = ef.randn(2, 32, 14, 24) * 3
    with ef.set_grad_enabled(grad_enabled):
        outputs = [F.conv2d(each, weight, padding=1)[:, filters, :10] for each in (x, later, x, later)]
    assert all(ef.equal(each, outputs[0]) for each in outputs)
