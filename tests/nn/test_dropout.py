import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow.nn import functional as F

LAYOUTS = {
    "row-major": lambda x: x.clone(),
    "channels-last": lambda x: x.contiguous(memory_format=ef.channels_last).clone(),
    "transposed": lambda x: x.transpose(0, 3).contiguous().clone().transpose(0, 3),
    "with gaps": lambda x: ef.stack([x, x], -1)[..., 0],
}


def dropped(x, p=0.25, **options):
    ef.manual_seed(2**63 + 5)
    return F.dropout(x, p, **options)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (3, 300, 6, 11), (1, 17, 1, 2), (1, 1, 1, 1), (0, 3, 2, 2)])
def test_the_mask_depends_on_the_seed_and_shape_alone(shape, layout, inplace):
    x, grad = ef.randn(shape, requires_grad=True), ef.randn(shape)
    with only_backends():
        factors = dropped(ef.ones(shape))
    input = LAYOUTS[layout](x)
    result = dropped(input, inplace=inplace)
    result.backward(LAYOUTS[layout](grad))
    assert (result is input) == inplace
    assert ef.equal(result, x * factors) and ef.equal(x.grad, grad * factors)


def test_the_mask_is_the_same_for_any_thread_count_and_dtype():
    before, masks = ef.get_num_threads(), []
    try:
        for threads, dtype in [(1, ef.float32), (3, ef.float32), (2, ef.float64), (2, ef.float16)]:
            ef.set_num_threads(threads)
            masks.append(dropped(ef.ones(100_003, dtype=dtype)) == 0)
    finally:
        ef.set_num_threads(before)
    assert all(ef.equal(mask, masks[0]) for mask in masks)


@pytest.mark.parametrize("p", [0.001, 0.1, 0.5, 0.9])
def test_rate_and_scale(p):
    count = 400_000
    first, second = dropped(ef.ones(count), p).numpy(), F.dropout(ef.ones(count), p).numpy()
    assert set(first) == {0, np.float32(1 / (1 - p))}
    for zero, rate in ((first == 0, p), ((first == 0) & (second == 0), p * p)):
        assert abs(zero.mean() - rate) < 5 * np.sqrt(rate * (1 - rate) / count)


def test_edge_probabilities_and_nan():
    x = ef.tensor([1.0, ef.nan] * 20)
    assert F.dropout(x, 0) is x and F.dropout(x, training=False) is x and nn.Dropout().eval()(x) is x
    assert not F.dropout(x, 1)[::2].any()
    assert F.dropout(x)[1::2].isnan().all()


def test_a_resting_layout_is_kept():
    x = F.conv2d(ef.randn(2, 16, 9, 7), ef.randn(24, 16, 3, 3))
    with ef.profiler.profile() as profiler:
        result = dropped(x)
    ran = [(event.name, event.backend) for event in profiler.events()]
    assert ran == [("dropout_mask", "native"), ("dropout", "native")]
    assert result.is_contiguous() and not result._ef_memory.contents[1].contiguous
    assert ef.equal(result, dropped(ef.tensor(x.numpy())))


def test_the_tape_keeps_one_bit_an_element():
    x = ef.ones(1 << 22, requires_grad=True)
    before = ef.memory_stats()["allocated_bytes"]
    loss = F.dropout(x).sum()
    assert 1 << 19 <= ef.memory_stats()["allocated_bytes"] - before < 1 << 20
    assert loss.requires_grad


@pytest.mark.skipif(not CAN_REUSE, reason="this Python's reference counts do not allow reuse")
def test_temporaries_and_gradients_are_overwritten():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4))
    with ef.profiler.profile() as profiler:
        model(ef.ones(3, 4)).sum().backward()
    flags = {event.name: event.inplace for event in profiler.events()}
    assert flags["dropout"] is flags["dropout_backward"] is ef.InPlace.NON_RESTRICTING
    assert ef.op_info("dropout").inplace is ef.InPlace.NON_RESTRICTING


def test_in_place_spares_saved_values_and_other_branches():
    x = ef.randn(50, requires_grad=True)
    left, right = ef.multi_out(x.exp(), 2)
    dropped(left, inplace=True).sum().backward()
    assert ef.equal(right, x.exp())
    assert ef.allclose(x.grad, dropped(x.exp()))


def test_second_order():
    x = ef.randn(40, dtype=ef.float64, requires_grad=True)
    (first,) = ef.autograd.grad(dropped(x).pow(3).sum(), x, create_graph=True)
    assert ef.allclose(ef.autograd.grad(first.sum(), x)[0], 6 * x * dropped(ef.ones_like(x)) ** 3)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("layer", "shape", "leading"),
    [
        (nn.Dropout1d, (6, 9, 4), 2),
        (nn.Dropout1d, (40, 4), 1),
        (nn.Dropout2d, (6, 9, 4, 3), 2),
        (nn.Dropout3d, (6, 9, 2, 4, 3), 2),
        (nn.Dropout3d, (40, 2, 4, 3), 1),
    ],
)
def test_whole_channels_are_dropped(layer, shape, leading, inplace):
    ef.manual_seed(0)
    x = ef.ones(shape)
    result = layer(0.5, inplace)(x)
    channels = result.flatten(leading).flatten(0, leading - 1)
    assert {tuple(set(channel)) for channel in channels.tolist()} == {(0,), (2,)}
    assert (result is x) == inplace


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
        (lambda: F.dropout(ef.ones(2), ef.nan), ValueError, "between 0 and 1"),
        (lambda: F.dropout(ef.arange(2)), RuntimeError, "floating-point"),
        (lambda: F.dropout1d(ef.ones(2)), RuntimeError, r"\(N, C, L\)"),
        (lambda: F.dropout(ef.ones(2, requires_grad=True), inplace=True), RuntimeError, "leaf"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()
