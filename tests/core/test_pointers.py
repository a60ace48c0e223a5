"""`data_ptr()`, and the packed forms of weights that are written by pointer or from another thread."""

import ctypes
import threading

import numpy as np
import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import nn
from eagerflow._core.dispatch.backends import choose, only_backends
from eagerflow._core.memory.derived import Held, fingerprint
from eagerflow._core.values.spec import contiguous_spec
from tests.core.midway import before_the_kernel


def floats_at(pointer, count):
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(pointer))


def test_the_memory_behind_a_pointer_is_plain_and_stays():
    y = F.conv2d(ef.randn(2, 32, 16, 16), ef.randn(32, 32, 3, 3)).contiguous()
    expected, pointer = y.clone().numpy(), y.data_ptr()
    memory = floats_at(pointer, y.numel()).reshape(y.shape)
    y[0], y.numpy(), ef.multi_out(y, 2)[0].zero_(), y.add_(0)
    assert y.data_ptr() == pointer
    np.testing.assert_array_equal(memory, expected)
    memory[1, 2, 3, 4] = 5
    assert y[1, 2, 3, 4] == 5


def test_a_branchs_pointer_is_its_own():
    x = ef.ones(4)
    first, second = ef.multi_out(x, 2)
    pointer = first.data_ptr()
    floats_at(pointer, 4)[:] = 3
    assert first.add_(1).data_ptr() == pointer
    assert (first.tolist(), second.tolist(), x.tolist()) == ([4] * 4, [1] * 4, [1] * 4)


LAYERS = {
    "winograd": lambda: (nn.Conv2d(32, 32, 3), ef.randn(2, 32, 18, 18)),
    "direct": lambda: (nn.Conv2d(32, 32, 5), ef.randn(2, 32, 9, 9)),
    "transposed": lambda: (nn.ConvTranspose2d(32, 32, 2, 2), ef.randn(2, 32, 9, 9)),
    "gru": lambda: (nn.GRU(8, 32), ef.randn(5, 3, 8)),
}


def output_of(layer, x):
    with ef.no_grad():
        result = layer(x)
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("route", ["before", "after", "storage", "numpy"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_that_has_run_sees_a_write_behind_the_gate(kind, route):
    layer, x = LAYERS[kind]()
    weight = [each for each in layer.parameters() if each.ndim > 1][-1]
    if route != "before":
        [output_of(layer, x) for _ in range(3)]
    if route == "numpy":
        memory = weight.detach().numpy().reshape(-1)
    else:
        memory = floats_at(
            (weight.untyped_storage() if route == "storage" else weight).data_ptr(), weight.numel()
        )
    for change in (memory[-1:], memory[7:8], memory):
        before = [output_of(layer, x) for _ in range(3)][-1]
        change += 0.5
        fresh = LAYERS[kind]()[0]
        fresh.load_state_dict(layer.state_dict())
        assert ef.equal(output_of(layer, x), output_of(fresh, x))
        assert not ef.equal(output_of(layer, x), before)


def test_asking_for_a_weights_pointer_copies_nothing_and_keeps_it_packed():
    layer, x = LAYERS["direct"]()

    def allocations():
        for _ in range(3):
            before = ef.memory_stats()["allocations"]
            output_of(layer, x)
        layer(x).sum().backward()
        return ef.memory_stats()["allocations"] - before

    allocations()
    unpinned = allocations()
    layer.weight.data_ptr()
    assert allocations() == unpinned


@pytest.mark.parametrize("asked_first", [True, False])
def test_a_saved_value_written_by_pointer_gives_no_wrong_gradient(asked_first):
    weight, x = ef.ones(3, requires_grad=True), ef.tensor([1.0, 2.0, 3.0])
    pointer = asked_first and x.data_ptr()
    unharmed, harmed, harmed_then_written = ((weight * x).sum() for _ in range(3))
    pointer = pointer or x.data_ptr()
    unharmed.backward()
    floats_at(pointer, 3)[1] = 0
    with pytest.raises(RuntimeError, match="mul saved for backward has been modified through its data_ptr"):
        harmed.backward()
    later = (weight * x).sum()
    x.zero_()
    with pytest.raises(RuntimeError, match="data_ptr"):
        harmed_then_written.backward()
    later.backward()
    assert weight.grad.tolist() == [2, 2, 6]


@pytest.mark.parametrize("backends", [(), ("native",)])
def test_a_fingerprint_tells_small_and_regular_changes(backends):
    values = np.random.default_rng(0).standard_normal(100_003).astype(np.float32)
    with only_backends(*backends):
        run = choose("fingerprint", (contiguous_spec(values.shape, ef.float32),))[1].run
    changed = [values, -values, values[::-1].copy(), np.roll(values, 32768), np.zeros_like(values)]
    for step in (1, 16, 64, 128, 32768):
        for places in ([0, step], [-1, -1 - step]):
            swapped, negated, nudged = values.copy(), values.copy(), values.copy()
            swapped[places], negated[places] = values[places[::-1]], -values[places]
            nudged.view(np.uint32)[places] ^= 1
            changed += [swapped, negated, nudged]
    assert len(set(map(run, changed))) == len(changed)
    assert run(values.copy()) == run(values)


def test_a_fingerprint_does_not_depend_on_the_threads():
    contents, before = ef.randn(1 << 20)._ef_memory.contents, ef.get_num_threads()
    try:
        assert len({ef.set_num_threads(count) or fingerprint(*contents) for count in (1, 3)}) == 1
    finally:
        ef.set_num_threads(before)


@pytest.mark.parametrize("write", ["load", "step"])
@pytest.mark.parametrize("kind", LAYERS)
def test_weights_written_while_threads_serve_leave_nothing_stale(kind, write):
    (layer, x), fresh = LAYERS[kind](), LAYERS[kind]()[0]
    optimizer, stop = ef.optim.SGD(layer.parameters(), lr=1), threading.Event()

    def serve():
        while not stop.is_set():
            output_of(layer, x)

    threads = [threading.Thread(target=serve) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            if write == "load":
                layer.load_state_dict(LAYERS[kind]()[0].state_dict())
            else:
                for each in layer.parameters():
                    each.grad = ef.randn_like(each) / 10
                optimizer.step()
            fresh.load_state_dict(layer.state_dict())
            assert ef.allclose(output_of(layer, x), output_of(fresh, x), atol=1e-4)
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize("kind", LAYERS)
def test_a_form_derived_in_the_middle_of_a_write_is_dropped(kind):
    layer, x = LAYERS[kind]()
    weight, served = [each for each in layer.parameters() if each.ndim > 1][-1], []
    with before_the_kernel("neg", lambda: served.extend(output_of(layer, x) for _ in range(3))):
        weight.data.neg_()
    assert not ef.equal(output_of(layer, x), served[-1])


def test_a_call_that_began_before_a_move_leaves_no_stale_form():
    weight = ef.ones(4)
    late = Held(weight._ef_memory.contents[0], weight._ef_memory)
    ef.coalesce([weight]).fill_(2)
    for _ in range(2):
        assert late.derive("negated", np.negative).tolist() == [-1] * 4
    assert (
        Held(weight._ef_memory.contents[0], weight._ef_memory).derive("negated", np.negative).tolist()
        == [-2] * 4
    )
