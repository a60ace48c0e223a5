"""Optimizers with a tiny eps and with tiny or huge gradients, against PyTorch in float64."""

import copy

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
from tests.ops.test_numerics import noise

SIZES = np.array([1e-30, 1e-25, 1e-22, 1e-21, 1e-20, 1e-19, 1e-18, 1, 0, 1e19, 1e21, 1e25, 1e37, 1, 1, 1, 1])
CONFIGURATIONS = {
    "Adam": {},
    "AdamW": {"amsgrad": True},
    "NAdam": {},
    "RAdam": {"betas": (0.9, 0.9)},
    "Adamax": {},
    "RMSprop": {"centered": True, "momentum": 0.5},
    "Adagrad": {},
    "Adadelta": {},
}


@pytest.fixture(params=[("native",), ()], ids=["native", "reference"], autouse=True)
def route(request):
    with only_backends(*request.param):
        yield


def descend(T, optimizer, grads):
    """Each step's length."""
    (param,), steps = optimizer.param_groups[0]["params"], []
    for grad in grads:
        param.data.zero_()
        param.grad = T.tensor(np.float32(grad)).to(param.dtype)
        optimizer.step()
        steps.append(param.tolist())
    return np.array(steps)


def build(T, name, dtype, size=SIZES.size, **options):
    return getattr(T.optim, name)([T.zeros(size, dtype=getattr(T, dtype), requires_grad=True)], **options)


def assert_same_steps(name, grads, tolerance=3e-4, **options):
    ours = descend(ef, build(ef, name, "float32", grads.shape[1], **options), grads)
    truth = descend(torch, build(torch, name, "float64", grads.shape[1], **options), grads)
    assert (np.abs(ours - truth) <= tolerance * np.abs(truth).max(0) + 1e-44).all()


@pytest.mark.parametrize("eps", [1e-8, 1e-15, 1e-30, 1e-44])
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_gradients_of_any_size(name, eps):
    if name == "Adadelta":
        eps = max(eps, 1e-36)
    grads = (
        np.concatenate([np.ones((3, SIZES.size)), noise(7, SIZES.size), np.zeros((3, SIZES.size))]) * SIZES
    )
    assert_same_steps(name, grads, eps=eps, **CONFIGURATIONS[name])


def test_subnormal_gradients_and_their_signs_count():
    grads = np.full((5, 3), 1e-39)
    assert_same_steps("SGD", grads, lr=1, momentum=0.9)
    assert_same_steps("Adamax", grads, lr=1)
    assert_same_steps("Rprop", grads * np.sign(noise(5, 3)))


def test_subnormal_squares_are_kept():
    optimizer = build(ef, "Adam", "float32", 1)
    descend(ef, optimizer, [[1e-19]])
    assert optimizer.state_dict()["state"][0]["exp_avg_sq"].item() == pytest.approx(1e-41, rel=1e-3, abs=0)


def test_bfloat16_parameters_with_a_tiny_eps():
    steps = descend(ef, build(ef, "Adam", "bfloat16", 1, eps=1e-30), np.full((9, 1), 1e-19))
    np.testing.assert_allclose(steps, -1e-3, rtol=5e-3)


def test_a_constant_gradient_never_gives_centered_rmsprop_a_negative_variance():
    optimizer = build(ef, "RMSprop", "float32", 100, centered=True, alpha=0.5)
    assert np.isfinite(descend(ef, optimizer, np.tile(noise(100), (60, 1)))).all()


def test_squares_beyond_float32_are_saved_as_what_they_are():
    first, second = (build(ef, "Adam", "float32", eps=1e-30) for _ in range(2))
    descend(ef, first, [SIZES])
    saved = copy.deepcopy(first.state_dict())
    np.testing.assert_allclose(saved["state"][0]["exp_avg_sq"].numpy(), SIZES**2 / 1000, rtol=1e-4)
    second.load_state_dict(saved)
    grads = noise(3, SIZES.size) * SIZES
    np.testing.assert_array_equal(descend(ef, first, grads), descend(ef, second, grads))
