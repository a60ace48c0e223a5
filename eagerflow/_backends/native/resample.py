"""Resampling of float32 images, channels first or last."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.taps import AxisMaps, Taps, combined, taps_of


def _packed(taps: Taps, size: int) -> bytes:
    """As `Map` in kernels/cpu/nn/resample.cpp reads it."""
    counts = np.diff(taps.starts)
    uniform = counts[0] if (counts == counts[0]).all() else 0
    integers = np.concatenate([[size, taps.length, uniform], taps.starts, taps.sources])
    return integers.astype(np.int32).tobytes() + taps.weights.tobytes()


@native.planner("resample")
def _(input: Spec, axes: AxisMaps, transposed: bool, out: Spec) -> Kernel | None:
    if input.dtype is not float32 or max(math.prod(each.shape[2:]) for each in (input, out)) >= 2**25:
        return None
    *outer, last = (taps_of(axis, transposed, np.float32) for axis in axes)
    rows = Taps(1, np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1, np.float32))
    for taps, size in zip(outer, input.shape[2:]):
        rows = combined(rows, taps, size)
    maps = _packed(rows, math.prod(input.shape[2:-1])), _packed(last, input.shape[-1])
    batch, channels = input.shape[:2]
    planes, depth = (batch * channels, 1) if out.contiguous else (batch, channels)
    loop, line = library.function("resample"), input.shape[-1] * depth

    def run(input: Array, axes: AxisMaps, transposed: bool, out: Array) -> None:
        threads = team_size()
        lines = np.empty((threads, line + 32), np.float32)
        loop(address(out), address(input), address(lines), *maps, planes, depth, threads)

    return Kernel(run, {"input": input.like() if out.contiguous else input.like().channels_last()})
