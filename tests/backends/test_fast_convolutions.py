"""Winograd's, the depthwise and the direct kernels, against results in float64."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._backends.native import library
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.backends import winograd

needs_wide_vectors = pytest.mark.skipif(not library.can("fuse_multiply_add"), reason="Winograd is not chosen")


@pytest.fixture
def threads(request):
    before = ef.get_num_threads()
    ef.set_num_threads(request.param)
    yield
    ef.set_num_threads(before)


def results(T, dtype, name, arrays, **options):
    input, weight, bias = (T.tensor(each, dtype=dtype, requires_grad=True) for each in arrays)
    output = getattr(T.nn.functional, name)(input, weight, bias, **options)
    grad = np.random.default_rng(1).standard_normal(tuple(output.shape)).astype(np.float32)
    output.backward(T.tensor(grad, dtype=dtype))
    return [each.detach().numpy() for each in (output, input.grad, weight.grad)]


def check(name, input_shape, weight_shape, outputs, mean=0.0, **options):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape).astype(np.float32) for shape in (input_shape, weight_shape, outputs)]
    arrays[0] += mean
    with ef.profiler.profile() as profiler:
        ours = results(ef, ef.float32, name, arrays, **options)
    assert {each.backend for each in profiler.events() if each.name.startswith("conv")} == {"native"}
    for actual, expected in zip(ours, results(torch, torch.float64, name, arrays, **options)):
        assert np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max()


@needs_wide_vectors
@pytest.mark.parametrize("threads", [1, 2, 5], indirect=True)
@pytest.mark.parametrize(
    ("batch", "channels", "outputs", "height", "width", "padding"),
    [
        (4, 64, 64, 32, 32, 1), (3, 37, 45, 19, 23, 0), (2, 130, 70, 9, 14, (2, 1)), (1, 256, 256, 8, 7, 1),
        (8, 512, 256, 4, 4, 1), (40, 128, 128, 2, 2, 1), (2, 32, 48, 14, 11, 4), (33, 65, 31, 8, 12, "same"),
    ],
)  # fmt: skip
def test_winograd(threads, batch, channels, outputs, height, width, padding):
    check(
        "conv2d", (batch, channels, height, width), (outputs, channels, 3, 3), outputs, 1.0, padding=padding
    )


@needs_wide_vectors
def test_winograd_transposed():
    check("conv_transpose2d", (2, 61, 13, 17), (61, 56, 3, 3), 56, padding=1)


@needs_wide_vectors
def test_kept_filters_follow_the_weight_and_the_switch_works():
    layer, x = ef.nn.Conv2d(32, 32, 3).to(memory_format=ef.channels_last), ef.randn(1, 32, 26, 26)
    with ef.no_grad():
        for _ in range(2):
            outputs = [layer(x) for _ in range(3)]
            with winograd.flags(enabled=False):
                direct = layer(x)
            assert not ef.equal(direct, outputs[0])  # the methods round differently
            assert all(ef.equal(each, outputs[0]) for each in outputs)
            assert ef.allclose(outputs[0], direct, atol=1e-5)
            layer.weight.neg_()


@pytest.mark.parametrize("seed", range(40))
def test_depthwise(seed):
    rng = np.random.default_rng(seed)
    rank, channels = 1 + seed % 2, int(rng.choice([8, 13, 32, 59, 96]))
    kernel, stride, dilation, padding = (rng.integers(1, high, rank).tolist() for high in (6, 4, 3, 4))
    shape = (int(rng.integers(1, 9)), channels, *rng.integers(9, 30, rank).tolist())
    name = f"conv_transpose{rank}d" if seed % 3 == 0 else f"conv{rank}d"
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": channels}
    check(name, shape, (channels, 1, *kernel), channels, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("infinite", [None, 0, 1, 2])
@pytest.mark.parametrize("stride", [1, 3])
def test_a_direct_convolution_keeps_infinities_from_its_padding(rank, infinite, stride):
    ef.manual_seed(rank)
    convolve = getattr(ef.nn.functional, f"conv{rank}d")
    x, weight = ef.randn(2, 4, *[8] * rank).double(), ef.randn(6, 2, *[3] * rank).double()
    grad = ef.randn_like(convolve(x, weight, None, stride, 1, 1, 2))
    if infinite is not None:
        (x, weight, grad)[infinite][(0,) * x.ndim] = float("inf")
    leaves = x.requires_grad_(), weight.requires_grad_()

    def results():
        y = convolve(x, weight, None, stride, 1, 1, 2)
        return y, *ef.autograd.grad(y, leaves, grad)

    with only_backends():
        expected = results()
    ef.testing.assert_close(results(), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("threads", [1, 3], indirect=True)
@pytest.mark.parametrize(
    ("name", "input_shape", "weight_shape", "options"),
    [
        ("conv1d", (3, 64, 300), (48, 64, 3), {"stride": 2, "padding": 4, "dilation": 3}),
        ("conv2d", (2, 128, 20, 21), (96, 64, 3, 3), {"groups": 2, "padding": 1}),
        ("conv2d", (40, 96, 3, 3), (80, 96, 3, 3), {}),
        ("conv2d", (2, 128, 20, 21), (96, 128, 1, 1), {}),
        ("conv3d", (1, 48, 6, 9, 10), (40, 48, 2, 3, 3), {"stride": (1, 2, 1)}),
        ("conv_transpose2d", (2, 64, 12, 13), (64, 48, 3, 3), {"stride": 2}),
    ],
)
def test_large_float64_convolutions_are_native(threads, name, input_shape, weight_shape, options):
    rng = np.random.default_rng(0)
    arrays = [
        rng.standard_normal(shape) for shape in (input_shape, weight_shape, weight_shape["transpose" in name])
    ]
    with ef.profiler.profile() as profiler:
        found = results(ef, ef.float64, name, arrays, **options)
    assert {each.backend for each in profiler.events() if each.name.startswith("conv")} == {"native"}
    for ours, exact in zip(found, results(torch, torch.float64, name, arrays, **options)):
        np.testing.assert_allclose(ours, exact, rtol=0, atol=1e-12 * np.abs(exact).max())
