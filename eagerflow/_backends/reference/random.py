"""The Philox stream of kernels/common/philox.h, and what is drawn from it."""

from __future__ import annotations

import math
import sys
import traceback

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Spec

_COLUMNS = 16
_LOW_HALF = 0xFFFFFFFF
_EDGE = 1 << 16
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


def extended(seed: int, offset: int, count: int) -> Array:
    """`stream`, as uint64 whose low half is each word's further bits."""
    words = stream(seed, offset, count)
    draws = words.astype(np.uint64) << 32 | 1 << 31
    edges = blocks, rows, columns = np.nonzero(words + np.uint32(_EDGE) < 2 * _EDGE)
    if len(blocks):
        numbers, first = blocks.astype(np.uint64) + np.uint64(offset), columns.astype(np.uint64)
        further = np.stack(philox([first, np.ones_like(first), numbers & _LOW_HALF, numbers >> 32], seed))
        draws[edges] = draws[edges] >> 32 << 32 | further[rows, np.arange(len(rows))]
    return draws


def _share(draws: Array) -> Array:
    return (draws | 2).astype(np.float64) * 2.0**-64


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
    pairs, small = extended(seed, offset, out.size).reshape(-1, 2, _COLUMNS), 2.0**-25
    words = pairs >> 32
    beyond = np.where(words[:, 0] < 64, _share(pairs[:, 0]), (words[:, 0] >> 1 | 1) * 2.0**-31)
    radius = np.sqrt(np.maximum(-2 * np.log(beyond.astype(np.float32)), small)) * std
    turn = unit_uniform(words[:, 1]).astype(np.float64) * 2 - 1
    complement = 0.5 - np.abs(turn)
    cosine = np.sin(np.pi * np.where(complement == 0, turn * small, complement))
    sine = np.copysign(np.sin(np.pi * np.maximum(0.5 - np.abs(complement), small)), turn)
    _fill(out, np.stack([radius * cosine, radius * sine], axis=1) + mean)


@kernel
def random_exponential(seed: int, offset: int, mean: float, least: float, layout: Spec, out: Array) -> None:
    draws = extended(seed, offset, out.size)
    logarithms = np.where(draws < 2**63, np.log1p(-_share(draws)), np.log(_share(~draws)))
    _fill(out, np.maximum(logarithms * -mean, least))


@kernel
def into_range(bits: Array, low: int, high: int, out: Array) -> None:
    offsets = bits.view(np.uint64) if high - low == 2**64 else bits.view(np.uint64) % np.uint64(high - low)
    np.add(offsets, np.uint64(low % 2**64), out=out.view(np.uint64))


@kernel
def order_of_keys(bits: Array, out: Array) -> None:
    out[...] = bits.argsort()


def _in_beam_search() -> bool:
    """That of transformers draws more candidates than are possible, and then discards the impossible ones."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == "transformers.generation.utils" for frame, _ in frames)


@kernel
def multinomial(weights: Array, bits: Array, count: int, replacement: bool, out: Array) -> None:
    weights, uniform, out = np.atleast_2d(weights.astype(np.float64), (bits & 2**53 - 1) * 2.0**-53, out)
    largest = weights.max(axis=1, keepdims=True)
    if ((weights < 0) | ~np.isfinite(weights)).any():
        raise RuntimeError("multinomial: the probabilities contain inf, nan or an element < 0")
    if (largest == 0).any():
        raise RuntimeError("multinomial: invalid distribution: the probabilities of a row sum to 0")
    if replacement:
        for row, edges in enumerate((weights / largest).cumsum(axis=1)):
            out[row] = np.searchsorted(edges / edges[-1], uniform[row], side="right")
        return
    # Each category finishes after an exponential time with its weight as the rate; the first ones win.
    possible, waits = weights > 0, -np.log1p(-uniform)
    if count == 1:
        out[...] = np.where(possible, waits / (weights / largest), np.inf).argmin(axis=1)[:, None]
        return
    if (fewest := int(possible.sum(axis=1).min())) < count and not _in_beam_search():
        raise RuntimeError(
            f"multinomial: invalid distribution: cannot draw {count} samples without replacement from a row "
            f"with {fewest} weights above 0; draw fewer, or pass replacement=True"
        )
    # In logarithms, since the time of a tiny weight would overflow. Weights of 0 come after all others.
    rates = np.where(possible, np.log(weights), 2 * math.log(math.ulp(0)))
    out[...] = (np.log(waits) - rates).argsort(axis=1)[:, :count]
