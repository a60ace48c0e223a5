import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn


def parameters(T, scale=1.0):
    rng = np.random.default_rng(0)
    made = [T.zeros(shape, requires_grad=True) for shape in [(3, 5), (7,), (), (2,)]]
    for each in made[:-1]:
        each.grad = T.tensor(np.asarray(rng.standard_normal(tuple(each.shape)) * scale, "float32"))
    return made


def assert_same_gradients(ours, theirs):
    for mine, expected in zip(ours[:-1], theirs):
        np.testing.assert_allclose(mine.grad.numpy(), expected.grad, rtol=1e-5)
    assert ours[-1].grad is None


@pytest.mark.parametrize("scale", [0.001, 1, np.inf, np.nan])
@pytest.mark.parametrize("norm_type", [1, 2, 3.5, "inf"])
def test_clipping_by_norm_agrees_with_pytorch(scale, norm_type):
    ours, theirs = parameters(ef, scale), parameters(torch, scale)
    total = nn.utils.clip_grad_norm_(iter(ours), 0.5, norm_type)
    np.testing.assert_allclose(total.item(), torch.nn.utils.clip_grad_norm_(theirs, 0.5, norm_type), 1e-5)
    assert_same_gradients(ours, theirs)


def test_clipping_by_value_agrees_with_pytorch():
    ours, theirs = parameters(ef), parameters(torch)
    nn.utils.clip_grad_value_(ours, 0.5)
    torch.nn.utils.clip_grad_value_(theirs, 0.5)
    assert_same_gradients(ours, theirs)


def test_no_gradients_and_non_finite_ones():
    assert nn.utils.clip_grad_norm_(ef.ones(2), 1).item() == 0
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters(ef, np.inf), 1, error_if_nonfinite=True)
