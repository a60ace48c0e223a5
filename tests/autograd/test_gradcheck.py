"""gradcheck passes right gradients and fails wrong ones."""

import pytest

import eagerflow as ef
from eagerflow.autograd import GradcheckError, gradcheck, gradgradcheck


def leaf(*shape):
    return ef.linspace(0.5, 2, ef.Size(shape).numel(), dtype=ef.float64).view(shape).requires_grad_()


def square_with(slope):
    class Square(ef.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * slope(*ctx.saved_tensors)

    return Square.apply


@pytest.mark.parametrize("fast_mode", [False, True])
def test_right_gradients_pass_and_inputs_are_untouched(fast_mode):
    def function(x, power, y, unused):
        return (x**power * y).sin(), x > 1, y.sum(), x[:0]

    inputs = leaf(2, 3).T, 3, leaf(), leaf(0)
    before = inputs[0].tolist()
    assert gradcheck(function, inputs, fast_mode=fast_mode)
    assert gradgradcheck(function, inputs, fast_mode=fast_mode)
    assert inputs[0].tolist() == before and inputs[2].grad is None


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize(
    "wrong", [square_with(lambda x: 2.1 * x), square_with(lambda x: x * ef.nan), ef.detach]
)
def test_wrong_gradients_fail(wrong, fast_mode):
    with pytest.raises(GradcheckError, match="Jacobian mismatch for output 0 with respect to input 0"):
        gradcheck(wrong, leaf(3), fast_mode=fast_mode)
    assert gradcheck(wrong, leaf(3), raise_exception=False, fast_mode=fast_mode) is False


def test_a_wrong_second_order_fails_only_gradgradcheck():
    square = square_with(lambda x: 2 * x.detach())
    assert gradcheck(square, leaf(3))
    assert not gradgradcheck(square, leaf(3), raise_exception=False)


def test_a_backward_that_varies_fails():
    square = square_with(lambda x: 2 * x + ef.rand_like(x) * 1e-9)
    with pytest.raises(GradcheckError, match="not reentrant"):
        gradcheck(square, leaf(3))
    assert gradcheck(square, leaf(3), nondet_tol=1e-8)


def test_an_input_reached_through_a_closure_is_checked():
    weight = leaf(2)
    assert gradcheck(lambda _: weight.exp(), weight)


def test_unsuitable_inputs():
    with pytest.raises(ValueError, match="requires_grad"):
        gradcheck(ef.sin, ef.ones(2))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(ef.sin, ef.ones(2, requires_grad=True), raise_exception=False)
