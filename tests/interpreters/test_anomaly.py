"""Anomaly detection names the forward line."""

import pytest

import eagerflow as ef
from eagerflow.autograd import detect_anomaly, set_detect_anomaly


class Spoil(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x, fail):
        ctx.fail = fail
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        if ctx.fail:
            raise ValueError("refused")
        return grad * ef.nan, None


def zeros():
    return ef.zeros(2, requires_grad=True)


@pytest.mark.parametrize(
    "forward, message",
    [
        (lambda x: x.sqrt() * 0, r"(?s)SqrtBackward0' returned nan.*x.sqrt\(\) \* 0"),
        (lambda x: x.clone()[:1].sqrt_() * 0, r"(?s)SqrtBackward0' returned nan.*\[:1\].sqrt_\(\)"),
        (lambda x: Spoil.apply(x, False), r"(?s)SpoilBackward' returned nan.*Spoil.apply\(x, False\)"),
    ],
)
def test_names_the_line(forward, message):
    forward(zeros()).sum().backward()  # so that the short paths have their plans
    with pytest.raises(RuntimeError, match=message), detect_anomaly():
        forward(zeros()).sum().backward()
    with detect_anomaly(check_nan=False):
        forward(zeros()).sum().backward()


def test_names_where_a_forward_nan_began():
    with detect_anomaly():
        logs = (zeros() - 1).log()
        loss = (logs * logs).sum()
        with pytest.raises(RuntimeError, match=r"(?s)logs \* logs.*log was the first.*logs = \(zeros"):
            loss.backward()


def test_other_errors_get_a_warning_with_the_line():
    with detect_anomaly(), pytest.warns(UserWarning, match="x, True"), pytest.raises(ValueError):
        x = zeros()
        Spoil.apply(x, True).sum().backward()


def test_sound_gradients_are_unchanged():
    x = ef.randn(3, 3, requires_grad=True)
    (expected,) = ef.autograd.grad((x[1:] @ x).tanh().sum(), x)
    with detect_anomaly():
        ef.testing.assert_close(ef.autograd.grad((x[1:] @ x).tanh().sum(), x)[0], expected)


def test_switching():
    outside = (zeros().sqrt() * 0).sum()
    assert outside.grad_fn._origin is None
    set_detect_anomaly(True)
    try:
        with set_detect_anomaly(False):
            assert not ef.is_anomaly_enabled()
        with pytest.raises(RuntimeError, match="inside detect_anomaly too"):
            outside.backward()
    finally:
        set_detect_anomaly(False)
    assert not ef.is_anomaly_enabled()
