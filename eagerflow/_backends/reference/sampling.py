"""NumPy's rejection samplers, on streams that our generator names."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array

# A double-exponential rule for integrals over (0, inf) of functions that decay on a scale of 1.
_SPACING = 0.08
_GRID = np.arange(-3.6, 4.2, _SPACING)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _SPACING * _NODES * (1 + np.exp(-_GRID))
_SAMPLES_AT_ONCE = 256  # keeps the temporaries in the cache
_WIDEST_VARIANCE = 2.0**36  # far beyond it, rounding spoils the tests of rejection samplers


def _source(seed: int, offset: int) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key=seed << 64 | offset))


@kernel
def random_counts(seed: int, offset: int, family: str, *arrays: Array) -> None:
    size, *probability = (each.astype(np.float64) for each in arrays[:-1])
    if not ((size >= 0) & (size <= 2**62)).all():
        raise RuntimeError(
            f"{family}: expected every {'count' if probability else 'rate'} to be in [0, 2**62]"
        )
    if not all(((each >= 0) & (each <= 1)).all() for each in probability):
        raise RuntimeError(f"{family}: expected every probability to be in [0, 1]")
    source = _source(seed, offset)
    counts = source.binomial(size.astype(np.int64), probability[0]) if probability else source.poisson(size)
    mean, spared = (size * probability[0], 1 - probability[0]) if probability else (size, 1)
    if (wide := mean * spared > _WIDEST_VARIANCE).any():
        # A normal value with the right skew, which is off by about one part in the variance.
        z = source.standard_normal(wide.shape)
        offsets = np.sqrt(mean * spared) * z + (2 * spared - 1) * (z * z - 1) / 6
        counts = np.where(wide, np.rint(mean + offsets), counts)
    arrays[-1][...] = counts


@kernel
def random_gamma(concentration: Array, seed: int, offset: int, out: Array) -> None:
    if not (concentration >= 0).all():
        raise RuntimeError("standard_gamma: expected every concentration to be >= 0")
    tiny = np.finfo(out.dtype if out.dtype.kind == "f" else np.float32).tiny
    out[...] = np.maximum(_source(seed, offset).standard_gamma(concentration.astype(np.float64)), tiny)


@kernel
def gamma_sample_slope(concentration: Array, digamma: Array, sample: Array, out: Array) -> None:
    """The integral of (log t - digamma) p(t) / p(x) over t from x on, or minus that up to x.

    It is taken over the side on which the density p falls, in the variable u = log(t / x).
    """
    columns = [each.astype(np.float64).reshape(-1, 1) for each in (concentration, digamma, sample)]
    slopes = np.empty(out.size)
    for start in range(0, out.size, _SAMPLES_AT_ONCE):
        a, psi, x = (each[start : start + _SAMPLES_AT_ONCE] for each in columns)
        width = 1 / np.where(x > a + 1, x - a + np.sqrt(x), np.minimum(x - a, 0) - np.minimum(a, np.sqrt(a)))
        u = width * _NODES
        integrand = (np.log(x) - psi + u) * np.exp(a * u - x * np.expm1(u))
        slopes[start : start + len(x)] = (x * width)[:, 0] * (integrand * _WEIGHTS).sum(axis=1)
    out[...] = slopes.reshape(out.shape)
