import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import eagerflow as ef


def leaf(T, *values):
    return T.tensor(values, dtype=T.float64, requires_grad=True)


def as_lists(value):
    if isinstance(value, (list, tuple)):
        return [as_lists(each) for each in value]
    return np.round(value.detach().numpy(), 9).tolist() if hasattr(value, "detach") else value


def like_pytorch(program):
    """Make a test of a program that takes the library and returns tensors and plain values."""

    def test():
        assert as_lists(program(ef)) == as_lists(program(torch))

    return test


@like_pytorch
def test_gradients_accumulate_in_place(T):
    x = leaf(T, 1, 2)
    (x * x).sum().backward()
    first = x.grad
    (x * 3).backward(T.tensor([1.0, -1.0], dtype=T.float64))
    return x.grad, x.grad is first


@like_pytorch
def test_leaves_never_share_a_grad(T):
    x, y, given = leaf(T, 1, 2), leaf(T, 3, 4), T.ones(2, dtype=T.float64)
    (x + y).backward(given)
    x.grad.mul_(5)
    return x.grad, y.grad, given


@like_pytorch
def test_fourth_derivative(T):
    x = leaf(T, 0.3, -1.2)
    y, found = (x.sin() * x[0]).exp().tanh(), []
    for _ in range(4):
        (y,) = T.autograd.grad(y.sum(), x, create_graph=True)
        found.append(y)
    return found


@like_pytorch
def test_grad_of_views_and_intermediates(T):
    x = leaf(T, 1, 2, 3, 4)
    square = x.view(2, 2)
    column = square.t()[0]
    wide = column.expand(3, 2)
    return T.autograd.grad((wide[1] * square[1]).sum(), [x, square, column, wide]), x.grad


@like_pytorch
def test_backward_with_inputs(T):
    x, y = leaf(T, 1, 2), leaf(T, 3, 4)
    product = x * y
    (product * product).sum().backward(inputs=[x, product])
    return x.grad, y.grad, product.grad


@like_pytorch
def test_unused_inputs(T):
    x, y = leaf(T, 1), leaf(T, 2)
    return [T.autograd.grad(x * 2, [x, y], **{key: True}) for key in ("allow_unused", "materialize_grads")]


@like_pytorch
def test_hooks_run_in_order_and_can_be_removed(T):
    x, seen = leaf(T, 1, 2), []
    y = x * 2
    y.register_hook(lambda grad: grad * 10)
    y.register_hook(seen.append)
    y.register_hook(lambda grad: grad * 0).remove()
    y.retain_grad()
    x.register_hook(lambda grad: grad + 1)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
    (y[0] + y.sum()).backward()
    return seen, x.grad, y.grad


@like_pytorch
def test_retained_grad_follows_a_write_but_a_hook_does_not(T):
    x, seen = leaf(T, 1, 2), []
    y = x * 1
    y.retain_grad()
    y.register_hook(seen.append)
    y.mul_(3).sum().backward()
    return y.grad, seen


@like_pytorch
def test_grad_modes(T):
    x = leaf(T, 1)

    @T.no_grad()
    def generate():
        yield T.is_grad_enabled()
        with T.enable_grad():
            yield (x * 2).requires_grad

    found = [(value, T.is_grad_enabled()) for value in generate()]
    found.append(T.no_grad(lambda: (x * 2).requires_grad)())
    with T.inference_mode():
        found += [(x * 2).requires_grad, T.is_inference_mode_enabled()]
    with T.set_grad_enabled(False):
        found.append(T.is_grad_enabled())
    T.set_grad_enabled(False)
    found.append(T.is_grad_enabled())
    T.set_grad_enabled(True)
    return found


@like_pytorch
def test_function_with_several_outputs_to_second_order(T):
    class ExpAndScale(T.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale, y):
            exp, flag = x.exp(), (x > 0).double()
            ctx.save_for_backward(exp, y, None)
            ctx.mark_non_differentiable(flag)
            ctx.scale = scale
            return exp, y * y * scale, flag

        @staticmethod
        def backward(ctx, first, second, flag):
            exp, y, _ = ctx.saved_tensors
            return first * exp, None, second * y * 2 * ctx.scale if ctx.needs_input_grad[2] else None

    x, y = leaf(T, 1, -2), leaf(T, 3, 4)
    exp, scaled, flag = ExpAndScale.apply(x, 3.0, y)
    first = T.autograd.grad((exp * scaled + exp).sum(), [x, y], create_graph=True)
    only_one = T.autograd.grad(ExpAndScale.apply(x, 3.0, y)[0].sum(), [x, y])
    return first, T.autograd.grad((first[0] * first[1]).sum(), [x, y]), only_one, flag.requires_grad


@like_pytorch
def test_function_that_returns_or_writes_its_input(T):
    class Reverse(T.autograd.Function):
        forward = staticmethod(lambda x, scale=2: x.view_as(x))
        setup_context = staticmethod(lambda ctx, inputs, output: setattr(ctx, "scale", inputs[1]))
        backward = staticmethod(lambda ctx, grad: (-ctx.scale * grad, None))

    class Double(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        backward = staticmethod(lambda ctx, grad: grad * 2)

    x = leaf(T, 1, 2, 3)
    y = x * 1
    Double.apply(y[1:])
    (Reverse.apply(y) * y).sum().backward()
    return y, x.grad


def test_function_saved_tensors_survive_writes():
    class Square(ef.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        backward = staticmethod(lambda ctx, grad: 2 * grad * ctx.saved_tensors[0])

    x = leaf(ef, 1, 2)
    y = Square.apply(x).sum()
    x.data.zero_()
    y.backward()
    assert x.grad.tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda x: (x * 2).backward(), RuntimeError, "scalar outputs"),
        (lambda x: x.detach().sum().backward(), RuntimeError, "does not require grad"),
        (lambda x: (x * 2).backward(ef.ones(3)), RuntimeError, r"shape \(3,\)"),
        (lambda x: [y.backward() for y in [(x * x).sum()] * 2], RuntimeError, "retain_graph"),
        (lambda x: ef.autograd.grad(x.sum(), leaf(ef, 1)), RuntimeError, "allow_unused"),
        (lambda x: x.long().requires_grad_(), RuntimeError, "floating point"),
        (lambda x: (x * 2).requires_grad_(False), RuntimeError, "detach"),
        (lambda x: setattr(x, "grad", ef.ones(3)), RuntimeError, "shape"),
        (lambda x: (x.register_hook(lambda g: g[:1]), x.sum().backward()), RuntimeError, "hook changed"),
        (lambda x: x.numpy(), RuntimeError, "detach"),
    ],
)
def test_errors_name_the_cause(program, error, message):
    with pytest.raises(error, match=message):
        program(leaf(ef, 1, 2))
    assert ef.is_grad_enabled()


@pytest.mark.parametrize("step", [lambda y: y * 1.0, lambda y: y.view(-1), lambda y: y.add_(0)])
def test_long_chain_backpropagates_and_frees(step):
    x = leaf(ef, 1)
    y = x * 1
    for _ in range(100_000):
        y = step(y)
    y.sum().backward()
    del y
    assert x.grad.tolist() == [1]


def test_graph_is_freed_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        before = ef.memory_stats()["allocated_bytes"]
        x = ef.ones(100_000, requires_grad=True)
        y = (x * x).tanh().exp()
        y[:5].sin_()
        y.retain_grad()
        y.sum().backward(retain_graph=True)
        alive = weakref.ref(x)
        del x, y
        assert alive() is None
        assert ef.memory_stats()["allocated_bytes"] == before
    finally:
        gc.enable()


def test_tape_keeps_only_what_a_needed_gradient_uses():
    x, constant = ef.ones(100_000, requires_grad=True), ef.ones(100_000)
    before = ef.memory_stats()["allocated_bytes"]
    loss = ((x + 1) * constant).sum()
    assert ef.memory_stats()["allocated_bytes"] == before
    assert loss.requires_grad


def test_grad_mode_is_per_thread():
    seen = []
    with ef.no_grad():
        thread = threading.Thread(target=lambda: seen.append(ef.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_concurrent_accumulation_loses_nothing():
    x = ef.ones(50_000, requires_grad=True)

    def work():
        for _ in range(50):
            (x * x).sum().backward()

    threads = [threading.Thread(target=work) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(x.grad.tolist()) == {800}


def test_a_functions_output_keeps_its_history_when_the_leaf_that_it_shows_is_frozen():
    class Scaled(ef.autograd.Function):
        forward = staticmethod(lambda ctx, value, scale: value)
        backward = staticmethod(lambda ctx, grad: (grad, grad.sum()))

    leaf, scale = ef.ones(2, requires_grad=True), ef.ones((), requires_grad=True)
    output = Scaled.apply(leaf, scale)
    leaf.requires_grad_(False)
    output.sum().backward()
    assert scale.grad == 2 and leaf.grad is None
