import copy

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn.attention import SDPBackend, sdpa_kernel
from eagerflow.overrides import TorchFunctionMode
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


def both(program):
    """What a program gives with checkpoints and without."""
    results = []
    for run in (checkpoint, lambda function, *args: function(*args)):
        ef.manual_seed(0)
        w = ef.randn(3, 3, requires_grad=True)
        program(run, w).square().sum().backward()
        results.append(w.grad.tolist())
    return results


def residual(run, w):
    h = ef.randn(3, 3)
    for _ in range(3):
        h += run(lambda value: (value @ w).tanh(), h)
    return h


def reshaped_argument(run, w):
    h = w * 2
    y = run(lambda value: value.t_().sin() @ w, h)
    return y + h.unsqueeze_(0)


def frozen_afterwards(run, w):
    v, h = ef.randn(3, 3, requires_grad=True), w * 2
    y = run(lambda value: ef.nn.functional.max_pool1d(value, 1) * v * w, h)
    v.requires_grad_(False)
    h.detach_()
    return y


def growing_list(run, w):
    features = [w.sin()]
    for _ in range(3):
        features.append(run(lambda values: sum(values).sin(), features))
    return features[-1]


def hooked_inside(run, w):
    def function(value):
        value.register_hook(lambda grad: grad * 2)
        return value.sin()

    return run(function, w * 1)


def lazy_layers(run, w):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.Dropout())
    y = run(model, w)
    y.sum().backward(retain_graph=True)
    return y * model[1].running_var


def state_made_inside(run, w):
    state = {}

    def function(value):
        state.setdefault("calls", ef.full((), 0.0) + 0).add_(1)
        return value.sin()

    run(function, w).sum().backward()
    return w * state["calls"]


def inner_gradient(run, w):
    def force(position):
        position = position.detach().requires_grad_()
        return ef.autograd.grad((position @ w).sin().sum(), position, create_graph=True)[0]

    h = ef.randn(3, 3)
    h += run(force, h)
    return h


def composed_op_on_a_written_buffer(run, w):
    def function(buffer):
        before = nn.functional.group_norm(buffer.double(), 1) + nn.functional.group_norm(buffer, 1)
        buffer += w
        return before * nn.functional.cross_entropy(buffer, buffer.detach().softmax(1)) * buffer.sin()

    return run(function, ef.randn(3, 3))


@pytest.mark.parametrize(
    "program",
    [
        residual, reshaped_argument, frozen_afterwards, growing_list, hooked_inside, lazy_layers,
        state_made_inside, inner_gradient, composed_op_on_a_written_buffer,
    ],
)  # fmt: skip
def test_same_gradient(program):
    ef.testing.assert_close(*map(ef.tensor, both(program)))


def test_draws_are_repeated_even_if_that_was_not_asked():
    x = ef.ones(64, requires_grad=True)
    y = checkpoint(lambda value: value * ef.rand(64), x, preserve_rng_state=False)
    y.sum().backward()
    assert ef.equal(x.grad, y)


def test_a_closure_that_would_read_another_tensor_is_an_error():
    h = ef.ones(2, requires_grad=True)
    h = h + checkpoint(lambda: h.sin())
    with pytest.raises(RuntimeError, match="as an argument"):
        h.sum().backward()
    h = ef.ones(2, 2)
    for layer in (nn.Linear(2, 2), nn.Linear(2, 2)):
        h = checkpoint(lambda value: layer(value).sin(), h)  # noqa: B023
    with pytest.raises(RuntimeError, match="as an argument"):
        h.sum().backward()


class Steeper(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(args[0] * 2) if func is ef.tanh else func(*args, **(kwargs or {}))


class Scaled(ef.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        args = (args[0] * args[0].scale,) if func is ef.tanh else args
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.parametrize("backward_inside", [False, True])
def test_the_second_run_is_under_the_function_modes_of_the_first(backward_inside):
    x = ef.tensor([0.25, -0.5], requires_grad=True)
    with Steeper():
        loss = checkpoint(ef.tanh, x).sum()
        if backward_inside:
            loss.backward()
    if not backward_inside:
        loss.backward()
    ef.testing.assert_close(x.grad, 2 / (2 * x).cosh() ** 2)


@pytest.mark.parametrize("reshaped", [False, True])
def test_the_second_run_asks_subclasses(reshaped):
    x = ef.tensor([0.25, -0.5], requires_grad=True)
    given = (x * 1).as_subclass(Scaled)
    given.scale = 3
    loss = checkpoint(ef.tanh, given).sum()
    if reshaped:
        given.unsqueeze_(0)
    loss.backward()
    ef.testing.assert_close(x.grad, 3 / (3 * x).cosh() ** 2)


def test_the_second_run_computes_attention_as_the_first_did():
    x = ef.linspace(-1, 1, 6).view(1, 1, 3, 2).requires_grad_()
    with sdpa_kernel(SDPBackend.MATH):
        direct = nn.functional.scaled_dot_product_attention(x, x, x).sum()
        repeated = checkpoint(nn.functional.scaled_dot_product_attention, x, x, x).sum()
    assert ef.equal(*ef.autograd.grad(repeated, x), *ef.autograd.grad(direct, x))
