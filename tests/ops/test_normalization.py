"""Normalisation: precision, layouts, reuse, running statistics, layers and errors."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow.nn import functional as F
from eagerflow.utils.checkpoint import checkpoint

either_backend = pytest.mark.parametrize("backends", [("native", "onednn"), ()], ids=["fast", "reference"])
either_layout = pytest.mark.parametrize("channels_last", [False, True], ids=["plain", "channels_last"])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def batch_norm_results(T, values, channels_last, training=True):
    def tensor(array, **options):
        return T.tensor(array.astype(values.dtype), **options)

    channels = values.shape[1]
    x, weight, bias = (
        tensor(each, requires_grad=True) for each in (values, normal(channels), normal(channels, seed=1))
    )
    mean, variance = tensor(normal(channels, seed=2)), tensor(np.abs(normal(channels)) + 0.5)
    input = x.transpose(1, -1).contiguous().transpose(1, -1) if x.ndim == 3 and channels_last else x
    if x.ndim == 4 and channels_last:
        input = x.contiguous(memory_format=T.channels_last)
    y = T.nn.functional.batch_norm(input, mean, variance, weight, bias, training, 1.0)
    y.backward(tensor(normal(*values.shape, seed=3) + 0.5))
    return [each.detach().numpy() for each in (y, x.grad, weight.grad, bias.grad, mean, variance)]


def assert_close(ours, theirs, tolerance):
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * np.abs(expected).max())


@either_backend
@either_layout
@pytest.mark.parametrize("shape", [(32, 5, 56, 56), (2, 3, 300, 301), (5000, 7), (300, 33, 3)])
def test_a_mean_far_larger_than_the_spread(shape, channels_last, backends):
    values = normal(*shape) + 1e4
    with only_backends(*backends):
        ours = batch_norm_results(ef, values, channels_last)
    assert_close(ours, batch_norm_results(torch, values.astype(np.float64), False), 2e-5)


@either_layout
@pytest.mark.parametrize("training", [True, False])
def test_random_shapes(channels_last, training):
    rng = np.random.default_rng(0)
    for _ in range(40):
        channels = int(rng.choice([1, 2, 3, 8, 17, 24, 96, 255, 256, 577]))
        shape = (int(rng.integers(3, 12)), channels, *rng.integers(1, 12, rng.integers(3)).tolist())
        values = normal(*shape) * 3 + 1
        expected = batch_norm_results(torch, values.astype(np.float64), False, training)
        assert_close(batch_norm_results(ef, values, channels_last, training), expected, 5e-5)


@either_layout
def test_results_do_not_depend_on_the_thread_count(channels_last):
    values, before, runs = normal(16, 11, 40, 41), ef.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            ef.set_num_threads(threads)
            runs.append(batch_norm_results(ef, values, channels_last))
    finally:
        ef.set_num_threads(before)
    assert_close(runs[1], runs[0], 0)
    assert_close(runs[2], runs[0], 0)


@either_backend
@either_layout
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_spoils_only_its_channel(bad, channels_last, backends):
    values = normal(4, 9, 6, 6)
    values[0, 4, 0, 0] = bad
    with only_backends(*backends):
        output, grad, *_ = batch_norm_results(ef, values, channels_last)
    for result in (output, grad):
        assert np.isnan(result[:, 4]).all() and np.isfinite(np.delete(result, 4, 1)).all()


def test_a_constant_channel_gives_the_bias():
    output = F.batch_norm(ef.full((1000, 3), 1e6 + 0.0625), None, None, None, ef.ones(3), True)
    assert (output == 1).all()


@either_layout
def test_evaluation_runs_on_onednn_without_the_native_kernels(channels_last):
    values = normal(3, 19, 4, 5)
    with only_backends("onednn"), ef.profiler.profile() as profiler:
        ours = batch_norm_results(ef, values, channels_last, training=False)
    assert ("batch_norm", "onednn") in {(each.name, each.backend) for each in profiler.events()}
    assert_close(ours, batch_norm_results(torch, values, False, training=False), 1e-5)


@either_backend
def test_layer_norm_with_a_large_mean_is_as_accurate_as_its_input(backends):
    values = normal(16, 768) + 1e4
    with only_backends(*backends):
        ours = F.layer_norm(ef.tensor(values), (768,))
    assert_close(
        [ours.numpy()], [torch.nn.functional.layer_norm(torch.tensor(values).double(), (768,)).numpy()], 1e-3
    )


@pytest.mark.parametrize("channels", [5, 24])
@pytest.mark.parametrize("pool", [nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3)], ids=repr)
def test_a_network_flows_channels_last_both_ways(pool, channels):
    def block(inputs):
        return nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()

    model = nn.Sequential(*block(1), pool, *block(channels), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x = ef.randn(7, 1, 32, 32)
    with ef.profiler.profile() as profiler:
        model(x).sum().backward()
    events = profiler.events()
    moved = [shape for each in events if each.name in ("reorder", "copy") for shape in each.input_shapes]
    assert not [shape for shape in moved if shape[:2] == [7, channels] and np.prod(shape[2:]) > 1]
    assert all(each.backend != "reference" for each in events if "pool" in each.name or "norm" in each.name)


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(4).eval(), nn.BatchNorm2d(4), nn.LayerNorm(6)], ids=repr)
def test_inference_overwrites_a_temporary_and_nothing_else(layer):
    x = ef.randn(2, 4, 6, 6)
    first = nn.Conv2d(4, 4, 1) if isinstance(layer, nn.BatchNorm2d) else nn.Tanh()
    with ef.no_grad():
        held = first(x)
        before, expected = held.clone(), layer(held)
        with ef.profiler.profile() as profiler:
            output = nn.Sequential(first, layer)(x)
    assert ef.equal(held, before) and ef.equal(output, expected)
    (event,) = (each for each in profiler.events() if each.name.endswith("_norm"))
    assert event.inplace is (ef.InPlace.NON_RESTRICTING if CAN_REUSE else ef.InPlace.NONE)


def test_batch_norm_keeps_its_input_and_not_its_output():
    layer, x = nn.BatchNorm1d(16), ef.randn(4096, 16, requires_grad=True)
    before = ef.memory_stats()["allocated_bytes"]
    loss = layer(x * 2).sum()
    assert ef.memory_stats()["allocated_bytes"] - before == pytest.approx(x.nbytes, rel=0.01)
    assert loss.requires_grad


def test_backward_uses_the_running_statistics_of_its_forward():
    layer, x = nn.BatchNorm1d(3).eval(), ef.randn(8, 3, requires_grad=True)
    loss = layer(x).sum()
    layer.train()(ef.randn(8, 3) * 100)
    loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), 1, 1e-4)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_recomputation_counts_a_batch_once(momentum):
    def results(call):
        layer, x = nn.BatchNorm1d(3, momentum=momentum), ef.tensor(normal(8, 3), requires_grad=True)
        call(layer, x).sin().sum().backward()
        return [each.numpy() for each in (x.grad, layer.weight.grad, *layer.buffers())]

    assert_close(results(checkpoint), results(lambda layer, x: layer(x)), 0)


def test_a_scope_drops_the_update_of_existing_statistics():
    scope = nn.ParameterScope()
    with scope:
        first = nn.BatchNorm1d(3)
    with scope:
        second = nn.BatchNorm1d(3)
        second(ef.randn(8, 3) + 5)
    assert (first.running_mean == 0).all() and first.num_batches_tracked == 0
    second(ef.randn(8, 3) + 5)
    assert (first.running_mean > 0).all() and first.num_batches_tracked == 1


@pytest.mark.parametrize(
    "name, arguments, options, shape",
    [
        ("BatchNorm1d", (3,), {}, (5, 3)),
        ("BatchNorm1d", (3,), {"momentum": None}, (5, 3, 2)),
        ("BatchNorm2d", (3, 1e-2, 0.4, False), {}, (2, 3, 4, 2)),
        ("BatchNorm2d", (3,), {"bias": False}, (2, 3, 4, 2)),
        ("BatchNorm2d", (3,), {}, (0, 3, 4, 2)),
        ("BatchNorm3d", (3,), {"track_running_stats": False, "momentum": None}, (2, 3, 2, 2, 2)),
        ("LayerNorm", (4,), {}, (2, 3, 4)),
        ("LayerNorm", ([3, 4], 1e-2), {"bias": False}, (2, 3, 4)),
        ("LayerNorm", (4,), {"elementwise_affine": False}, (4,)),
        ("GroupNorm", (2, 6), {}, (2, 6, 3)),
        ("GroupNorm", (6, 6, 1e-2, False), {}, (2, 6, 3, 2)),
    ],
)
def test_layers(name, arguments, options, shape):
    ours, theirs = (getattr(T.nn, name)(*arguments, **options) for T in (ef, torch))
    assert repr(ours) == repr(theirs)
    for step, training in enumerate([True, True, True, False]):
        values = normal(*shape, seed=step) * 2 + 1
        actual, expected = (
            ours.train(training)(ef.tensor(values)),
            theirs.train(training)(torch.tensor(values)),
        )
        np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), atol=1e-5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for actual, expected in zip(ours.state_dict().values(), theirs.state_dict().values()):
        assert actual.numpy().dtype == expected.numpy().dtype
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5)


def test_half_precision_input_with_float32_parameters():
    layer, x = nn.BatchNorm1d(3), (ef.randn(64, 3) * 300).half().requires_grad_()
    y = layer(x)
    y.float().square().mean().backward()
    assert (y.dtype, x.grad.dtype, layer.weight.grad.dtype) == (ef.float16, ef.float16, ef.float32)
    np.testing.assert_allclose(y.detach().float().numpy().std(0), 1, 1e-2)


def test_an_old_checkpoint_needs_no_count():
    state = nn.BatchNorm2d(3).state_dict()
    del state["num_batches_tracked"]
    assert not nn.BatchNorm2d(3).load_state_dict(dict(state)).missing_keys
    with pytest.raises(RuntimeError, match="num_batches_tracked"):
        nn.BatchNorm2d(3).load_state_dict(state)


@pytest.mark.parametrize(
    "input, error, message",
    [
        (ef.ones(2, 3, 4), ValueError, r"expected 4D input \(got 3D input\)"),
        (ef.ones(1, 3, 1, 1), ValueError, "more than 1 value per channel"),
        (ef.ones(2, 4, 2, 2), RuntimeError, r"running_mean of shape \(4,\)"),
        (ef.ones(2, 3, 2, 2).double(), RuntimeError, "dtype"),
        (ef.ones(2, 3, 2, 2).long(), RuntimeError, "floating-point"),
        (np.ones((2, 3, 2, 2)), TypeError, "must be a Tensor"),
    ],
)
def test_a_refused_input_changes_nothing(input, error, message):
    layer = nn.BatchNorm2d(3)
    with pytest.raises(error, match=message):
        layer(input)
    assert layer.num_batches_tracked == 0 and (layer.running_mean == 0).all()


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x, v: F.batch_norm(x, None, None), RuntimeError, "defined in evaluation mode"),
        (lambda x, v: F.batch_norm(x, v, None, training=True), ValueError, "both"),
        (lambda x, v: F.batch_norm(v, v, v), RuntimeError, "batch, channels"),
        (lambda x, v: F.batch_norm(x, v, v[:2]), RuntimeError, "running_var of shape"),
        (lambda x, v: F.batch_norm(x, v, v, v[:2]), RuntimeError, "weight of shape"),
        (lambda x, v: F.batch_norm(x, v, v, eps=-1), ValueError, "eps must be positive"),
        (lambda x, v: F.batch_norm(x, v, v, momentum=None), TypeError, "momentum"),
        (lambda x, v: F.batch_norm(x, v.requires_grad_(), v), RuntimeError, "not differentiable"),
        (
            lambda x, v: F.batch_norm(x, v.requires_grad_(), v, training=True),
            RuntimeError,
            "not differentiable",
        ),
        (lambda x, v: F.layer_norm(x, (3,)), RuntimeError, "ends in normalized_shape"),
        (lambda x, v: F.layer_norm(x, ()), RuntimeError, "at least one"),
        (lambda x, v: F.layer_norm(x, (4,), v), RuntimeError, "weight of shape"),
        (lambda x, v: F.layer_norm(x.long(), (4,)), RuntimeError, "floating-point"),
        (lambda x, v: F.group_norm(x, 2), RuntimeError, "divisible"),
        (lambda x, v: F.group_norm(x, 0), RuntimeError, "positive"),
        (lambda x, v: F.group_norm(x, 3, None, v[:2]), RuntimeError, "bias of shape"),
        (lambda x, v: nn.GroupNorm(2, 3), ValueError, "divisible"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ef.ones(2, 3, 4), ef.ones(3))


@pytest.mark.parametrize("format", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize(
    "name, arguments", [("BatchNorm2d", (4,)), ("GroupNorm", (2, 4)), ("LayerNorm", (5,))]
)
def test_strides_are_pytorchs(name, arguments, format):
    ours, theirs = (
        getattr(T.nn, name)(*arguments)(T.ones(2, 4, 3, 5).to(memory_format=getattr(T, format)))
        for T in (ef, torch)
    )
    assert ours.stride() == theirs.stride()


def test_third_order():
    def third(T):
        x = T.tensor(normal(4, 4, 3).astype(np.float64), requires_grad=True)
        y = T.nn.functional.batch_norm(x, None, None, training=True) if T is ef else standardised(x, (0, 2))
        y = F.layer_norm(y, (3,)) if T is ef else standardised(y, (2,))
        for _ in range(3):
            (y,) = T.autograd.grad(y.sin().sum(), x, create_graph=True)
        return [y.detach().numpy()]

    def standardised(x, dims):
        return (x - x.mean(dims, keepdim=True)) / (x.var(dims, correction=0, keepdim=True) + 1e-5).sqrt()

    assert_close(third(ef), third(torch), 1e-8)
