import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.func import vmap


def written(T, x, y):
    z = x.clone()
    z += y
    z[0] = y.sum()
    return z


def written_through_views(T, x, y):
    z, made = T.outer(x, y), x.new_zeros(2, 3)
    z[1:].add_(y)
    z.view(-1)[::4].mul_(2)
    z.T[2].zero_()
    row = z[0]
    row += x
    z.detach()[0, 1].neg_()
    made[1] = y
    return z, row, made


FUNCTIONS = {
    "writes through views": written_through_views,
    "views of an expanded tensor": lambda T, x, y: x.expand(2, 3).T[1:, 0] * y[:2],
    "parts of complex numbers": lambda T, x, y: (
        T.complex(x, y).imag,
        T.view_as_real(T.complex(x, y)),
    ),
    "iteration": lambda T, x, y: sum(a * b for a, b in zip(x, y)),
    "reductions": lambda T, x, y: (
        T.outer(x, y).norm(),
        x.mean(),
        x[0].sum(),
        x.sum(-1),
        x.norm(0),
        x.float().type_as(y[None]),
        (x > y).any(),
    ),
    "a mapped index": lambda T, x, y: (x[y.argmax()], T.outer(x, y)[x.argmin(), -1]),
    "operators": lambda T, x, y: (1 - x * y).exp() / 2,
    "a number of another dtype": lambda T, x, y: x.float() * y[0],
    "where": lambda T, x, y: (T.where(x > y, x, 0.0), T.where(x > y, x, y), T.max(x, y), x.max()),
    "products": lambda T, x, y: {
        "dot": x @ y,
        "outer": T.outer(x, y).softmax(0),
        "count": x.new_ones(x.numel()),
    },
    "shapes": lambda T, x, y: T.cat([x[None], y.flip(0).view(1, -1)]).T,
    "a layer": lambda T, x, y: T.nn.functional.linear(x, T.ones(2, 3, dtype=x.dtype)).relu().to(y),
    "writes": written,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("nested", [False, True])
def test_values_and_gradients_are_pytorchs(name, nested):
    def run(T, vmap):
        rng = np.random.default_rng(0)
        x, y = (T.tensor(rng.standard_normal(each), requires_grad=True) for each in ((4, 3), (3, 4)))
        mapped = vmap(lambda x, y: FUNCTIONS[name](T, x + 0 * y, y), (None if nested else 0, -1), -1)
        result = (vmap(mapped, (0, None), 1) if nested else mapped)(x, y)
        results = torch.utils._pytree.tree_leaves(result)
        sum(each.sin().sum() for each in results).backward()
        return [each.detach().numpy() for each in (*results, x.grad, y.grad)]

    for ours, theirs in zip(run(ef, vmap), run(torch, torch.vmap), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_mask_takes_a_few_ops_whatever_its_size():
    groups = ef.arange(2 * 300).view(2, 300) // 7

    def mask(batch, query, key):
        same = groups[batch, query] == groups[batch, key]
        return query.new_zeros((), dtype=ef.bool) | (same & (abs(query - key) < 4)).to(query.device)

    for dims in ((None, None, 0), (None, 0, None), (0, None, None)):
        mask = vmap(mask, dims)
    positions = ef.arange(300)
    with ef.profiler.profile() as profile:
        result = mask(ef.arange(2), positions, positions)
    assert len(profile.events()) < 100
    assert ef.equal(
        result, (groups[:, :, None] == groups[:, None]) & ((positions[:, None] - positions).abs() < 4)
    )


OUTSIDE, LEAF, NORM = ef.zeros(()), ef.ones((), requires_grad=True), ef.nn.BatchNorm1d(1)


class Doubled(ef.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + ef.rand(()), "randomness error mode"),
        (lambda x: x * x.item(), "cannot read a value"),
        (lambda x: x if x > 0 else -x, "cannot read a value"),
        (lambda x: OUTSIDE.add_(x), "not mapped"),
        (lambda x: NORM(x * ef.ones(2, 1)), "not mapped"),
        (lambda x: (OUTSIDE + LEAF).detach().add_(x), "detached"),
        (lambda x: Doubled.apply(x * ef.ones((), requires_grad=True)), "autograd.Function"),
    ],
)
def test_what_has_no_meaning_for_a_batch_is_refused(function, message):
    with pytest.raises(RuntimeError, match=message):
        vmap(function)(ef.ones(2))
    with pytest.raises(ValueError, match="same size"):
        vmap(ef.add)(ef.ones(2), ef.ones(3))
