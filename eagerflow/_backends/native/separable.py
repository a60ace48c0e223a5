"""The tables of kernels/cpu/nn/separable.h, for interpolation and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from eagerflow._backends.native import library
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.launch import Scratch
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import HALVES, bfloat16, float16, float32, float64
from eagerflow._core.values.spec import Spec

FLOATS = float32, float64, bfloat16, float16
_LINE_BYTES = 16384  # of a batch of lines, which stay in the first cache
_FEWEST_LINES = 4  # over which the tables of a vector of targets are worth reading
_MOST_KEPT_POSITIONS = 4096
_MOST_TAPS_IN_TURN = 64
_MOST_TAPS, _LONGEST = 2**14, 2**30


class Spans(NamedTuple):
    """Target t reads `count[t]` of `size` sources, from `first[t]` on."""

    size: int
    first: Array
    counts: Array
    dilation: int = 1
    weights: Array | None = None  # a row for each target
    scales: Array | None = None  # one for each source
    divisors: Array | None = None  # one for each target
    widest: int = 0  # more than any count, if places in a window are numbered so


_ONE = Spans(1, np.zeros(1, np.int64), np.ones(1, np.int64))


def _is_trivial(axis: Spans) -> bool:
    numbers = axis.counts, axis.weights, axis.scales, axis.divisors
    return axis.size == len(axis.first) == 1 and all(each is None or each.item() == 1 for each in numbers)


def is_channels_last(spec: Spec) -> bool:
    return not spec.contiguous and spec.laid_out_as(spec.channels_last())


def takes(input: Spec, out: Spec) -> bool:
    """Whether positions fit the tables."""
    return input.dtype in FLOATS and max(math.prod(each.shape[2:]) for each in (input, out)) < _LONGEST


def has_short_sums(terms: Sequence[int], spec: Spec, last: bool = True) -> bool:
    """Whether two levels of sums in float are exact enough, given the most terms along each axis."""
    return spec.dtype is float64 or max(math.prod(terms[:-1]), terms[-1] * last) <= _MOST_TAPS


def planes_of_sums(out: Spec, area: int) -> Scratch | None:
    """The scratch of kernels/cpu/nn/sums.h."""
    return Scratch(0, 4 * area, out.numel // area) if out.dtype in HALVES else None


@lru_cache(8)
def _lately(bind: Callable[[], Run]) -> Run:
    return bind()


def with_tables(bind: Callable[[], Run], positions: int) -> Run:
    """What `bind` gives. Cached plans would hoard the tables of long signals, so only the latest are kept."""
    return bind() if positions <= _MOST_KEPT_POSITIONS else lambda *values: _lately(bind)(*values)


def _pairs(spans: Spans, reach: int, lanes: int, widest: int) -> int:
    """How many pairs of vectors a vector of targets picks from, or 0 if it is quicker to take each alone."""
    pairs, targets = reach // (2 * lanes) + 1, min(lanes, len(spans.first))
    alone = min(widest, 8 + widest // lanes) if spans.dilation == 1 else widest
    return pairs if widest <= _MOST_TAPS_IN_TURN and widest * pairs <= targets * (alone + 1) else 0


def _repeats(axis: Spans) -> Array | None:
    """How many targets from each on have the same sum. None if few do, and for maxima."""
    same = (axis.first[1:] == axis.first[:-1]) & (axis.counts[1:] == axis.counts[:-1])
    if axis.widest or axis.divisors is not None or 4 * np.count_nonzero(same) <= len(same):
        return None
    if axis.weights is not None:
        same &= (axis.weights[1:] == axis.weights[:-1]).all(1)
    ends, targets = np.flatnonzero(np.append(~same, True)), np.arange(len(axis.first))
    return ends[np.searchsorted(ends, targets)] - targets + 1 if 4 * same.sum() > len(same) else None


def sweep(
    axes: Sequence[Spans], spec: Spec, last: bool, start: float = 0.0, places: bool = False
) -> tuple[bytes, Scratch]:
    """A `Sweep` with its tables, and its lines. `last` is for channels-last; `places` doubles the lines."""
    real, index = (np.float64, np.int64) if spec.dtype is float64 else (np.float32, np.int32)
    itemsize = np.dtype(real).itemsize
    lanes = library.constant("VECTOR_BYTES") // itemsize
    planes, depth = spec.shape[:2] if last else (spec.shape[0] * spec.shape[1], 1)
    tables, used = [], library.record("separable", "Sweep").layout.size

    def stored(values: Any, kind: Any, rest: int = 0) -> int:
        nonlocal used
        if values is None:
            return 0
        table = np.full((values.size + lanes + 1) // 2 * 2, rest, kind)
        table[: values.size] = values.ravel()
        tables.append(table.tobytes())
        used += table.nbytes
        return used - table.nbytes

    axes = [axis for axis in axes if not _is_trivial(axis)] or axes
    *outer, wide = [_ONE] * (3 - len(axes)) + list(axes)
    length = len(wide.first)
    padded = np.minimum(np.arange(-(-length // lanes) * lanes), length - 1)
    first = wide.first.clip(0, wide.size - 1)[padded]
    stop = first + np.maximum(wide.counts[padded] - 1, 0) * wide.dilation + 1
    blocks = first.reshape(-1, lanes)
    bases = blocks.min(1)
    reach = int((blocks.max(1) - bases).max())
    pairs = _pairs(wide, reach, lanes, wide.widest or int(wide.counts.max())) if depth == 1 else 0

    def packed(axis: Spans, first: Array, by_tap: bool) -> bytes:
        widest, weights = axis.widest or max(int(axis.counts.max()), 1), axis.weights
        return library.record("separable", "Reach")(
            size=axis.size, length=len(axis.first), widest=widest, dilation=axis.dilation,
            first=stored(first, index), count=stored(axis.counts, index),
            weights=stored(weights.T if by_tap and weights is not None else weights, real),
            scales=stored(axis.scales, real), divisors=stored(axis.divisors, real, 1),
        )  # fmt: skip

    deep, high = (packed(axis, axis.first.clip(0, axis.size - 1), False) for axis in outer)
    # A strip's own sources outnumber those that it shares with the next.
    room = max(_LINE_BYTES // (itemsize * max(depth, _FEWEST_LINES)), 4 * int((stop - first).max()))
    unit = lanes if depth == 1 else 1
    step = max(room * length // (wide.size * unit), 1) * unit
    targets = np.arange(0, length, step)
    sources, stops = np.minimum.reduceat(first, targets), np.maximum.reduceat(stop, targets)
    strips = np.stack([np.append(targets, length), np.append(sources, 0), np.append(stops, 0)], 1)
    pitch = -(-int((stops - sources).max()) * depth // lanes) * lanes
    batch = min(max(_LINE_BYTES // (pitch * itemsize), 1), library.constant("SEPARABLE_BATCH"))
    slack = (2 * pairs + 4) * lanes
    lines = (batch * pitch + slack) * itemsize * (1 + places)
    as_they_are = len(axes) == 1 and spec.itemsize == itemsize and wide.scales is None and not places
    header = library.record("separable", "Sweep")(
        planes=planes, depth=depth, deep=deep, high=high, wide=packed(wide, first, bool(pairs)),
        repeats=stored(_repeats(outer[1]), index), strips=stored(strips, np.int64), strip_count=len(targets),
        bases=stored(bases, index), pairs=pairs, pitch=pitch, batch=batch,
        room=lines, slack=slack * as_they_are, start=start,
    )  # fmt: skip
    rows = planes * math.prod(len(axis.first) for axis in outer)
    return b"".join([header, *tables]), Scratch(0, lines, rows * len(targets))
