"""Pooling: random geometries against PyTorch, what it saves, its layers and its errors."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.nn import functional as F


def random_call(rng, kind):
    """A function's name, its arguments and an input's shape. PyTorch refuses some of them."""
    rank = int(rng.integers(1, 4))

    def sizes(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    shape = (int(rng.integers(1, 3)), int(rng.choice([1, 3, 8, 13, 32, 75])), *sizes(1, 10))
    kernel, ceil_mode = sizes(1, 5), bool(rng.integers(2))
    sliding = (kernel, sizes(1, 5), sizes(0, np.array(kernel) // 2 + 1))
    override = (int(rng.choice([-2, 3])),) if rank > 1 and rng.random() < 0.2 else ()
    arguments = {
        "max": (*sliding, sizes(1, 3), ceil_mode, True),
        "avg": (*sliding, ceil_mode, bool(rng.integers(2)), *override),
        "adaptive_max": (sizes(1, 12), True),
        "adaptive_avg": (sizes(1, 12 if rng.random() < 0.8 else 2),),
    }
    return f"{kind}_pool{rank}d", arguments[kind], shape


def results(T, name, arguments, values, channels_last):
    if channels_last:
        leaf = T.tensor(np.moveaxis(values, 1, -1).copy(), requires_grad=True)
        input = leaf.permute(0, -1, *range(1, values.ndim - 1))
    else:
        input = leaf = T.tensor(values, requires_grad=True)
    result = getattr(T.nn.functional, name)(input, *arguments)
    output, *indices = result if isinstance(result, tuple) else (result,)
    with T.no_grad():
        unrecorded = getattr(T.nn.functional, name)(input, *arguments[: len(arguments) - len(indices)])
    output.backward(T.tensor(np.random.default_rng(0).standard_normal(tuple(output.shape), np.float32)))
    return [each.detach().numpy() for each in (output, unrecorded, leaf.grad, *indices)]


def has_empty_window(shape, kernel, stride, padding, dilation, *_):
    """Dilation can step over a short input, and PyTorch then writes its gradient out of bounds."""
    return any(gap > size for gap, size in zip(dilation, shape[2:]))


@pytest.mark.parametrize("backends", [("native", "onednn"), ()], ids=["fast", "reference"])
@pytest.mark.parametrize("kind", ["max", "avg", "adaptive_max", "adaptive_avg"])
def test_random_geometries(kind, backends):
    rng, compared = np.random.default_rng(7), 0
    with only_backends(*backends):
        for _ in range(120):
            name, arguments, shape = random_call(rng, kind)
            values = rng.integers(-4, 5, shape).astype(np.float32)
            values.flat[rng.integers(0, values.size, 3)] = [np.nan, np.inf, -np.inf]
            call = name, arguments, values, bool(rng.integers(2))
            if kind == "max" and has_empty_window(shape, *arguments):
                continue
            try:
                expected = results(torch, *call)
            except RuntimeError:
                continue
            for ours, theirs in zip(results(ef, *call), expected, strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, err_msg=f"{name}{arguments} on {shape}")
            compared += 1
    assert compared > 60


@pytest.mark.parametrize("dtype", [ef.float32, ef.float64])
def test_a_window_that_holds_only_padding_has_no_gradient(dtype):
    x = ef.ones(1, 9, 2, dtype=dtype, requires_grad=True)
    y = F.max_pool1d(x, 2, 1, 1, dilation=3)
    y.sum().backward()
    assert (y == -ef.inf).all() and (x.grad == 0).all()


@pytest.mark.parametrize(
    "shape, kernel", [((1, 9, 16, 16), 16), ((1, 9, 17, 16), (17, 16)), ((1, 3, 17, 17), 17)]
)
def test_the_last_place_of_a_large_window(shape, kernel):
    x = ef.arange(np.prod(shape), dtype=ef.float32).view(shape).requires_grad_()
    y, indices = F.max_pool2d(x, kernel, return_indices=True)
    y.sum().backward()
    assert (indices == shape[2] * shape[3] - 1).all()
    assert (x.grad[..., -1, -1] == 1).all() and x.grad.sum() == shape[1]


def test_a_long_signal():
    values = np.random.default_rng(0).standard_normal((1, 2, 9001), np.float32)
    call = "max_pool1d", (3, 2, 1, 1, False, True), values, False
    for ours, theirs in zip(results(ef, *call), results(torch, *call), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6)


def test_max_pool_keeps_one_byte_for_each_output():
    x = ef.randn(8, 32, 64, 64, requires_grad=True)
    before = ef.memory_stats()["allocated_bytes"]
    loss = F.max_pool2d(x * 2, 2).sum()
    assert ef.memory_stats()["allocated_bytes"] - before == pytest.approx(x.numel() // 4, rel=0.01)
    loss.backward()
    assert x.grad.sum() == x.numel() // 2


def test_max_pool_writes_no_indices_unless_recorded():
    x = ef.randn(2, 8, 6, 6, requires_grad=True)
    with ef.no_grad(), ef.profiler.profile() as profiler:
        y = F.max_pool2d(x, 2)
    assert [each.allocated_bytes for each in profiler.events() if each.name == "max_pool2d"] == [y.nbytes]


@pytest.mark.parametrize(
    "name, arguments", [("max_pool2d", (2,)), ("avg_pool2d", (2,)), ("adaptive_avg_pool2d", (2,))]
)
@pytest.mark.parametrize("format", ["contiguous_format", "channels_last"])
def test_strides_are_pytorchs(name, arguments, format):
    ours, theirs = (
        getattr(T.nn.functional, name)(T.zeros(2, 5, 6, 4).to(memory_format=getattr(T, format)), *arguments)
        for T in (ef, torch)
    )
    assert ours.stride() == theirs.stride()


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "layer, arguments",
    [
        ("MaxPool", (2,)),
        ("MaxPool", (3, 2, 1, 2, True, True)),
        ("AvgPool", (2,)),
        ("AvgPool", (3, 2, 1, True, False)),
        ("AdaptiveMaxPool", (3, True)),
        ("AdaptiveAvgPool", (4,)),
    ],
)
def test_layers(layer, arguments, rank):
    values = np.random.default_rng(0).standard_normal((2, 3, *(6,) * rank), np.float32)
    ours, theirs = (getattr(T.nn, f"{layer}{rank}d")(*arguments) for T in (ef, torch))
    assert repr(ours) == repr(theirs)
    for actual, expected in zip(ours(ef.tensor(values)), theirs(torch.tensor(values)), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-6)


def test_layer_with_a_divisor():
    assert nn.AvgPool2d(2, divisor_override=1)(ef.ones(1, 2, 2)).item() == 4


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: F.max_pool2d(x.numpy(), 2), TypeError, "must be a Tensor"),
        (lambda x: F.max_pool2d(x[0, 0], 2), RuntimeError, "3D .unbatched. or 4D"),
        (lambda x: F.max_pool2d(x[:, :0], 2), RuntimeError, "only the batch may be empty"),
        (lambda x: F.max_pool2d(x.bool(), 2), RuntimeError, "bool"),
        (lambda x: F.max_pool2d(x, 2.0), TypeError, "expected integers"),
        (lambda x: F.max_pool2d(x, (2, 2, 2)), RuntimeError, "kernel_size must be one integer or 2"),
        (lambda x: F.max_pool2d(x, 0), RuntimeError, "kernel_size must be greater than zero"),
        (lambda x: F.max_pool2d(x, 2, 0), RuntimeError, "stride must be greater than zero"),
        (lambda x: F.max_pool2d(x, 2, 2**70), RuntimeError, "stride must be"),
        (lambda x: F.max_pool2d(x, 2, dilation=0), RuntimeError, "dilation must be"),
        (lambda x: F.max_pool2d(x, 2, padding=2), RuntimeError, "at most half"),
        (lambda x: F.avg_pool2d(x, 2, padding=-1), RuntimeError, "at least 0"),
        (lambda x: F.max_pool2d(x, 5), RuntimeError, "too small"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=0), RuntimeError, "non-zero"),
        (lambda x: F.avg_pool2d(x.int(), 2), RuntimeError, "expected floats"),
        (lambda x: F.adaptive_avg_pool2d(x, -1), RuntimeError, "none negative"),
        (lambda x: F.adaptive_avg_pool2d(x, (1, 2, 3)), RuntimeError, "one size or 2"),
        (lambda x: F.adaptive_max_pool2d(x[..., :0], 1), RuntimeError, "may be empty"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ef.ones(2, 3, 4, 4))


@pytest.mark.parametrize("function", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_an_empty_output_has_a_zero_gradient(function):
    x = ef.ones(2, 3, 4, 4, requires_grad=True)
    y = function(x, (0, 2))
    y.sum().backward()
    assert y.shape == (2, 3, 0, 2) and (x.grad == 0).all()


@pytest.mark.parametrize("function", [F.max_pool2d, F.avg_pool2d])
def test_a_kernel_far_larger_than_the_input(function):
    x = ef.ones(1, 8, 3, 3, requires_grad=True)
    options = {"count_include_pad": False} if function is F.avg_pool2d else {}
    y = function(x, 2**30 + 1, 1, 2**29, **options)
    y.sum().backward()
    assert (y == 1).all() and x.grad.sum().item() == pytest.approx(72)
