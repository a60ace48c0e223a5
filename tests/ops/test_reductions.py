"""What the op table cannot say of reductions and softmax: errors, layouts, reuse and backends."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow.nn import functional as F


def resting_channels_last():
    """Contiguous to the user, and channels-last in memory."""
    result = F.conv2d(ef.randn(2, 16, 9, 7), ef.randn(24, 16, 3, 3))
    spec = result._ef_memory.contents[1]
    assert result.is_contiguous() and not spec.contiguous
    return result


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ef.arange(3).mean(), RuntimeError, "mean: expected a floating-point"),
        (lambda: ef.arange(3).var(), RuntimeError, "var: expected a floating-point"),
        (lambda: ef.arange(3).norm(), RuntimeError, "norm: expected a floating-point"),
        (lambda: ef.arange(3).softmax(0), RuntimeError, "softmax: expected a floating-point"),
        (lambda: ef.ones(3).mean(1), IndexError, "mean: dimension out of range"),
        (lambda: ef.ones(3).softmax(-2), IndexError, "softmax: dimension out of range"),
        (lambda: ef.ones(3, 3).amax((1, -1)), RuntimeError, "more than once"),
        (lambda: ef.ones(0).max(), RuntimeError, "max: cannot reduce over zero elements"),
        (lambda: ef.ones(2, 0).min(1), IndexError, "min: cannot reduce over zero elements"),
        (lambda: ef.ones(0).argmax(), IndexError, "argmax: cannot reduce over zero elements"),
        (lambda: ef.ones(2, 2).max((0, 1)), TypeError, "one integer"),
        (lambda: ef.ones(2, 2, 2).prod((0, 1)), TypeError, "one integer"),
        (lambda: ef.ones(3).topk(4), RuntimeError, "k out of range"),
        (lambda: ef.ones(3).topk(-1), RuntimeError, "k out of range"),
        (lambda: ef.ones(3).var(unbiased=True, correction=0), TypeError, "not both"),
        (lambda: ef.mean([1.0]), TypeError, "must be a Tensor"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_named_results_and_out():
    x = ef.tensor([[1.0, 5.0, 5.0], [7.0, 2.0, 3.0]])
    best = x.max(axis=1)
    assert (best.values.tolist(), best.indices.tolist()) == ([5, 7], [1, 0])
    values, indices = ef.empty(2, 1), ef.empty(2, 1, dtype=ef.int64)
    assert ef.topk(x, 1, largest=False, out=(values, indices)).values is values
    assert (values.tolist(), indices.tolist()) == ([[1], [2]], [[0], [1]])


def test_too_few_degrees_of_freedom_warn():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert ef.ones(1).std().isnan()


def test_variance_survives_a_large_mean():
    values = (np.random.default_rng(0).standard_normal(5000) + 1e4).astype("float32")
    assert ef.tensor(values).var().item() == pytest.approx(values.astype("float64").var(ddof=1), rel=1e-5)


def test_product_has_second_derivatives_at_zeros():
    x = ef.tensor([[0.0, 2, 3], [0, 0, 5], [1, 2, 3]], dtype=ef.float64, requires_grad=True)
    (first,) = ef.autograd.grad(x.prod(1).sum(), x, create_graph=True)
    assert ef.autograd.grad(first.sum(), x)[0].tolist() == [[5, 3, 2], [5, 5, 0], [5, 4, 3]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean((2, 3)),
        lambda x: x.sum((-2, -1), True),
        lambda x: x.softmax(1),
        lambda x: x.log_softmax(2),
    ],
)
def test_a_resting_layout_is_not_reordered(function):
    x = resting_channels_last()
    with ef.profiler.profile() as profiler:
        result = function(x)
    assert [event.backend for event in profiler.events()] == ["native"]
    assert result.is_contiguous()
    np.testing.assert_allclose(result.numpy(), function(torch.tensor(x.numpy())), rtol=1e-4, atol=1e-3)


@pytest.mark.skipif(not CAN_REUSE, reason="this Python's reference counts do not allow reuse")
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_overwrites_temporaries_only(name):
    x, function = ef.randn(4, 9, requires_grad=True), getattr(F, name)
    with ef.profiler.profile() as profiler:
        held = x * 2
        loss = function(held, 1).sum() + (function(x * 2, 1) * 3).sum()
        loss.backward()
    flags = [event.inplace for event in profiler.events() if event.name == name]
    assert flags == [ef.InPlace.NONE, ef.InPlace.NON_RESTRICTING]
    assert ef.equal(held, x * 2)


@pytest.mark.parametrize("backend", ["native", "onednn", "reference"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("size", [2, 10, 75])
def test_undefined_softmax_rows_are_wholly_nan(backend, name, size):
    rows = np.random.default_rng(0).standard_normal((3 * size + 2, size)).astype("float32")
    for block, value in enumerate([np.nan, np.inf, -np.inf]):
        np.fill_diagonal(rows[block * size :], value)
    rows[-1] = -np.inf
    x, theirs = ef.tensor(rows, requires_grad=True), torch.tensor(rows, requires_grad=True)
    grad = np.random.default_rng(1).standard_normal(rows.shape).astype("float32")
    with only_backends(backend), ef.profiler.profile() as profiler:
        result = getattr(x, name)(1)
        result.backward(ef.tensor(grad))
    assert (name, backend) in {(event.name, event.backend) for event in profiler.events()}
    expected = getattr(theirs, name)(1)
    expected.backward(torch.tensor(grad))
    np.testing.assert_allclose(result.detach().numpy(), expected.detach(), atol=1e-5)
    np.testing.assert_allclose(x.grad.numpy(), theirs.grad, atol=1e-4)


@pytest.mark.parametrize(("shape", "dim"), [((2, 1_000_000), 1), ((200_000, 3), 0)])
def test_long_softmax_sums_to_one(shape, dim):
    total = (ef.rand(shape) * 0.1).softmax(dim).double().sum(dim)
    np.testing.assert_allclose(total.numpy(), 1, rtol=3e-6)
