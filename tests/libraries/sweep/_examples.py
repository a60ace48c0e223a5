"""The examples in a library's docstrings, with the same draws on both sides."""

import contextlib
import doctest
import importlib
import pkgutil
from unittest import mock

import numpy as np


@contextlib.contextmanager
def same_draws():
    """Within it, NumPy draws for `torch` and for its commonest distributions."""
    import torch
    from torch import distributions

    source = np.random.default_rng(0)

    def shaped(draw):
        def make(*shape, size=None, dtype=None, requires_grad=False, generator=None, device=None):
            size = size or (shape[0] if shape and not isinstance(shape[0], int) else shape)
            return torch.tensor(draw(tuple(size))).to(dtype or torch.float32).requires_grad_(requires_grad)

        return make

    def randint(*arguments, low=0, high=None, size=None, dtype=torch.int64, generator=None, device=None):
        *bounds, size = arguments if size is None else (*arguments, size)
        bounds = [*bounds, *([] if high is None else [high])]
        return torch.tensor(source.integers(*map(int, [low, *bounds][-2:]), size=tuple(size))).to(dtype)

    def multinomial(weights, num_samples, replacement=False):
        rows = weights.double().reshape(-1, weights.size(-1)).numpy()
        chosen = [source.choice(len(row), num_samples, replacement, row / row.sum()) for row in rows]
        return torch.tensor(np.array(chosen)).reshape(*weights.shape[:-1], num_samples)

    rand, randn = shaped(source.random), shaped(source.standard_normal)
    functions = {
        "rand": rand,
        "randn": randn,
        "randint": randint,
        "multinomial": multinomial,
        "randperm": lambda count, dtype=None, device=None: torch.tensor(source.permutation(count)).to(dtype),
        "rand_like": lambda like, **_: rand(like.shape, dtype=like.dtype),
        "randn_like": lambda like, **_: randn(like.shape, dtype=like.dtype),
    }

    def categories(distribution, size):
        return (rand(*size, 1) > distribution.probs.cumsum(-1)[..., :-1]).sum(-1)

    def sampler(kind, draw, *methods):
        def sample(self, sample_shape=()):
            return draw(self, (*map(int, sample_shape), *self.batch_shape))

        return mock.patch.multiple(kind, **dict.fromkeys(methods or ("sample", "rsample"), sample))

    with (
        mock.patch.multiple(torch, **functions),
        mock.patch.object(
            torch.Tensor, "uniform_", lambda x, low=0, high=1: x.copy_(rand(x.shape) * (high - low) + low)
        ),
        sampler(distributions.Uniform, lambda it, size: it.low + rand(size) * (it.high - it.low)),
        sampler(distributions.Normal, lambda it, size: it.loc + randn(size) * it.scale),
        sampler(distributions.Categorical, categories, "sample"),
        sampler(distributions.Beta, lambda it, size: rand(size)),
        sampler(distributions.Bernoulli, lambda it, size: (rand(size) < it.probs).float(), "sample"),
    ):
        yield


def _shown(value):
    import torch

    if isinstance(value, (list, tuple)):
        return [_shown(each) for each in value]
    if isinstance(value, dict):
        return {key: _shown(each) for key, each in value.items()}
    return value if isinstance(value, (torch.Tensor, int, float, str)) else type(value).__name__


def _values_in(test):
    """What the examples show, up to the first that raises: the optional packages are absent on both sides."""
    shown = []
    hook = mock.patch("sys.displayhook", lambda value: shown.append(_shown(value)))
    offline = mock.patch("socket.getaddrinfo", side_effect=ConnectionRefusedError)
    with hook, offline, same_draws():
        for example in test.examples:
            if example.options.get(doctest.SKIP) or "plot(" in example.source:
                break
            try:
                exec(compile(example.source, test.name, "single"), test.globs)  # noqa: S102
            except Exception as error:
                shown.append(type(error).__name__)
                break
    return shown


def shown_in(name, left_out, modules_of=pkgutil.iter_modules, **known):
    """By docstring, what a package's examples show. They may use what is `known` without importing it."""
    package = importlib.import_module(name)
    inner = modules_of(getattr(package, "__path__", []), f"{name}.")
    modules = map(importlib.import_module, [name, *(each.name for each in inner)])
    tests = [test for module in modules for test in doctest.DocTestFinder().find(module, extraglobs=known)]
    found = {
        test.name: _values_in(test)
        for test in tests
        if test.examples and not left_out.search(test.name.lower())
    }
    assert any(found.values())
    return found
