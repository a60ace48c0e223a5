import numpy as np
import pytest
import torch

import eagerflow as ef

CALLS = [
    lambda T, a, b: T._foreach_add_(a, b, alpha=0.5),
    lambda T, a, b: T._foreach_mul(a, [2.0, 3.0]),
    lambda T, a, b: T._foreach_lerp_(a, b, 0.1),
    lambda T, a, b: T._foreach_addcdiv_(a, b, b, -2),
    lambda T, a, b: T._foreach_copy_(a, b),
    lambda T, a, b: T._foreach_norm(a, 1),
    lambda T, a, b: T._foreach_norm(a, ord=3),
    lambda T, a, b: T._foreach_maximum_(a, 1.5),
    lambda T, a, b: T._foreach_minimum(b, a),
    lambda T, a, b: T._foreach_addcmul(a, b, b, T.tensor([2.0, 3.0])),
    lambda T, a, b: T._foreach_pow(0.5, a),
    lambda T, a, b: T._foreach_max(a),
    lambda T, a, b: T._foreach_mul_(a, scalar=2),
    lambda T, a, b: T._foreach_log1p_(a),
    lambda T, a, b: T._foreach_sqrt(a),
    lambda T, a, b: T._foreach_zero_(a),
]


@pytest.mark.parametrize("call", CALLS)
def test_results_and_writes_match_pytorch(call):
    def outcome(T):
        a, b = ([T.arange(2.0) + shift, T.arange(3.0) * shift + 1] for shift in (1, 5))
        return np.concatenate([each.numpy().ravel() for each in (*call(T, a, b), *a, *b)])

    np.testing.assert_allclose(outcome(ef), outcome(torch), 1e-6)


def test_lists_of_two_lengths_are_refused_before_any_write():
    x = ef.ones(1)
    with pytest.raises(RuntimeError, match="one length"):
        ef._foreach_add_([x, x], [x])
    assert x.item() == 1
