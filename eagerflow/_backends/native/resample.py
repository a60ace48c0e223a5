"""Resampling of float32 and uint8 images, channels first or last."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.values.dtype import float32, uint8
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.taps import AxisMaps, Resize, Taps, combined, for_bytes, taps_of


def _map(taps: Taps, size: int) -> tuple[Any, ...]:
    counts = np.diff(taps.starts)
    uniform = counts[0] if (counts == counts[0]).all() else 0
    extent = library.record("resample", "Extent")(size=size, length=taps.length, uniform=uniform)
    return extent, taps.starts.astype(np.int32), taps.sources.astype(np.int32), taps.weights.tobytes()


def _windows(axis: Any) -> tuple[Any, ...]:
    """The taps as equally long runs of sources, which lie inside the input. Empty if they are too many."""
    taps, places = for_bytes(axis)
    if places is None:
        return ()
    group, firsts = library.constant("RESAMPLE_BYTES_GROUP"), taps.sources[taps.starts[:-1]]
    span = min(math.ceil(((taps.sources - firsts[taps.targets]).max() + 1) / group) * group, axis.size)
    firsts, weights = np.minimum(firsts, axis.size - span), np.zeros((axis.length, span), np.int16)
    weights[taps.targets, taps.sources - firsts[taps.targets]] = taps.weights * 2**places
    record = library.record("resample_bytes", "Windows")(
        size=axis.size, length=axis.length, span=span, places=places
    )
    return record, firsts.astype(np.int32), weights


def _of_bytes(input: Spec, axes: AxisMaps, out: Spec) -> Kernel | None:
    if (
        len(axes) != 2
        or not isinstance(axes[0], Resize)
        or not all(maps := [_windows(each) for each in axes])
    ):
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
    if input.dtype is not float32 or max(math.prod(each.shape[2:]) for each in (input, out)) >= 2**25:
        return None
    *outer, last = (taps_of(axis, transposed, np.float32) for axis in axes)
    rows = Taps(1, np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1, np.float32))
    for taps, size in zip(outer, input.shape[2:]):
        rows = combined(rows, taps, size)
    maps = *_map(rows, math.prod(input.shape[2:-1])), *_map(last, input.shape[-1])
    batch, channels = input.shape[:2]
    planes, depth = (batch * channels, 1) if out.contiguous else (batch, channels)
    lines = Scratch(
        0, 4 * (input.shape[-1] * depth + library.constant("RESAMPLE_SLACK")), input.numel + out.numel
    )
    run = library.function("resample").bound(GIVEN[3], GIVEN[0], lines, *maps, planes, depth, THREADS)
    return Kernel(run, {"input": input.like() if out.contiguous else input.like().channels_last()})
