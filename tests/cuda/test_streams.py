"""Backward runs each op's gradient on the stream of its forward call."""

import pytest

import eagerflow as ef


class Noting(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x, seen):
        ctx.seen = seen
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        ctx.seen.append(ef.cuda.current_stream())
        if len(ctx.seen) > 2:
            raise KeyError("enough")
        return grad, None


def test_each_node_has_its_forward_stream(cuda):
    leaf, side, other, seen = ef.ones(3).cuda().requires_grad_(), ef.cuda.Stream(), ef.cuda.Stream(), []
    default = ef.cuda.current_stream()
    x = Noting.apply(leaf, seen)
    side.wait_stream(default)
    with ef.cuda.stream(side):
        loss = (Noting.apply(x, seen) * 2).sum()
    other.wait_stream(side)
    with ef.cuda.stream(other):
        loss.backward(retain_graph=True)
        assert (ef.cuda.current_stream(), leaf.grad.tolist()) == (other, [2, 2, 2])
    assert seen == [side, default]
    with pytest.raises(KeyError):
        loss.backward()
    assert ef.cuda.current_stream() == default


def test_each_change_of_stream_waits_for_the_last(double):
    leaf, side = ef.ones(3).cuda().requires_grad_(), ef.cuda.Stream()
    x = leaf * 2
    with ef.cuda.stream(side):
        x = x * 3
    loss, own, default = (x * 4).sum(), side._stream, double.Stream.null
    double.log.clear()
    loss.backward()
    order = [each[1:] if len(each) == 2 else each for each in double.log]
    expected = [(default,), (own, "follows", default), (own,), (default, "follows", own), (default,)]
    start = order.index(expected[1]) - 1
    assert order[start : start + 5] == expected and "wait" not in double.log
