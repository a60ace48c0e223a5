"""Hooks, checkpoints and debugging modes change nothing that a program computes, whatever it writes."""

import contextlib
import random

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F
from eagerflow.utils.checkpoint import checkpoint

SLOTS = 5
VIEWS = [
    lambda x: x,
    lambda x: x,
    lambda x: x.t(),
    lambda x: x.view_as(x),
    lambda x: x[:1].expand(2, 2),
    lambda x: ef.cat([x, x * 2])[1:3],
]


class Triple(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(3))
        return x

    backward = staticmethod(lambda ctx, grad: grad * 3)


class Product(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return ef.from_numpy(x.detach().numpy() * y.detach().numpy())

    backward = staticmethod(lambda ctx, grad: (grad * ctx.saved_tensors[1], grad * ctx.saved_tensors[0]))


def unrecorded_write(x, y):
    with ef.no_grad():
        x.mul_(0.5)
    return y


def set_by_index(x, y):
    x[[1]] = y[0] * 2
    return x


READS = [
    lambda x, y: x * y,
    lambda x, y: (x @ y).tanh(),
    lambda x, y: x.sin() + y.detach().cos() * y,
    lambda x, y: F.dropout(x, 0.3) * y,
    lambda x, y: F.max_pool1d(ef.cat([x, y], 1), 2),
    lambda x, y: ef.multi_out(x, 2)[1].mul_(y),
    Product.apply,
]
WRITES = [
    lambda x, y: x.add_(y),
    lambda x, y: x.mul_(y.cos()),
    lambda x, y: x.add_(y.t()).tanh_(),
    lambda x, y: F.leaky_relu(x, 0.3, inplace=True),
    lambda x, y: x[0].mul_(y[1]).expand(2, 2) * 1,
    lambda x, y: x.copy_(y),
    lambda x, y: (x[:, 1].zero_(), x)[1],
    lambda x, y: ef.sin(y, out=x),
    lambda x, y: Triple.apply(x),
    unrecorded_write,
    set_by_index,
]


def draw_block(rng, depth):
    """Steps on numbered slots. A nested block gets some as arguments, and reaches the others as a closure."""
    steps = []
    for _ in range(rng.randint(1, 4) + 3 * (depth == 0)):
        slots = [rng.randrange(SLOTS) for _ in range(3)]
        if depth < 2 and rng.random() < 0.4 - 0.2 * depth:
            steps.append((draw_block(rng, depth + 1), rng.choice(VIEWS), *slots))
        else:
            steps.append((rng.choice(rng.choice([READS, WRITES, WRITES])), rng.choice(VIEWS), *slots))
    return steps


def run_block(steps, values, wrap):
    for action, view, first, second, result in steps:
        x, y = view(values[first]), values[second]
        if isinstance(action, list):

            def block(x, y, action=action, outer=tuple(values)):
                return run_block(action, [x, y, *outer[2:]], wrap)

            value = wrap(block, x, y)
            if len(action) % 2 and 0 not in values[result].stride():
                values[result] += value
            else:
                values[result] = value
        else:
            values[result] = action(x.clone() if action in WRITES and 0 in x.stride() else x, y)
    return values[result]


def outcome(seed, wrap, order=1):
    steps = draw_block(random.Random(seed), 0)
    ef.manual_seed(seed)
    leaves = [ef.randn(2, 2, dtype=ef.float64, requires_grad=True) for _ in range(3)]
    values = [each * 1 for each in leaves] + [ef.randn(2, 2, dtype=ef.float64) for _ in range(SLOTS - 3)]
    if seed % 3 == 0:  # windows that overlap, on memory that needs a gradient or on memory that does not
        rows = ef.cat(values[:2] if seed % 2 else values[3:])
        values[1], values[3] = rows[:2], rows[1:3]
    random.Random(seed).shuffle(values)
    kept = list(values)
    run_block(steps, values, wrap)
    loss = sum((each * ef.randn_like(each)).sin().sum() for each in (*values, *kept, *leaves))
    grads = ef.autograd.grad(loss, leaves, create_graph=order > 1)
    if order > 1:
        grads = ef.autograd.grad(sum(each.square().sum() for each in grads), leaves)
    return [each.tolist() for each in (*values, *kept, *grads, ef.rand(2, 2))]


def plainly(function, *args):
    return function(*args)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def hooked(*kinds):
    def wrap(function, *args):
        module = Calls(function)
        for kind in kinds:
            getattr(module, f"register_{kind}_hook")(lambda *arguments: None)
        return module(*args)

    return wrap


def with_tensor_hooks(function, *args):
    result = function(*args)
    for each in (*args, result):
        if each.requires_grad:
            each.register_hook(lambda grad: grad)
    return result


ALL_HOOKS = hooked("forward_pre", "forward", "full_backward_pre", "full_backward")
WRAPPERS = {
    "checkpoint": checkpoint,
    "hooks": ALL_HOOKS,
    "backward_pre_hook": hooked("full_backward_pre"),
    "tensor_hooks": with_tensor_hooks,
    "hooks_in_checkpoint": lambda function, *args: checkpoint(ALL_HOOKS, function, *args),
    "checkpoint_in_hooks": lambda function, *args: ALL_HOOKS(checkpoint, function, *args),
}


def assert_same(seed, wrap, around=contextlib.nullcontext):
    order = 1 + (seed % 4 == 0)
    expected = outcome(seed, plainly, order)
    with around():
        found = outcome(seed, wrap, order)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, err_msg=f"seed {seed}")


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrapped_blocks(wrap):
    for seed in range(100):
        assert_same(seed, wrap)


@pytest.mark.parametrize(
    "around",
    [
        ef.profiler.profile,
        ef.autograd.detect_anomaly,
        lambda: nn.modules.module.register_module_full_backward_hook(lambda *arguments: None),
    ],
)
def test_watched_programs(around):
    for seed in range(25):
        assert_same(seed, hooked(), around)


def test_a_hook_sees_every_use_of_an_input_that_was_written():
    layer, seen = nn.ReLU(inplace=True), []
    layer.register_full_backward_hook(lambda module, *grads: seen.extend(each[0].tolist() for each in grads))
    x = ef.tensor([-1.0, 2.0], requires_grad=True)
    h = x * 1
    y = h + layer(h)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist(), seen) == ([0, 4], [0, 2], [[0, 2], [2, 2]])
    assert layer(h) is h
    with pytest.raises(RuntimeError, match="leaf"):
        layer(x)


def test_a_hooks_gradient_holds_after_a_write_to_the_output():
    layer, x = nn.Identity(), ef.ones(3, requires_grad=True)
    layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 10,))
    h = x * 1
    y = layer(h)
    y[0] *= 2
    y.sum().backward()
    assert (h.tolist(), x.grad.tolist()) == ([2, 1, 1], [20, 10, 10])


def test_a_hooked_module_may_reshape_its_input_and_read_its_attributes():
    x = ef.ones(2, requires_grad=True)
    h = x * 1
    h.factor = 3
    y = ALL_HOOKS(lambda value: value.unsqueeze_(0) * value.factor, h)
    (y + h).sum().backward()
    assert (h.shape, x.grad.tolist()) == ((1, 2), [4, 4])


def reversing(view):
    class Reverse(ef.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return view(x)

        @staticmethod
        def backward(ctx, grad):
            full = ef.zeros(4)
            view(full).sub_(grad)
            return full

    return Reverse.apply


SHOWN = [lambda x: x, lambda x: x.view(2, 2), lambda x: x[1:], lambda x: x.detach()[::2]]


@pytest.mark.parametrize("view", SHOWN)
def test_a_write_to_a_functions_output_reaches_its_input_and_passes_its_backward(view):
    x = ef.ones(4, requires_grad=True)
    h, expected, slope = x * 1, ef.ones(4), ef.zeros(4)
    y = reversing(view)(h)
    y[0] *= 3
    view(expected)[0] *= 3
    view(slope).sub_(view(expected))
    assert h.tolist() == expected.tolist()
    assert ef.autograd.grad(y.sum(), x, retain_graph=True)[0].tolist() == slope.tolist()
    assert ef.autograd.grad(h.sum(), x)[0].tolist() == slope.where(expected == 3, 1).tolist()


@pytest.mark.parametrize("view", SHOWN)
def test_a_write_to_a_functions_input_is_seen_and_never_skips_its_backward(view):
    x = ef.ones(4, requires_grad=True)
    h = x * 1
    y = reversing(view)(h)
    earlier = y.sum()
    h.mul_(2)
    assert y.eq(2).all()
    assert ef.autograd.grad(earlier + h.sum(), x, retain_graph=True)[0].min() == 1
    with pytest.raises(RuntimeError, match=r"would miss Reverse\.backward"):
        ef.autograd.grad(y.sum(), x)


@pytest.mark.parametrize("view", [ef.conj, ef.real, ef.view_as_real, lambda z: z.expand(2, 3)])
def test_a_hooked_view_follows_a_write_to_its_base(view):
    def gradient(wrap):
        z = ef.tensor([1 + 2j, 3, -1j], requires_grad=True)
        h = z * 1
        y = wrap(view, h)
        h.mul_(2j)
        return ef.autograd.grad(y.sum().abs(), z)[0].tolist()

    assert gradient(ALL_HOOKS) == gradient(plainly)


def test_a_view_made_without_grad_stays_a_constant():
    h = ef.ones(2, requires_grad=True) * 1
    with ef.no_grad():
        view = h[:1]
    h.mul_(2)
    assert view.item() == 2 and not view.requires_grad


def test_a_write_beside_a_functions_output_is_harmless():
    x = ef.ones(4, requires_grad=True)
    h = x * 1
    y = reversing(lambda x: x[1:])(h)
    h[0] *= 2
    y.sum().backward()
    assert x.grad.tolist() == [0, -1, -1, -1]


def test_a_function_that_returns_a_leaf():
    x, reverse = ef.ones(4, requires_grad=True), reversing(lambda x: x)
    y = reverse(x)
    with pytest.raises(RuntimeError, match="leaf"):
        y.mul_(2)
    with ef.no_grad():
        y.mul_(2)
        assert not reverse(x).requires_grad
    y.sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([2] * 4, [-1] * 4)


def test_a_detached_output_stays_detached():
    h = ef.ones(4, requires_grad=True) * 1
    y = reversing(lambda x: x)(h).detach_()
    h.mul_(2)
    assert y.eq(2).all() and not y.requires_grad
