import copy

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.utils.checkpoint import checkpoint, checkpoint_sequential


def network():
    return nn.Sequential(
        nn.ReLU(inplace=True), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.5),
        nn.Flatten(), nn.Linear(36, 5), nn.Tanh(),
    )  # fmt: skip


@pytest.mark.parametrize("wrapped", [checkpoint, lambda model, x: checkpoint_sequential(model, 3, x)])
@pytest.mark.parametrize("step_between", [False, True])
def test_same_gradients_statistics_and_random_numbers(wrapped, step_between):
    original = network()

    def train(run):
        model = copy.deepcopy(original)
        ef.manual_seed(0)
        x = ef.randn(2, 3, 5, 5, requires_grad=True)
        loss = run(model, x - 0.5).square().sum()
        for parameter in model.parameters() if step_between else ():
            parameter.data.add_(1)
        loss.backward(retain_graph=True)
        loss.backward()
        return [x.grad, *(each.grad for each in model.parameters()), *model.buffers(), ef.rand(2)]

    for ours, expected in zip(train(wrapped), train(lambda model, x: model(x)), strict=True):
        assert ef.allclose(ours, expected, atol=1e-6)


def test_second_order_through_closures_and_nesting():
    x, w = (ef.tensor([0.3, 0.7], dtype=ef.float64, requires_grad=True) for _ in range(2))

    def second(run):
        y = run(lambda value, scale: run(ef.sin, value * w).exp() * scale, x, scale=2)
        (slope,) = ef.autograd.grad(y.sum(), x, create_graph=True)
        return [each.tolist() for each in ef.autograd.grad(slope.square().sum(), [x, w])]

    assert second(checkpoint) == second(lambda function, *args, **kwargs: function(*args, **kwargs))


def test_intermediates_are_not_kept():
    x, calls = ef.ones(100_000, requires_grad=True), []
    before = ef.memory_stats()["allocated_bytes"]
    y = checkpoint(lambda value: calls.append(1) or value.sin().sin().exp().tanh(), x)
    assert ef.memory_stats()["allocated_bytes"] - before < 1.1 * x.nbytes
    y.sum().backward()
    assert len(calls) == 2


def test_a_function_that_changes_is_an_error():
    x, functions = ef.ones(2, requires_grad=True), [ef.sin, ef.exp]
    with pytest.raises(RuntimeError, match="other ops"):
        checkpoint(lambda: functions.pop()(x)).sum().backward()
    y = checkpoint(ef.sin, x).sum()
    x.data = ef.zeros(2)
    with pytest.raises(RuntimeError, match="other memory"):
        y.backward()
