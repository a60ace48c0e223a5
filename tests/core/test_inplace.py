import functools

import numpy as np
import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import InPlace
from eagerflow._core.dispatch.entry import CALLS_BEFORE_A_TRACE
from eagerflow._core.memory.counts import CAN_REUSE
from tests.addresses import address_of

needs_counts = pytest.mark.skipif(
    not CAN_REUSE, reason="this Python's reference counts cannot show a temporary"
)


def values(requires_grad=False):
    return ef.tensor([-1.0, 2.0, -3.0, 4.0], requires_grad=requires_grad)


def event(name, program):
    with ef.profiler.profile() as profiler:
        program()
    return [each for each in profiler.events() if each.name == name][-1]


@pytest.mark.parametrize(
    ("flag", "names"),
    [
        (InPlace.NONE, "matmul linear conv2d max_pool2d avg_pool2d sum mean"),
        (InPlace.NON_RESTRICTING, "relu relu6 add mul tanh dropout softmax batch_norm layer_norm"),
        (InPlace.RESTRICTING, "multi_out identity reshape flatten view transpose"),
    ],
)
def test_declared_flags(flag, names):
    assert {ef.op_info(name).inplace for name in names.split()} == {flag}


@needs_counts
@pytest.mark.parametrize(
    "program",
    [
        lambda x, temporary: temporary().relu(),
        lambda x, temporary: F.relu(temporary()),
        lambda x, temporary: F.relu6(temporary()),
        lambda x, temporary: temporary().add(x),
        lambda x, temporary: ef.add(x, temporary()),
        lambda x, temporary: x.mul(other=temporary()),
        lambda x, temporary: temporary().sub(1, alpha=2),
        lambda x, temporary: temporary().view(2, 2).t().flatten(0, 0).tanh(),
    ],
)
def test_temporaries_are_reused(program):
    x, addresses = values(), []

    def temporary():
        result = x * 2
        addresses.append(result.data_ptr())
        return result

    with ef.inplace_mode(reuse=False):
        expected = program(x, temporary)
        assert expected.data_ptr() != addresses[-1]
    for _ in range(CALLS_BEFORE_A_TRACE + 2):  # the last call takes a shortcut
        result = program(x, temporary)
        assert result.data_ptr() == addresses[-1]
        assert result.tolist() == expected.tolist()


def in_object_array(tensor):
    array = np.empty(1, object)
    array[0] = tensor
    return array


@pytest.mark.parametrize(
    ("hold", "use"),
    [
        (lambda t: t.relu, lambda held: held()),
        (lambda t: functools.partial(ef.mul, t), lambda held: held(3)),
        (lambda t: functools.partial(ef.add, 1, other=t), lambda held: held()),
        (lambda t: (t,), lambda held: ef.tanh(*held)),
        (lambda t: {"input": t}, lambda held: ef.tanh(**held)),
        (lambda t: [t], lambda held: next(map(ef.tanh, held))),
        (lambda t: t, lambda held: held.__mul__(2)),
        (lambda t: t.__neg__, lambda held: held()),
        (in_object_array, lambda held: (held * 2)[0]),
        (in_object_array, lambda held: np.tanh(held)[0]),
        (lambda t: t, lambda held: held.detach().tanh()),
        (lambda t: t, lambda held: held.view(2, 2).tanh()),
        (lambda t: t[:], lambda held: held._base.tanh() if held._base is not None else held.tanh()),
        (lambda t: t.numpy(), lambda held: ef.from_numpy(held).tanh()),
        (lambda t: t, lambda held: ef.multi_out(held, 1)[0].tanh()),
        (lambda t: (t,), lambda held: ef.nn.Tanh()(*held)),
        (lambda t: (t,), lambda held: ef.nn.Sequential(ef.nn.Identity(), ef.nn.Tanh())(*held)),
    ],
)
def test_what_somebody_holds_is_never_reused(hold, use):
    held = hold(values() * 2)
    results = [use(held) for _ in range(3)]
    assert results[0].tolist() == results[2].tolist()
    assert len({result.data_ptr() for result in results}) == 3


@needs_counts
def test_reasons():
    x = values(requires_grad=True)
    assert "held" in event("relu", lambda: x.relu()).reason
    assert event("relu", lambda: x.exp().relu()).reason == "input is saved for backward by exp"
    assert event("sin", lambda: (x * 2).sin()).inplace is InPlace.NONE
    assert event("sin", ef.no_grad(lambda: (x * 2).sin())).inplace is InPlace.NON_RESTRICTING
    assert event("reshape", lambda: x.reshape(2, 2)).inplace is InPlace.RESTRICTING
    assert event("reshape", lambda: (x * 2).reshape(2, 2)).inplace is InPlace.NON_RESTRICTING
    assert event("multi_out", lambda: ef.multi_out(x * 2, 2)).inplace is InPlace.RESTRICTING


@needs_counts
def test_backward_reuses_gradients():
    x = values(requires_grad=True)
    loss = (x.tanh().relu() * values()).sum()
    assert event("tanh_backward", loss.backward).inplace is InPlace.NON_RESTRICTING


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y.zero_(),
        lambda y: y[1:].mul_(3),
        lambda y: y.data.zero_(),
        lambda y: y.detach().numpy().fill(0),
        lambda y: np.asarray(y.detach()).fill(0),
        lambda y: ef.add(values(), 1, out=y.detach()),
        lambda y: y.detach().__setitem__([0, 2], 7.0),
        lambda y: y.detach().normal_(),
        lambda y: ef.coalesce([y]).zero_(),
    ],
)
def test_saved_values_survive(spoil):
    x = values(requires_grad=True)
    y = x.exp()
    loss, expected = y.sum(), y.tolist()
    spoil(y)
    assert y.tolist() != expected
    loss.backward()
    assert x.grad.tolist() == expected


def test_what_is_saved_from_exported_memory_is_copied_at_once():
    array, x = np.ones(4, np.float32), values(requires_grad=True)
    loss = (x * ef.from_numpy(array)).sum()
    array[:] = 5
    loss.backward()
    assert x.grad.tolist() == [1] * 4


def test_an_export_ends_with_its_last_array():
    x = values()
    part = x.numpy()[1:]
    with pytest.raises(ValueError, match="NumPy"):
        ef.coalesce([x])
    del part
    assert ef.coalesce([x]).data_ptr() == x.data_ptr()


def test_optimizer_may_step_between_forward_and_backward():
    x = values(requires_grad=True)
    loss = (x * x).sum()
    x.grad = ef.ones(4)
    ef.optim.SGD([x], lr=1.0).step()
    assert ef.autograd.grad(loss, x)[0].tolist() == [-2, 4, -6, 8]


def test_a_write_copies_only_the_saved_elements_once():
    buffer, w = ef.ones(100, 10_000), ef.ones(10_000, requires_grad=True)
    losses = [(buffer[3] * w).sum() for _ in range(5)] + [(buffer[4].expand(50, -1) * w).sum()]
    before = ef.memory_stats()["allocated_bytes"]
    buffer.zero_()
    assert 80_000 <= ef.memory_stats()["allocated_bytes"] - before < 81_000
    sum(losses).backward()
    assert set(w.grad.tolist()) == {55}


def test_overlapping_operands_give_numpys_result():
    array = np.arange(16.0).reshape(4, 4)
    shared = array.copy()
    for a, alias in ((ef.tensor(array), None), (ef.from_numpy(shared), ef.from_numpy(shared))):
        expected, other = array.copy(), a if alias is None else alias
        for target, source in ((a, other), (expected, expected)):
            target += source.T
            target[1:] -= source[:-1]
            target *= source[0]
            target[:, 1:] = source[:, :-1]
        assert a.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x: x.add_(1), "a leaf Variable"),
        (lambda x: x[:2].zero_(), "view of a leaf"),
        (lambda x: x.detach().expand(2, 4).add_(1), "more than one element"),
        (lambda x: x.detach().add_(ef.ones(2, 4)), "shape"),
        (lambda x: x.detach().copy_(ef.ones(3)), "broadcast"),
        (lambda x: x.detach().view(ef.int32).div_(2), "can't be cast"),
        (lambda x: ef.from_numpy(np.broadcast_to(x.detach().numpy(), 4)).zero_(), "read-only"),
    ],
)
def test_refused_writes_change_nothing(write, message):
    x = values(requires_grad=True)
    with pytest.raises(RuntimeError, match=message):
        write(x)
    assert x.tolist() == values().tolist()


def test_strict_mode_names_the_saver_and_the_writer():
    x = values(requires_grad=True)
    y = x.exp()
    with ef.inplace_mode(strict=True):
        y.add_(1)
        kept = (x * 1).sin_()
    with pytest.raises(RuntimeError, match="exp saved .* modified by an inplace operation, add_"):
        y.sum().backward()
    kept.sum().backward()
    assert x.grad.tolist() == x.cos().tolist()


def test_a_written_branch_moves_with_its_views():
    x = values()
    first, second = ef.multi_out(x, 2)
    view = first[:2]
    assert address_of(first) == address_of(second) == address_of(x)
    assert event("relu", lambda: F.relu(first.view(2, 2), inplace=True)).inplace is InPlace.NONE
    assert view.tolist() == [0, 2]
    x.zero_()
    assert second.tolist() == values().tolist()
    assert event("relu", second.relu_).inplace is InPlace.NON_RESTRICTING


@pytest.mark.parametrize(
    "make", [lambda n: ef.zeros(n, 8), lambda n: ef.zeros(8, n).t(), lambda n: ef.zeros(n, 2, 8)[:, 1]]
)
def test_filling_a_buffer_moves_a_linear_number_of_bytes(make):
    def work(rows):
        w, buffer = ef.full((8,), 0.9, requires_grad=True), make(rows)
        with ef.profiler.profile() as profiler:
            for row in range(1, rows):
                buffer[row] = (buffer[row - 1] * w + buffer.t()[:, row - 1] + 1).tanh()
            buffer.sum().backward()
        kernels = [each for each in profiler.events() if each.name in ("copy", "add", "reorder")]
        return sum(each.allocated_bytes + sum(map(np.prod, each.input_shapes)) for each in kernels)

    assert work(400) < 4.2 * work(100)
