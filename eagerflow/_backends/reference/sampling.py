"""The samplers by rejection of kernels/cpu/array/draws.cpp, which says whose they are."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from eagerflow._backends.parameters import refuse_parameter
from eagerflow._backends.reference.backend import kernel
from eagerflow._backends.reference.random import philox
from eagerflow._backends.reference.special import lgamma, stirling_rest
from eagerflow._core.memory.pool import Array

# A double-exponential rule for integrals over (0, inf) of functions that decay on a scale of 1.
_SPACING = 0.08
_GRID = np.arange(-3.6, 4.2, _SPACING)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _SPACING * _NODES * (1 + np.exp(-_GRID))
_SAMPLES_AT_ONCE = 256  # keeps the temporaries in the cache
_SAMPLES_A_LAUNCH = 1 << 15  # on a GPU
_SMALL_MEAN, _MOST_STEPS = 10, 100


def _attempt(seed: int, offset: int, elements: Array, number: int) -> Array:
    """Four rows of values uniform on (0, 1), for one attempt at each of these elements."""
    columns: Array = 2 * elements.astype(np.uint64)[:, None] + np.arange(2, dtype=np.uint64, like=elements)
    block = [np.full_like(columns, half) for half in (offset % 2**32, offset >> 32)]
    words = np.stack(philox([columns % 2**32, 2 + number + (columns >> 32 << 16), *block], seed))
    return (((words[..., 1] << 32 | words[..., 0]) >> 12) + 0.5) * 2.0**-52


def _by_rejection(
    seed: int, offset: int, pending: Array, propose: Callable[..., tuple[Array, Array]], out: Array
) -> None:
    """`propose(elements, uniforms)` gives values, and which of them are taken."""
    number = 0
    while pending.size:
        values, taken = propose(pending, _attempt(seed, offset, pending, number))
        out[pending[taken]] = values[taken]
        pending, number = pending[~taken], number + 1


def _log_poisson(count: Array, mean: Array, excess: Array) -> Array:
    large = excess - count * np.log1p(excess / mean) - np.log(2 * math.pi * count) / 2 - stirling_rest(count)
    return np.where(count < 8, count * np.log(mean) - mean - lgamma(count + 1), large)


def _counts(seed: int, offset: int, binomial: bool, trials: Array, chance: Array, mean: Array) -> Array:
    def invert(at: Array, uniforms: Array) -> tuple[Array, Array]:
        left, count = uniforms[0], np.zeros_like(uniforms[0])
        mass = np.exp(trials[at] * np.log1p(-chance[at]) if binomial else -mean[at])
        for k in range(_MOST_STEPS):
            if not (goes_on := left > mass).any():
                break
            count, left = count + goes_on, np.where(goes_on, left - mass, 0)
            mass *= np.abs(mean[at] - chance[at] * k) / (1 - chance[at]) / (k + 1)
        return np.minimum(count, trials[at]), np.ones_like(at, bool)

    def transform(at: Array, uniforms: Array) -> tuple[Array, Array]:
        n, p, middle = trials[at], chance[at], mean[at]

        def log_mass(k: Array) -> Array:
            own = _log_poisson(k, middle, k - middle)
            return own + _log_poisson(n - k, n - middle, middle - k) if binomial else own

        deviation = np.sqrt(middle * (1 - p))
        b = deviation * 2.53 + (1.15 if binomial else 0.931)
        if binomial:
            a = 0.0248 * b + 0.01 * p - 0.0873
            height = (2.83 + 5.1 / b) * deviation * np.exp(log_mass(np.floor(middle + p)))
        else:
            a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
        u = uniforms[::2] - 0.5  # an attempt has two chances
        inverse = 1 / (0.5 - np.abs(u))
        k = np.floor((2 * a * inverse + b) * u + middle + (0.5 if binomial else 0.43))
        level = uniforms[1::2] * height / (a * inverse * inverse + b)
        taken = (k >= 0) & (k <= n) & (np.log(level) <= log_mass(k))
        return np.where(taken[0], k[0], k[1]), taken.any(axis=0)

    counts = np.empty_like(mean)
    _by_rejection(seed, offset, np.flatnonzero(mean < _SMALL_MEAN), invert, counts)
    _by_rejection(seed, offset, np.flatnonzero(mean >= _SMALL_MEAN), transform, counts)
    return counts


def _checked(law: str, shape: tuple[int, ...], arrays: tuple[Array, ...], *limits: float) -> list[Array]:
    """The parameters as float64 vectors."""
    for number, (each, most) in enumerate(zip(arrays, limits), 1):
        if (~((each >= 0) & (each <= most))).any():
            refuse_parameter(law, number)
    return [np.broadcast_to(each.astype(np.float64, copy=False), shape).reshape(-1) for each in arrays]


@kernel
def random_counts(seed: int, offset: int, family: str, *arrays: Array) -> None:
    out = arrays[-1]
    size, *probability = _checked(family, out.shape, arrays[:-1], 2.0**62, 1)
    if probability:
        trials, chance = np.floor(size), np.minimum(probability[0], 1 - probability[0])
        counts = _counts(seed, offset, True, trials, chance, trials * chance)
        counts = np.where(probability[0] > 0.5, trials - counts, counts)
    else:
        counts = _counts(seed, offset, False, np.full_like(size, np.inf), np.zeros_like(size), size)
    out[...] = counts.reshape(out.shape)


@kernel
def random_gamma(concentration: Array, seed: int, offset: int, out: Array) -> None:
    [shape] = _checked("gamma", out.shape, (concentration,), np.inf)

    def propose(at: Array, uniforms: Array) -> tuple[Array, Array]:
        d = shape[at] + (shape[at] < 1) - 1 / 3
        normal = np.sqrt(-2 * np.log(uniforms[0])) * np.cos(2 * math.pi * uniforms[1])
        y = normal / np.sqrt(9 * d)
        bound = normal * normal / 2 + d * (3 * np.log1p(y) - y * (3 + y * (3 + y)))
        return d * (1 + y) ** 3, (y > -1) & ~(np.log(uniforms[2]) >= bound)

    values, small = np.empty_like(shape), np.flatnonzero(shape < 1)
    _by_rejection(seed, offset, np.arange(shape.size, like=shape), propose, values)
    values[small] *= _attempt(seed, offset, small, 0)[3] ** (1 / np.abs(shape[small]))
    out[...] = np.maximum(values, np.finfo(out.dtype).tiny).reshape(out.shape)


@kernel
def gamma_sample_slope(concentration: Array, digamma: Array, sample: Array, out: Array) -> None:
    """The integral of (log t - digamma) p(t) / p(x) over t from x on, or minus that up to x.

    It is taken over the side on which the density p falls, in the variable u = log(t / x).
    """
    columns = [each.astype(np.float64).reshape(-1, 1) for each in (concentration, digamma, sample)]
    slopes, nodes, weights = (
        np.empty(out.size, like=out),
        *(np.asarray(each, like=out) for each in (_NODES, _WEIGHTS)),
    )
    step = _SAMPLES_AT_ONCE if type(out) is np.ndarray else _SAMPLES_A_LAUNCH
    for start in range(0, out.size, step):
        a, psi, x = (each[start : start + step] for each in columns)
        width = 1 / np.where(x > a + 1, x - a + np.sqrt(x), np.minimum(x - a, 0) - np.minimum(a, np.sqrt(a)))
        u = width * nodes
        integrand = (np.log(x) - psi + u) * np.exp(a * u - x * np.expm1(u))
        slopes[start : start + len(x)] = (x * width)[:, 0] * (integrand * weights).sum(axis=1)
    out[...] = slopes.reshape(out.shape)
