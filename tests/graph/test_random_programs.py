"""Random programs do the same compiled, replayed and eager."""

import os
import random

import pytest

import eagerflow as ef
from eagerflow._graph import runner
from eagerflow._graph.replay import Replay
from eagerflow.nn import functional as F

SHAPES = [(3, 8), (2, 5, 16), (2, 130, 96), (1, 16, 40, 48), (300, 130)]
ROUNDS = int(os.environ.get("EAGERFLOW_FUZZ_ROUNDS", "1"))


def like(a, b):
    """`b` if it suits `a`, or else something made of it that does."""
    return b if b.shape == a.shape else b.flatten()[:1]


def weight_for(a, table, *shape):
    return table[: ef.Size(shape).numel()].view(shape).to(a.dtype)


def product(a, b, table):
    size = a.shape[-1]
    return F.linear(a, weight_for(a, table, size, size), weight_for(a, table, size)) if size < 140 else a + 0


def image(a, b, table):
    if a.ndim != 4:
        return a * 1
    size = a.shape[1]
    mean, variance = table[:size].detach(), table[size : 2 * size].detach().abs() + 1
    return F.batch_norm(F.conv2d(a, weight_for(a, table, size, size, 3, 3), padding=1), mean, variance)


PURE = [
    lambda a, b, t: a + like(a, b), lambda a, b, t: a * like(a, b).tanh(), lambda a, b, t: 1.5 - a,
    lambda a, b, t: a.tanh(), lambda a, b, t: F.silu(a), lambda a, b, t: F.gelu(a),
    lambda a, b, t: a - a.mean(-1, keepdim=True), lambda a, b, t: a / (1 + a.square().sum(0, keepdim=True)),
    lambda a, b, t: a.softmax(-1), lambda a, b, t: a.log_softmax(0), lambda a, b, t: a.cumsum(0) / len(a),
    lambda a, b, t: F.layer_norm(a, a.shape[-1:], eps=0.1),
    lambda a, b, t: F.rms_norm(a, a.shape[-1:], eps=0.1), lambda a, b, t: F.softplus(a),
    lambda a, b, t: a.transpose(0, -1), lambda a, b, t: a[..., : a.shape[-1] // 2 + 1],
    lambda a, b, t: a[..., :1].expand(a.shape), lambda a, b, t: a.reshape(-1, a.shape[-1]),
    lambda a, b, t: ef.cat([a[..., 1:], -a[..., :1]], -1), lambda a, b, t: a.contiguous(),
    lambda a, b, t: a.double().exp().clamp(max=3).float(), lambda a, b, t: a.detach(),
    lambda a, b, t: a.clone(), lambda a, b, t: a[-1:],
    lambda a, b, t: a[ef.arange(len(a)).flip(0)], lambda a, b, t: ef.where(t[: a.shape[-1]] > 0, a, 0.5),
    lambda a, b, t: ef.ones_like(a), product, product, product, image, image,
]  # fmt: skip
WRITES = [
    lambda a, b: a.add_(like(a, b)), lambda a, b: a.mul_(0.5), lambda a, b: a.tanh_(),
    lambda a, b: a.copy_(like(a, b)), lambda a, b: a[..., :1].fill_(0.25), lambda a, b: a.mul_(a.tanh()),
]  # fmt: skip


def program(seed, tensors, is_pure):
    """Gives some of its values, and what it saw on the way."""
    rng, (*values, table), seen, arrays = random.Random(seed), tensors, [], []
    for _ in range(rng.randrange(4, 30)):
        a, b = values[-1] if rng.random() < 0.6 else rng.choice(values), rng.choice(values)
        kind = 0 if is_pure else rng.random()
        try:
            if kind < 0.68:
                values.append(rng.choice(PURE)(a, b, table))
            elif kind < 0.84:
                rng.choice(WRITES)(a, b)
            elif kind < 0.88:
                values.append(a.sin() if a.mean() > 0.0123 else a.cos())
            elif kind < 0.92:
                values.append(F.dropout(a, 0.3) + ef.rand_like(a))
            elif kind < 0.96:
                arrays.append(a.detach().numpy())
            elif arrays:
                seen.append(arrays[-1].copy())
                arrays.pop()[..., :1] = 0.75
        except RuntimeError as error:
            seen.append(str(error))
        if len(values) > 2 and rng.random() < 0.6:
            del values[-2 if rng.random() < 0.7 else rng.randrange(len(values) - 1)]
    return values, seen


def outcome(seed, run, trains):
    ef.manual_seed(seed)
    shape = SHAPES[seed % len(SHAPES)]
    leaves = [
        each.requires_grad_(trains) for each in (ef.randn(shape), ef.randn(shape), ef.randn(30000) / 12)
    ]
    inputs = [leaves[0], leaves[1] * 1, leaves[2]]
    values, seen = run(*inputs)
    recorded = [each for each in values if each.requires_grad]
    if recorded:
        sum(each.sin().mean() for each in recorded).backward()
    gradients = [each.grad if each.grad is None else each.grad * leaves[0].numel() ** 0.5 for each in leaves]
    words = [each for each in seen if isinstance(each, str)]
    numbers = [ef.tensor(each) for each in seen if not isinstance(each, str)]
    return [list(values), inputs, gradients, numbers, ef.rand(1)], (words, [each.stride() for each in values])


def assert_alike(seed, plain, fast, trains):
    expected, facts = outcome(seed, plain, trains)
    for _ in range(3):
        found, found_facts = outcome(seed, fast, trains)
        ef.testing.assert_close(
            found, expected, atol=2e-4, rtol=2e-4, msg=lambda text: f"seed {seed}: {text}"
        )
        assert found_facts == facts, seed


@pytest.mark.parametrize("trains", [False, True])
def test_compiled(trains, monkeypatch):
    usual = runner.LEAST_BYTES
    for seed in range(240 * ROUNDS):
        monkeypatch.setattr(runner, "LEAST_BYTES", 0 if seed % 3 else usual)
        function = lambda *tensors, seed=seed: program(seed, tensors, False)  # noqa: E731
        assert_alike(seed, function, ef.compile(function), trains)


def test_replayed():
    for seed in range(120 * ROUNDS):
        function = lambda *tensors, seed=seed: [each * 1 for each in program(seed, tensors, True)[0]]  # noqa: E731
        replay = Replay(function)
        assert_alike(seed, lambda *x, f=function: (f(*x), []), lambda *x, f=replay: (f(*x), []), False)
