"""Pooling regions of images, and suppressing boxes."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.separable import is_channels_last
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.values.dtype import float32, float64
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._geometry.regions import Binning

_FEW_CHANNELS = 15
_PIXELS_A_BIN = 64  # a channels-last copy of so many costs what one bin saves


def _kernel(task: str, planes: Spec, bins: Spec, images: Spec, regions: Spec, how: Binning) -> Kernel | None:
    if planes.dtype not in (float32, float64) or math.prod(planes.shape[2:]) >= 2**31:
        return None
    repays = is_channels_last(planes) or planes.numel <= _PIXELS_A_BIN * bins.numel
    if repays and planes.shape[1] > _FEW_CHANNELS and not how.sensitive:
        planes, bins = planes.channels_last(), bins.channels_last()
    source, result = (bins, planes) if task == "spread" else (planes, bins)
    room = max(planes.shape[2:]) + 4 * max(how.rows, how.columns)
    binning = library.record("regions", "Binning")(
        **how._asdict(), task=library.members("regions", "Task")[task], room=room
    )
    taps = Scratch(0, room * library.constant("REGION_BYTES_A_TAP"), max(bins.shape[:2]))
    run = library.function("pool_regions").bound(
        binning, planes, bins, GIVEN[5 if task == "spread" else 4], *GIVEN[:3], taps, THREADS
    )
    return Kernel(run, {"input": source, **row_major(images=images, regions=regions)}, [result])


@native.planner("region_means")
def _(input: Spec, images: Spec, regions: Spec, binning: Binning, out: Spec) -> Kernel | None:
    return _kernel("means", input, out, images, regions, binning)


@native.planner("region_means_backward")
def _(input: Spec, images: Spec, regions: Spec, binning: Binning, shape: Ints, out: Spec) -> Kernel | None:
    return _kernel("spread", out, input, images, regions, binning)


@native.planner("region_peaks")
def _(input: Spec, images: Spec, regions: Spec, binning: Binning, out: Spec) -> Kernel | None:
    return _kernel("peaks", input, out, images, regions, binning)


@native.planner("surviving_boxes")
def _(input: Spec, restarts: Spec | None, threshold: float, out: Spec) -> Kernel | None:
    if input.dtype not in (float32, float64):
        return None
    if input.dtype is float32:  # the float below it divides floats as the threshold does
        near = np.float32(min(max(threshold, -3e38), 3e38))
        threshold = float(np.nextafter(near, np.float32(-np.inf)) if float(near) > threshold else near)
    kept = Scratch(5 * input.shape[0] * input.itemsize)
    run = library.function("surviving_boxes").bound(input, GIVEN[3], *GIVEN[:2], kept, threshold)
    return Kernel(run, row_major(input=input, restarts=restarts))
