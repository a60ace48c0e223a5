"""Mixed precision on "cuda", whose classes are not the CPU's."""

import math

import pytest

import eagerflow as ef
from eagerflow.nn import functional as F


def test_a_sum_of_squares_does_not_overflow(cuda):
    h = ef.full((4, 40), 31.0, dtype=ef.float16, device="cuda", requires_grad=True)
    with ef.autocast("cuda"):
        totals = (h - 1).pow(2).sum(), ((h - 1) ** 2).sum(), ef.sum(ef.square(h - 1))
    assert [(each.dtype, each.item()) for each in totals] == [(ef.float32, 144000)] * 3
    totals[0].backward()
    assert h.grad.dtype is ef.float16 and h.grad[0, 0].item() == 60


def test_classes(cuda):
    h, x = ef.ones(2, 2, dtype=ef.float16, device="cuda"), ef.ones(2, 2, device="cuda")
    with ef.autocast("cuda"):
        wide = h.softmax(0), F.layer_norm(h, (2,)), h.exp(), h.norm(), ef.addcmul(h, h, x), 2**h
        narrow = x.mv(x[0]), h.mean(), h.sum(dtype=ef.float16), h.clone().exp_(), ef.exp(h, out=h.clone())
        assert h.cpu().sum().dtype is ef.float16 and x.double().sum().dtype is ef.float64
    assert {each.dtype for each in wide} == {ef.float32} and {each.dtype for each in narrow} == {ef.float16}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan, 3e38])
def test_the_scaler_finds_one_bad_element_among_many_gradients(cuda, device, value):
    params = [ef.zeros(size, device=device, requires_grad=True) for size in (0, 3, 9000, 5)]
    for each in params:
        each.grad = ef.full_like(each, 8)
    params[2].grad[8500] = value
    scaler = ef.amp.GradScaler(device, init_scale=4)
    scaler.step(ef.optim.SGD(params, lr=1))
    scaler.update()
    assert (params[3][0].item(), scaler.get_scale()) == ((-2, 4) if math.isfinite(value) else (0, 2))
