"""Reuse along a Sequential, branches, and the arithmetic layers."""

import operator

import pytest

import eagerflow as ef
from eagerflow import InPlace, nn
from eagerflow._core.memory.counts import CAN_REUSE
from tests.addresses import address_of

needs_reuse = pytest.mark.skipif(
    not CAN_REUSE, reason="this Python's reference counts allow no automatic reuse"
)


def decisions(model, x, name):
    with ef.no_grad(), ef.profiler.profile() as profile:
        model(x)
    return [event.inplace for event in profile.events() if event.name == name]


@needs_reuse
@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (nn.ReLU(), "relu"),
        (nn.GELU(), "gelu"),
        (nn.SiLU(), "silu"),
        (nn.ELU(), "elu"),
        (nn.LeakyReLU(), "leaky_relu"),
        (nn.ReLU6(), "hardtanh"),
        (nn.Softplus(), "softplus"),
        (nn.Sigmoid(), "sigmoid"),
        (nn.Tanh(), "tanh"),
        (nn.Softmax(1), "softmax"),
    ],
)
def test_sequential_hands_its_values_over(layer, op):
    no_ops = nn.Identity(), nn.Reshape(2, 2, 2), nn.Flatten()
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(layer), *no_ops, layer)
    assert decisions(model, ef.ones(2, 4), op) == [InPlace.NON_RESTRICTING] * 2


def test_the_callers_input_is_never_reused():
    model, args = nn.Sequential(nn.Flatten(), nn.ReLU()), (-ef.ones(2, 2),)
    for call in (model, model.forward, model[1]):
        call(*args)
    assert args[0].tolist() == [[-1, -1], [-1, -1]]


def test_what_hooks_and_overridden_calls_see_is_intact():
    class Recording(nn.ReLU):
        def __call__(self, input):
            seen.append(input)
            return super().__call__(input)

    seen = []
    model = nn.Sequential(nn.Tanh(), nn.ReLU(), nn.Sigmoid(), Recording(), nn.Tanh())
    model[1].register_forward_hook(lambda module, args, output: seen.extend([args[0], output]))
    model(ef.tensor([-100.0]))
    assert [tensor.item() for tensor in seen] == [-1, 0, 0.5]


@pytest.mark.parametrize("no_op", [nn.Identity(), nn.Flatten(), nn.Reshape(-1)], ids=repr)
def test_no_ops_pass_a_branchs_restriction_on(no_op):
    x = -ef.ones(1, 2, 2)
    left, right = nn.MultiOut(2)(x)
    assert address_of(no_op(left)) == address_of(right)
    assert decisions(nn.Sequential(no_op, nn.ReLU(inplace=True)), left, "relu") == [InPlace.NONE]
    assert (left.sum().item(), right.sum().item(), x.sum().item()) == (0, -4, -4)


@pytest.mark.parametrize("direction", ["left", "right"])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("name", "formula"), [("Add", "add"), ("Sub", "sub"), ("Mul", "mul"), ("Div", "truediv")]
)
def test_arithmetic_overwrites_the_chosen_operand_and_keeps_its_gradient(name, formula, inplace, direction):
    layer, formula = getattr(nn, name)(inplace=inplace, direction=direction), getattr(operator, formula)
    a, b = ((ef.rand(3).double() + 1).requires_grad_() for _ in range(2))
    operands = {"left": a * 1, "right": b * 1}
    result = layer(*operands.values())
    assert ef.equal(result, formula(a, b))
    for (side, operand), original in zip(operands.items(), (a, b)):
        assert operand is result if inplace and side == direction else ef.equal(operand, original)
    with ef.inplace_mode(strict=True):
        assert ef.autograd.gradcheck(lambda a, b: layer(a * 1, b * 1), (a, b))
    branches = nn.Sequential(nn.MultiOut(2), layer)
    assert ef.equal(branches(a * 1), formula(a, a))
    assert ef.autograd.gradcheck(lambda a: branches(a * 1), (a,))


def test_the_overwritten_operand_must_hold_the_result():
    with pytest.raises(RuntimeError, match="shape"):
        nn.Add(inplace=True, direction="right")(ef.ones(2, 3), ef.ones(3))
    with pytest.raises(TypeError, match="must be a Tensor"):
        nn.Add(inplace=True, direction="right")(ef.ones(3), 1.0)
