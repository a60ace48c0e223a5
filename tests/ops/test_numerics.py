"""Where float32 is easily wrong: long sums, large means, masked rows, empty batches, repeated indices."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.nn import functional as F

PERIOD = (np.random.default_rng(0).random(1000) + 0.5).astype(np.float32)
EXACT = PERIOD.astype(np.float64)
REPEATS = 4000
LOWEST = float(np.finfo(np.float32).min)


@pytest.fixture(params=[("native", "onednn"), ("onednn",), ()], ids=["native", "onednn", "reference"])
def route(request):
    with only_backends(*request.param):
        yield


def assert_near(tensor, expected, tolerance):
    found = tensor.detach().double().numpy()
    np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max())


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def gradient(function, upstream, size):
    parameter = ef.zeros(size, requires_grad=True)
    function(parameter).backward(upstream)
    return parameter.grad


def test_sums_of_a_hundred_million_elements():
    x = ef.from_numpy(np.tile(PERIOD, 100_000))
    assert_near(x.sum(), EXACT.sum() * 100_000, 1e-6)
    assert_near(x[::2].mean(), EXACT[::2].mean(), 1e-6)
    assert_near(x.view(-1, 4).mean(0), EXACT.reshape(-1, 4).mean(0), 1e-6)
    assert_near(x.dot(x), EXACT @ EXACT * 100_000, 1e-6)
    assert_near(x.softmax(0)[:1000], np.exp(EXACT) / np.exp(EXACT).sum() / 100_000, 1e-5)


def test_long_reductions(route):
    x = ef.from_numpy(np.tile(PERIOD, REPEATS))
    assert_near(x.var(correction=0), EXACT.var(), 1e-6)
    assert_near(x.norm(), np.sqrt(EXACT @ EXACT * REPEATS), 1e-6)
    assert_near(x.cumsum(0)[-1], EXACT.sum() * REPEATS, 1e-6)
    assert_near(x[::2] @ x[1::2], EXACT[::2] @ EXACT[1::2] * REPEATS, 1e-6)
    assert_near(x.softmax(0)[:1000], np.exp(EXACT) / np.exp(EXACT).sum() / REPEATS, 3e-6)
    image = x.view(1, -1, 1000, 4).permute(0, 3, 1, 2)
    assert_near(F.avg_pool2d(image, image.shape[2:]).flatten(), EXACT.reshape(-1, 4).mean(0), 1e-6)


def test_bias_gradients_over_many_rows(route):
    rows, expected = (
        ef.from_numpy(np.tile(PERIOD, REPEATS)).view(-1, 4),
        EXACT.reshape(-1, 4).sum(0) * REPEATS,
    )
    assert_near(gradient(lambda bias: rows + bias, rows, 4), expected, 1e-6)
    assert_near(
        gradient(lambda bias: F.batch_norm(rows, None, None, None, bias, True), rows, 4), expected, 1e-6
    )
    assert_near(gradient(lambda bias: F.layer_norm(rows, (4,), None, bias), rows, 4), expected, 1e-5)


NORMS = {
    "batch": (lambda T: T.nn.BatchNorm2d(8, momentum=1.0), (8, 8, 20, 20)),
    "instance": (lambda T: T.nn.InstanceNorm2d(8, affine=True, track_running_stats=True), (4, 8, 20, 20)),
    "group": (lambda T: T.nn.GroupNorm(2, 8), (2, 8, 130, 130)),
    "layer": (lambda T: T.nn.LayerNorm(300), (40, 300)),
    "layer of long rows": (lambda T: T.nn.LayerNorm((200, 101)), (3, 200, 101)),
    "layer of many rows": (lambda T: T.nn.LayerNorm(32), (2, 17_000, 32)),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_of_a_mean_ten_thousand_times_the_spread(route, name):
    build, shape = NORMS[name]

    def results(T, dtype):
        layer, x = build(T).to(dtype), T.tensor(noise(*shape) + 1e4, dtype=dtype, requires_grad=True)
        for seed, parameter in enumerate(layer.parameters(), 2):
            parameter.data.copy_(T.tensor(noise(*parameter.shape, seed=seed)))
        output = layer(x)
        output.backward(T.tensor(noise(*shape, seed=1), dtype=dtype))
        return output, x.grad, layer.weight.grad, layer.bias.grad, *layer.buffers()

    for ours, truth in zip(results(ef, ef.float32), results(torch, torch.float64), strict=True):
        assert_near(ours, truth.detach().numpy(), 2e-3)  # the input's own last place is 1e-3


def test_a_row_masked_by_the_lowest_float_is_uniform_in_backward_too(route):
    mask = ef.zeros(4, 4)
    mask[0] = LOWEST
    x, value = ef.tensor(noise(1, 1, 4, 8)), ef.tensor(noise(1, 1, 4, 8, seed=1), requires_grad=True)
    F.scaled_dot_product_attention(x, x, value, mask)[:, :, 0].sum().backward()
    assert_near(value.grad, np.full(value.shape, 0.25), 1e-6)
    mask.requires_grad_().logsumexp(1).sum().backward()
    assert_near(mask.grad, np.full((4, 4), 0.25), 1e-6)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("rows", [0, 3])
def test_a_mean_over_no_targets_is_nan_with_pytorchs_gradient(route, rows, smoothing):
    def results(T):
        x = T.tensor(noise(rows, 5), requires_grad=True)
        loss = T.nn.functional.cross_entropy(x, T.full((rows,), -100), T.ones(5), label_smoothing=smoothing)
        loss.backward()
        return loss.item(), x.grad.numpy()

    np.testing.assert_equal(results(ef), results(torch))


def test_an_empty_batch_leaves_a_model_as_it_was(route):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2, ceil_mode=True), nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(4), nn.Dropout(), nn.Linear(4, 3),
    )  # fmt: skip
    before = [each.detach().clone() for each in model.parameters()]
    F.cross_entropy(model(ef.zeros(0, 2, 7, 7)), ef.zeros(0, dtype=ef.long), reduction="sum").backward()
    ef.optim.Adam(model.parameters()).step()
    assert all(map(ef.equal, before, model.parameters()))
    assert model[1].running_var.tolist() == [1] * 4


@pytest.mark.parametrize("dtype", [ef.float32, ef.float16, ef.bfloat16])
def test_repeated_indices_keep_adding_up(dtype):
    index, ones = ef.zeros(4096, dtype=ef.long), ef.ones(4096, 2, dtype=dtype)
    reads = (
        lambda x: x[index],
        lambda x: x[index, index],
        lambda x: x.index_select(0, index),
        lambda x: x.gather(0, index[:, None]),
        lambda x: x.take(index),
        lambda x: F.embedding(index, x),
    )
    for read in reads:
        table = ef.ones(2, 2, dtype=dtype, requires_grad=True)
        read(table).sum().backward()
        assert table.grad[0, 0] == 4096
    assert ones.new_zeros(1, 2).index_add(0, index, ones).tolist() == [[4096, 4096]]
    assert ones.new_zeros(1).scatter_add(0, index, ones[:, 0]).tolist() == [4096]


@pytest.mark.parametrize("width", [1, 3, 70])
@pytest.mark.parametrize("rows", [5, 4050, 20_000], ids=["crowded", "a slot each", "hashed"])
def test_the_values_at_one_index_are_rounded_once(route, rows, width):
    index = np.where(np.arange(2000) % 2, 3, np.random.default_rng(0).integers(0, rows, 2000))
    values, expected = np.full((len(index), width), 0.1, np.float32), np.zeros((rows, width))
    values[1] = 2**24
    np.add.at(expected, index, values.astype(float))
    index, values, zeros = ef.tensor(index), ef.tensor(values), ef.zeros(rows, width)
    spread = index[:, None].expand(values.shape)
    for total in (
        zeros.index_add(0, index, values),
        zeros.T.contiguous().index_add(1, index.int(), values.T).T,
        zeros.scatter_reduce(0, spread, values, "sum"),
        gradient(lambda table: F.embedding(index, table), values, zeros.shape),
        gradient(lambda table: table.gather(0, spread), values, zeros.shape),
    ):
        np.testing.assert_array_equal(total.numpy(), expected.astype(np.float32))


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: F.interpolate(x, 200_000),
        lambda x: F.interpolate(x[..., None], (100_000, 2), mode="bilinear"),
        lambda x: F.adaptive_avg_pool1d(x, 200_000),
        lambda x: F.adaptive_max_pool1d(x, 200_000),
        lambda x: F.pad(x, (199_999, 0), "replicate"),
        lambda x: F.grid_sample(x[..., None], ef.zeros(1, 1, 200_000, 2), align_corners=False),
    ],
)
def test_the_gradient_of_one_element_read_many_times(route, spread):
    upstream = ef.full(spread(ef.zeros(1, 1, 1)).shape, 0.1)
    assert_near(gradient(spread, upstream, (1, 1, 1)), 20_000, 1e-6)
