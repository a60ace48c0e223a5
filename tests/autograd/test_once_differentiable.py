import pytest

import eagerflow as ef
from eagerflow.autograd.function import once_differentiable


class Square(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


def test_the_second_derivative_raises_rather_than_vanishes():
    x = ef.tensor(3.0, requires_grad=True)
    (slope,) = ef.autograd.grad(Square.apply(x), x, create_graph=True)
    assert slope.item() == 6
    with pytest.raises(RuntimeError, match="once_differentiable"):
        (slope + x).backward()
