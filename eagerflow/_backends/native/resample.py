"""Resampling of float32 images, channels first or last."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.taps import AxisMaps, Taps, combined, taps_of


def _map(taps: Taps, size: int) -> tuple[Any, ...]:
    counts = np.diff(taps.starts)
    uniform = counts[0] if (counts == counts[0]).all() else 0
    extent = library.record("resample", "Extent")(size=size, length=taps.length, uniform=uniform)
    return extent, taps.starts.astype(np.int32), taps.sources.astype(np.int32), taps.weights.tobytes()


@native.planner("resample")
def _(input: Spec, axes: AxisMaps, transposed: bool, out: Spec) -> Kernel | None:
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
