"""The Philox stream of kernels/philox.h, and what is drawn from it."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array
from eagerflow._core.spec import Spec

_COLUMNS = 16
_LOW_HALF = 0xFFFFFFFF
_BLOCKS_AT_ONCE = 512  # keeps the temporaries in the cache


def philox(counter: list[Array], key: int) -> list[Array]:
    """Philox4x32-10 on four arrays of 32-bit words, held as uint64."""
    key_low, key_high = key & _LOW_HALF, key >> 32
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [
            (second >> 32) ^ counter[1] ^ key_low,
            second & _LOW_HALF,
            (first >> 32) ^ counter[3] ^ key_high,
            first & _LOW_HALF,
        ]
        key_low, key_high = (key_low + 0x9E3779B9) & _LOW_HALF, (key_high + 0xBB67AE85) & _LOW_HALF
    return counter


def stream(seed: int, offset: int, count: int) -> Array:
    """At least `count` words from block `offset` on, as uint32 of shape (blocks, 4, 16)."""
    words = np.empty((-(-count // (4 * _COLUMNS)), 4, _COLUMNS), np.uint32)
    columns = np.arange(_COLUMNS, dtype=np.uint64)
    for start in range(0, len(words), _BLOCKS_AT_ONCE):
        part = words[start : start + _BLOCKS_AT_ONCE]
        blocks = np.arange(start, start + len(part), dtype=np.uint64)[:, None] + np.uint64(offset)
        counter = [columns, np.zeros_like(columns), blocks & _LOW_HALF, blocks >> 32]
        part[...] = np.stack(philox(counter, seed), axis=1)
    return words


def unit_uniform(words: Array) -> Array:
    return (words >> 8).astype(np.float32) * np.float32(2**-24)


def _fill(out: Array, values: Array) -> None:
    out[...] = values.reshape(-1)[: out.size].reshape(out.shape)


@kernel
def random_words(seed: int, offset: int, layout: Spec, out: Array) -> None:
    _fill(out, stream(seed, offset, out.nbytes // 4).view(out.dtype))


@kernel
def random_uniform(seed: int, offset: int, low: float, high: float, layout: Spec, out: Array) -> None:
    start, stop = np.float32(low), np.float32(high)
    values = unit_uniform(stream(seed, offset, out.size)) * (stop - start) + start
    _fill(out, np.minimum(values, np.nextafter(stop, start)))


@kernel
def random_normal(seed: int, offset: int, mean: float, std: float, layout: Spec, out: Array) -> None:
    pairs = stream(seed, offset, out.size).reshape(-1, 2, _COLUMNS)
    radius = np.sqrt(-2 * np.log(((pairs[:, 0] >> 1) | 1).astype(np.float32) * np.float32(2**-31))) * std
    angle = (unit_uniform(pairs[:, 1]) * 2 - 1) * np.float64(np.pi)
    _fill(out, np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1) + mean)


@kernel
def into_range(bits: Array, low: int, high: int, out: Array) -> None:
    offsets = bits.view(np.uint64) if high - low == 2**64 else bits.view(np.uint64) % np.uint64(high - low)
    np.add(offsets.astype(np.int64), low, out=out)


@kernel
def multinomial(weights: Array, uniform: Array, count: int, replacement: bool, out: Array) -> None:
    weights, uniform, out = np.atleast_2d(weights.astype(np.float64), uniform, out)
    largest = weights.max(axis=1, keepdims=True)
    if not (weights.min() >= 0 and np.isfinite(largest).all()):
        raise RuntimeError("multinomial: the probabilities contain inf, nan or an element < 0")
    if not largest.all():
        raise RuntimeError("multinomial: invalid distribution: the probabilities of a row sum to 0")
    weights /= largest
    if replacement:
        for row, edges in enumerate(weights.cumsum(axis=1)):
            out[row] = np.searchsorted(edges / edges[-1], uniform[row], side="right")
        return
    # Each category finishes after an exponential time with its weight as the rate; the first ones win.
    times = np.where(weights > 0, -np.log1p(-uniform) / weights, np.inf)
    out[...] = times.argmin(axis=1)[:, None] if count == 1 else times.argsort(axis=1)[:, :count]
