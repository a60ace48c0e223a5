"""Norms and variances of constant, nearly constant, huge and tiny rows, against float64."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.ops.test_numerics import noise, route  # noqa: F401  (a fixture)

pytestmark = pytest.mark.usefixtures("route")
SHAPE = 3, 4, 77
ROWS = {
    "constant": np.full(SHAPE, 3.3),
    "constant and huge": np.full(SHAPE, -3e38),
    "one step apart": 3.3 + 2.0**-22 * (noise(*SHAPE) > 1),
    "large mean": noise(*SHAPE) + 1e6,
    "1e19": noise(*SHAPE) * 2e19,
    "1e30": noise(*SHAPE) * 1e30,
    "3e38": np.sign(noise(*SHAPE)) * 3e38,
    "tiny": noise(*SHAPE) * 1e-25,
    "one huge sample": noise(*SHAPE) * np.array([1, 1e25, 1])[:, None, None],
}
LAYERS = {
    "layer": lambda nn, eps: nn.LayerNorm(77, eps),
    "group": lambda nn, eps: nn.GroupNorm(2, 4, eps),
    "instance": lambda nn, eps: nn.InstanceNorm1d(4, eps, affine=True),
    "batch": lambda nn, eps: nn.BatchNorm1d(4, eps),
    "rms": lambda nn, eps: nn.RMSNorm(77, eps),
}


def assert_samples_near(ours, truth, tolerance=2e-5):
    """Each sample, if there are any, is held to its own scale."""
    ours, truth = ours.detach().double().numpy(), truth.detach().numpy()
    scale = np.abs(truth).max(tuple(range(truth.ndim == 3, truth.ndim)), keepdims=True)
    assert (np.abs(ours - truth) <= tolerance * scale + 1e-43).all()


@pytest.mark.parametrize("eps", [1e-12, 1e-60])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, rows, eps):
    values = ROWS[rows].astype(np.float32)

    def results(T, x, create_graph=False):
        layer = LAYERS[name](T.nn, eps).to(x.dtype)
        for seed, parameter in enumerate(layer.parameters(), 2):
            parameter.data.copy_(T.tensor(noise(*parameter.shape, seed=seed)))
        output, upstream = layer(x.requires_grad_() * 1), T.tensor(noise(*SHAPE, seed=1)).to(x.dtype)
        return output, *T.autograd.grad(output, [x, *layer.parameters()], upstream, create_graph=create_graph)

    shift = (
        float(values.flat[0]) if name != "rms" and values.std(dtype=float) < abs(values.flat[0]) / 100 else 0
    )
    truths = results(torch, torch.tensor(values).double() - shift)
    for create_graph in (False, True):
        for ours, truth in zip(results(ef, ef.tensor(values), create_graph), truths, strict=True):
            assert_samples_near(ours, truth)


@pytest.mark.parametrize("dtype", [ef.float16, ef.bfloat16, ef.float32, ef.float64], ids=str)
@pytest.mark.parametrize("width", [3, 768, 20_001])
def test_equal_elements_have_no_spread(width, dtype):
    x = ef.full((2, width), 3.3, dtype=dtype)
    assert not ef.layer_norm(x, (width,), eps=1e-12).any()
    assert not ef.group_norm(x, 1, eps=1e-12).any()
    assert not (x.var(1).any() or x.std().any() or x.cov().any())


@pytest.mark.parametrize("kind", [ef.nn.BatchNorm1d, ef.nn.InstanceNorm1d])
def test_running_statistics_of_equal_elements(kind):
    layer, x = kind(2, 1e-12, 1.0, track_running_stats=True), ef.full((3, 2, 1000), 3.3)
    layer(x)
    assert not (layer.running_var.any() or layer.eval()(x).any())


FUNCTIONS = {
    "std": lambda T, x: x.std(2),
    "std of columns": lambda T, x: x.std(1, correction=0),
    "mean": lambda T, x: x.mean(2),
    "mean of columns": lambda T, x: x.abs().mean(1),
    "norm": lambda T, x: (x / 16).norm(2, 2),
    "norm of order 7": lambda T, x: (x / 2).norm(7, 2),
    "norm of order -2": lambda T, x: x.norm(-2, 2),
    "normalize": lambda T, x: T.nn.functional.normalize(x, dim=2, eps=0),
    "cosine": lambda T, x: T.cosine_similarity(x, x.new_tensor(noise(77)), 2, eps=0),
}


@pytest.mark.parametrize("rows", ["large mean", "1e19", "1e30", "3e38", "tiny"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_statistics(name, rows):
    def results(T, dtype):
        x = T.tensor(ROWS[rows].astype(np.float32), dtype=dtype, requires_grad=True)
        output = FUNCTIONS[name](T, x)
        return output, *T.autograd.grad(output, x, T.tensor(noise(*output.shape, seed=1), dtype=dtype))

    for ours, truth in zip(results(ef, ef.float32), results(torch, torch.float64)):
        assert_samples_near(ours, truth)


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_float64_beyond_the_range_of_its_squares(unit):
    x = ef.tensor(noise(5, 9)).double()
    assert ef.allclose((x * unit).std(1) / unit, x.std(1), 1e-14, 0)
    assert ef.allclose(ef.layer_norm(x * unit, (9,), eps=0), ef.layer_norm(x, (9,), eps=0), 0, 1e-14)
    assert ef.allclose(ef.rms_norm(x * unit, (9,), eps=0), ef.rms_norm(x, (9,), eps=0), 0, 1e-14)
