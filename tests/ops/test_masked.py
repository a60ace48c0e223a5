import numpy as np
import pytest
import torch

import eagerflow as ef

VALUES = np.random.default_rng(0).standard_normal((2, 3, 4))
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 1, 1]], bool)
REDUCTIONS = ["sum", "prod", "amax", "amin", "mean", "var", "std", "logsumexp"]
CALLS = [
    *(
        (name, (dim,), {"keepdim": keep})
        for name in REDUCTIONS
        for dim, keep in [((0, 2), True), (-1, False)]
    ),
    *((name, (), {}) for name in [*REDUCTIONS, "argmax", "median", "norm"]),
    *((name, (2,), {}) for name in ["argmin", "softmax", "log_softmax", "softmin", "cumsum", "cumprod"]),
    ("var", (1, False), {}),
    ("std", (1,), {"correction": 0.5}),
    ("norm", (-np.inf, 1), {}),
    ("normalize", (1, 2), {}),
]


@pytest.mark.parametrize(("name", "arguments", "options"), CALLS, ids=str)
@pytest.mark.parametrize("mask", [MASK, None], ids=["masked", "whole"])
def test_as_in_pytorch(name, arguments, options, mask):
    def run(T, values):
        input, given = T.tensor(values, requires_grad=True), None if mask is None else T.tensor(mask)
        result = getattr(T.masked, name)(input, *arguments, **options, mask=given)
        if result.requires_grad:
            result[result.isfinite()].sin().sum().backward()
        return result.detach().numpy(), 0 if input.grad is None else input.grad.numpy()

    spoilt = VALUES if mask is None else np.where(mask, VALUES, np.nan)
    for ours, theirs in zip(run(ef, spoilt), run(torch, VALUES)):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_other_dtypes_and_nothing_kept():
    none, large = ef.tensor([False, False]), ef.full((4,), 6e4).half()
    assert ef.masked.amax(ef.tensor([1, 2], dtype=ef.int8), mask=none).item() == -128
    assert ef.masked.mean(ef.ones(2), mask=none).isnan() and ef.masked.mean(large).item() == 6e4
    assert ef.masked.logaddexp(ef.ones(2), ef.zeros(2), input_mask=none).tolist() == [0, 0]
    with pytest.raises(ValueError, match="give a dtype"):
        ef.masked.mean(ef.tensor([1, 2]))
