"""Values that two parties can reach: branches at rest, gradients, a Function's outputs, random streams."""

import threading

import numpy as np
import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import InPlace, nn
from eagerflow.utils.checkpoint import checkpoint
from tests.addresses import address_of


def test_a_no_op_keeps_a_convolutions_branches_on_one_buffer():
    left, right = ef.multi_out(F.conv2d(ef.ones(2, 8, 6, 6), -ef.ones(8, 8, 1, 1)), 2)
    flat = left.flatten(1)
    assert address_of(flat) == address_of(right)
    with ef.profiler.profile() as profile:
        nn.ReLU(inplace=True)(flat)
    assert [event.inplace for event in profile.events() if event.name == "relu"] == [InPlace.NONE]
    assert (left.unique().tolist(), right.unique().tolist()) == ([0], [-8])


def doubled_by_hook(x):
    y = x * 1
    y.register_hook(lambda grad: grad.mul_(2))
    return y


class DoubledGradient(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(2)


@pytest.mark.parametrize("doubled", [doubled_by_hook, DoubledGradient.apply])
def test_writing_a_gradient_spoils_no_other(doubled):
    a, b, given = ef.ones(2, requires_grad=True), ef.ones(2, requires_grad=True), ef.full((2,), 3.0)
    (a * 1 + doubled(b)).backward(given)
    assert (a.grad.tolist(), b.grad.tolist(), given.tolist()) == ([3, 3], [6, 6], [3, 3])


def test_a_functions_outputs_share_their_memory():
    class WithHead(ef.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x * 2
            return y, y[:1]

        @staticmethod
        def backward(ctx, grad, head_grad):
            return 2 * (grad + F.pad(head_grad, (0, 1)))

    x = ef.ones(2, requires_grad=True)
    y, head = WithHead.apply(x)
    (head.mul_(3).sum() + y.sum()).backward()
    assert (y.tolist(), x.grad.tolist()) == ([6, 2], [12, 2])


@pytest.mark.parametrize("write", [lambda view: view.mul_(3), lambda view: view.__setitem__([0], 3.0)])
def test_a_view_made_without_grad_cannot_be_written_with_it(write):
    y = ef.ones(3, requires_grad=True) * 1
    with ef.no_grad():
        view = y[:2]
    with pytest.raises(RuntimeError, match="created in no_grad mode"):
        write(view)
    assert y.tolist() == [1, 1, 1]


def test_checkpoint_repeats_its_own_draws_whoever_else_draws():
    generator, interruptions = ef.Generator().manual_seed(1), [lambda: ef.rand(100)]

    def noisy(x):
        if interruptions:
            thread = threading.Thread(target=interruptions.pop())
            thread.start()
            thread.join()
        return F.dropout(x) * ef.rand(64, generator=generator)

    x = ef.ones(64, requires_grad=True)
    y = checkpoint(noisy, x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def test_checkpoint_does_not_seed_again():
    def seeded(x):
        ef.manual_seed(3)
        return F.dropout(x)

    x = ef.ones(64, requires_grad=True)
    y = checkpoint(seeded, x)
    ef.manual_seed(4)
    y.sum().backward()
    assert (x.grad.tolist(), ef.initial_seed()) == (y.tolist(), 4)


def test_a_loop_of_indexed_reads_and_writes_is_linear():
    def work(rows):
        w, buffer = ef.ones(64, requires_grad=True), ef.zeros(rows, 64)
        with ef.profiler.profile() as profile:
            for row in range(1, rows):
                buffer[[row]] = buffer[[row - 1]] + w
            buffer.sum().backward()
        assert np.all(w.grad.numpy() == rows * (rows - 1) / 2)
        return sum(event.allocated_bytes for event in profile.events())

    assert work(200) < 4.2 * work(50)


def test_indices_may_change_after_a_recorded_write():
    x, index, y = ef.ones(2, requires_grad=True), ef.tensor([2, 0]), ef.zeros(3)
    y[index] = x
    index.zero_()
    y.backward(ef.tensor([1.0, 2.0, 3.0]))
    assert x.grad.tolist() == [3, 1]
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
