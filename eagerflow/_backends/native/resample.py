"""Resampling of floats and of bytes, channels first or last, and `unfold` and `fold`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from eagerflow._backends.native import library, separable
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.separable import Spans, planes_of_sums, with_tables
from eagerflow._backends.sums import LONGEST_FLOAT_SUM
from eagerflow._core.dispatch.backends import Kernel, Run, row_major
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.values.dtype import float64, uint8
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.taps import AxisMaps, Patches, Resize, for_bytes, taps_of


def _spans(axis: Resize, transposed: bool, real: Any) -> Spans:
    """Taps that share a source, as at the edges, become one."""
    taps = taps_of(axis, transposed, real)
    starts = taps.starts
    first = taps.sources[np.minimum(starts[:-1], len(taps.sources) - 1)]
    offsets = taps.sources - first[taps.targets]
    widest = int(offsets.max()) + 1
    counts = np.where(starts[1:] > starts[:-1], offsets[starts[1:] - 1] + 1, 0)
    size = axis.length if transposed else axis.size
    if (taps.weights == 1).all() and counts.sum() == len(offsets):
        return Spans(size, first, counts)
    weights = np.bincount(taps.targets * widest + offsets, taps.weights, taps.length * widest)
    return Spans(size, first, counts, weights=weights.reshape(-1, widest))


# Random crops seldom have the same two sides again, but often one.
_kept_spans, _MOST_KEPT = lru_cache(512)(_spans), 1024


def _windows(axis: Any) -> tuple[Any, ...]:
    """The taps as equally long runs of sources, which lie inside the input. Empty if they are too many."""
    taps, places = for_bytes(axis)
    if places is None:
        return ()
    group, firsts = library.constant("RESAMPLE_BYTES_GROUP"), taps.sources[taps.starts[:-1]]
    span = int((taps.sources - firsts[taps.targets]).max()) + 1
    if span > library.constant("RESAMPLE_BYTES_FEW"):
        span = min(math.ceil(span / group) * group, axis.size)
    firsts, weights = np.minimum(firsts, axis.size - span), np.zeros((axis.length, span), np.int16)
    weights[taps.targets, taps.sources - firsts[taps.targets]] = taps.weights * 2**places
    record = library.record("resample_bytes", "Windows")(
        size=axis.size, length=axis.length, span=span, places=places
    )
    return record, firsts.astype(np.int32), weights


_kept_windows = lru_cache(512)(_windows)


def _of_bytes(input: Spec, axes: AxisMaps, out: Spec) -> Kernel | None:
    if len(axes) != 2:
        return None
    maps = [(_kept_windows if axis.size + axis.length <= _MOST_KEPT else _windows)(axis) for axis in axes]
    if not all(maps):
        return None
    planes, depth = math.prod(input.shape[:2]), 1 if out.contiguous else input.shape[1]
    between = Scratch(planes * input.shape[2] * out.shape[3])
    run = library.function("resample_bytes").bound(
        GIVEN[3], GIVEN[0], between, *maps[0], *maps[1], planes, depth, THREADS
    )
    return Kernel(run, {"input": input.like()})


@native.planner("resample")
def _(input: Spec, axes: AxisMaps, transposed: bool, out: Spec) -> Kernel | None:
    if input.dtype is uint8 and max(*input.shape, *out.shape) < 2**25:
        return _of_bytes(input, axes, out)
    if not separable.takes(input, out):
        return None
    real, last = np.float64 if input.dtype is float64 else np.float32, not out.contiguous
    # A shrinking filter, or the transpose of a growing one, spans so many steps.
    steps = [size // length + 1 for size, length in zip(input.shape[2:], out.shape[2:])]
    if (transposed or axes[0].antialias) and not separable.has_short_sums(steps, input):
        return None

    def bind() -> Run:
        spans = [
            (_kept_spans if axis.size + axis.length <= _MOST_KEPT else _spans)(axis, transposed, real)
            for axis in axes
        ]
        layout, lines = separable.sweep(spans, input, last, 0.0 if transposed else -0.0)
        return library.function("resample").bound(layout, input, GIVEN[3], GIVEN[0], lines, THREADS)

    run = with_tables(bind, sum(out.shape[2:]) + transposed * sum(input.shape[2:]))
    return Kernel(run, {"input": input.like().channels_last() if last else input.like()})


def _packed(axes: Sequence[Patches]) -> list[bytes] | None:
    if max(map(max, axes)) >= 2**30:
        return None
    return [library.record("patches", "Patches")(**axis._asdict()) for axis in axes]


@native.planner("unfold_patches")
def _(input: Spec, axes: Sequence[Patches], out: Spec) -> Kernel | None:
    if input.itemsize > 8 or not (packed := _packed(axes)):
        return None
    run = library.function("unfold_patches").bound(out, GIVEN[2], GIVEN[0], *packed, THREADS)
    return Kernel(run, row_major(input=input))


@native.planner("fold_patches")
def _(input: Spec, axes: Sequence[Patches], out: Spec) -> Kernel | None:
    terms = math.prod(min(axis.kernel, axis.windows) for axis in axes)
    long = input.dtype is not float64 and terms > LONGEST_FLOAT_SUM
    if input.dtype not in separable.FLOATS or long or not (packed := _packed(axes)):
        return None
    sums = planes_of_sums(out, math.prod(out.shape[-2:]))
    run = library.function("fold_patches").bound(out, GIVEN[2], GIVEN[0], *packed, sums, THREADS)
    return Kernel(run, row_major(input=input))
