"""Forward and backward hooks: each scenario runs on eagerflow and on PyTorch."""

import copy

import pytest
import torch

import eagerflow as ef

pytestmark = pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "torch"])


def scaler(T):
    class Scaler(T.nn.Module):
        def forward(self, x, y=None, factor=2):
            return x * factor if y is None else (x * factor, "note", x * y)

    return Scaler()


def listed(grads):
    return [None if grad is None else grad.tolist() for grad in grads]


def test_forward_hooks_replace_values_in_order_until_removed(T):
    layer, x = scaler(T), T.ones(1)
    handles = [
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_pre_hook(lambda module, args: (args[0] * 3,), prepend=True),
        layer.register_forward_pre_hook(
            lambda module, args, kwargs: (args, {"factor": 10}), with_kwargs=True
        ),
        layer.register_forward_hook(lambda module, args, output: output + args[0]),
        layer.register_forward_hook(
            lambda m, a, kwargs, out: out / kwargs["factor"], with_kwargs=True, prepend=True
        ),
    ]
    assert layer(x).item() == T.nn.Sequential(layer)(x).item() == 8
    twin = copy.deepcopy(layer)
    for handle in handles * 2:
        handle.remove()
    assert (layer(x).item(), twin(x).item()) == (2, 8)


def test_always_call_runs_once_when_forward_raises(T):
    layer, calls = scaler(T), []
    layer.register_forward_hook(lambda *args: calls.append("plain"))
    with (
        layer.register_forward_hook(lambda *args: calls.append(args[2]), always_call=True),
        pytest.raises(TypeError),
    ):
        layer(None)
    layer(T.ones(1))
    assert calls == [None, "plain"]


def test_backward_hooks_see_and_replace_gradients(T):
    layer, seen = scaler(T), []
    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 10, *grads[1:]))
    layer.register_full_backward_hook(
        lambda module, inputs, outputs: seen.extend([listed(inputs), listed(outputs)])
    )
    layer.register_full_backward_hook(lambda module, inputs, outputs: (-inputs[0], None))
    x = T.ones(1, requires_grad=True)
    doubled, note, product = layer(x, 3.0)
    loss = (doubled + 2 * product).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert note == "note"
    assert seen == [[[26], None], [[10], None, [2]]] * 2
    assert x.grad.item() == -52


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_backward_hook_runs_when_no_input_needs_a_gradient(T):
    layer, seen = T.nn.Linear(1, 1), []
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, listed(outputs))))
    layer(T.ones(1)).sum().backward()
    assert seen == [((None,), [[1]])]


def test_backward_hooks_allow_second_order(T):
    layer = scaler(T)
    layer.register_full_backward_hook(lambda *_: None)
    x = T.full((1,), 3.0, requires_grad=True)
    (slope,) = T.autograd.grad((layer(x * x) ** 2).sum(), x, create_graph=True)
    assert T.autograd.grad(slope.sum(), x)[0].item() == 48 * 9
