"""Initialisers, by their distributions beside PyTorch's."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.nn import init


def filled(T, name, shape, **options):
    T.manual_seed(0)
    parameter = T.nn.Parameter(T.zeros(shape))
    assert getattr(T.nn.init, name)(parameter, **options) is parameter
    assert parameter.is_leaf
    return parameter.detach().numpy()


RANDOM = [
    ("uniform_", {"a": -1, "b": 3}),
    ("normal_", {"mean": 2, "std": 0.5}),
    ("trunc_normal_", {"std": 0.02}),
    ("trunc_normal_", {"mean": 1, "a": 0.5, "b": 1.2}),
    ("trunc_normal_", {"a": -6, "b": -1}),
    ("trunc_normal_", {"a": 2, "b": 2.5}),
    ("xavier_uniform_", {"gain": 2}),
    ("xavier_normal_", {}),
    ("kaiming_uniform_", {"a": 0.5}),
    ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ("orthogonal_", {"gain": 3}),
]


@pytest.mark.parametrize(("name", "options"), RANDOM)
def test_distribution_is_pytorchs(name, options):
    ours, theirs = (filled(T, name, (200, 50, 3), **options) for T in (ef, torch))
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.07 * theirs.std()
    )


@pytest.mark.parametrize(("name", "options"), RANDOM)
def test_generator_decides_and_empty_tensors_pass(name, options):
    first, second = (
        getattr(init, name)(ef.empty(4, 3), **options, generator=ef.Generator().manual_seed(5))
        for _ in range(2)
    )
    assert ef.equal(first, second)
    assert getattr(init, name)(ef.empty(3, 0), **options).shape == (3, 0)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("zeros_", (2,), {}),
        ("ones_", (), {}),
        ("constant_", (2, 3), {"val": 0.3}),
        ("eye_", (2, 3), {}),
        ("dirac_", (3, 4, 2), {}),
        ("dirac_", (6, 2, 3, 4), {"groups": 2}),
    ],
)
def test_fixed_patterns_are_pytorchs(name, shape, options):
    np.testing.assert_array_equal(filled(ef, name, shape, **options), filled(torch, name, shape, **options))


def test_orthogonal_sparse_and_a_far_tail():
    for shape in ((3, 8), (8, 3)):
        np.testing.assert_allclose(np.linalg.svd(filled(ef, "orthogonal_", shape, gain=2))[1], 2, rtol=1e-5)
    assert (filled(ef, "sparse_", (10, 4), sparsity=0.25) == 0).sum(0).tolist() == [3] * 4
    assert filled(ef, "trunc_normal_", (5000,), a=40, b=50).mean() == pytest.approx(40 + 1 / 40, abs=2e-3)


def test_gains_and_errors():
    for name in ("conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"):
        assert init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))
    for misuse in (
        lambda: init.calculate_gain("gelu"),
        lambda: init.xavier_normal_(ef.empty(3)),
        lambda: init.kaiming_normal_(ef.empty(3, 3), mode="fan"),
        lambda: init.eye_(ef.empty(3)),
        lambda: init.trunc_normal_(ef.empty(3), a=1, b=0),
    ):
        with pytest.raises(ValueError):
            misuse()
