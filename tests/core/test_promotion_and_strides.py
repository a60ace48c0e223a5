"""Result dtypes and strides, against PyTorch."""

import itertools
import operator
import random

import pytest
import torch

import eagerflow as ef

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
OPERANDS = [*itertools.product(DTYPES, [(2,), ()]), True, 3, 2.5]
FUNCTIONS = {
    **{name: getattr(operator, name) for name in ("add", "mul", "truediv", "lt", "and_", "iadd", "itruediv")},
    "where": lambda x, y: library_of(x, y).where(library_of(x, y).tensor([True, False]), x, y),
}


def library_of(*operands):
    return torch if any(map(torch.is_tensor, operands)) else ef


def result_of(T, function, pair):
    operands = [T.full(each[1], 3).to(getattr(T, each[0])) if type(each) is tuple else each for each in pair]
    try:
        result = function(*operands)
    except (RuntimeError, TypeError):
        return None
    return str(result.dtype).partition(".")[2], pytest.approx(result.double().numpy(), rel=2e-3)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_promotion(name):
    for pair in itertools.product(OPERANDS, repeat=2):
        if tuple in map(type, pair):
            ours, theirs = (result_of(T, FUNCTIONS[name], pair) for T in (ef, torch))
            assert (ours and (ours[0], ours[1].expected)) == theirs, pair


def random_step(rng, shape):
    """A function of a library and a tensor of this shape."""
    order = rng.sample(range(len(shape)), len(shape))
    dim, other = order[0], order[-1]
    key = (*[slice(None)] * dim, slice(rng.randrange(shape[dim]), None, rng.randint(1, 2)))
    merged = (*shape[:dim], -1, *shape[dim + 2 :])
    steps = {
        "permute": lambda T, x: x.permute(order),
        "transpose": lambda T, x: x.transpose(dim, other),
        "slice": lambda T, x: x[key],
        "select": lambda T, x: x.select(dim, -1) if x.ndim > 1 else x,
        "unsqueeze": lambda T, x: x.unsqueeze(dim) if x.ndim < 5 else x.squeeze(dim),
        "expand": lambda T, x: x.expand([2 if size == 1 else -1 for size in shape]),
        "view": lambda T, x: x.view(merged),
        "reshape": lambda T, x: x.reshape(merged),
        "neg": lambda T, x: -x,
        "scale": lambda T, x: x * 2,
        "add_plain": lambda T, x: x + T.ones(shape),
        "plain_add": lambda T, x: T.ones(shape[dim:]) + x,
        "clone": lambda T, x: x.clone(),
        "cast": lambda T, x: x.double().float(),
        "like": lambda T, x: T.ones_like(x),
        "contiguous": lambda T, x: x.contiguous(),
    }
    return rng.choice(list(steps.items()))


def layout(x):
    strides = [stride for stride, size in zip(x.stride(), x.shape) if size > 1]
    return tuple(x.shape), strides, x.storage_offset(), x.is_contiguous(), x.tolist()


def test_strides_after_random_views_and_elementwise_ops():
    for seed in range(400):
        rng, names = random.Random(seed), []
        ours, theirs = (T.arange(48.0).view(2, 3, 2, 4).clone() for T in (ef, torch))
        if seed % 2:
            ours = ef._core.dispatch.writes.copy(ours, ours._ef_memory.spec.channels_last())
        for _ in range(8):
            name, step = random_step(rng, tuple(theirs.shape))
            names.append(name)
            try:
                theirs = step(torch, theirs)
            except RuntimeError:
                with pytest.raises(RuntimeError, match="not compatible"):
                    step(ef, ours)
            else:
                ours = step(ef, ours)
                assert layout(ours) == layout(theirs), (seed, names)
