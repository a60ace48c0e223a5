"""How a region of an image is cut into bins, and which pixels each bin reads."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from eagerflow._core.memory.pool import Array


class Binning(NamedTuple):
    """A region is (top, left, height, width) in pixels, whose centres lie at whole numbers."""

    rows: int
    columns: int
    whole: bool = False  # a bin has the pixels that it touches, and no bilinear samples
    samples: int = 0  # along a bin's side; 0 for one a pixel
    margin: int = 0  # how many of the last rows and columns whole bins leave out
    sensitive: bool = False  # each bin has channels of its own

    def taps(self, start: Any, extent: Any, bins: int, size: int) -> list[tuple[Array, Array]]:
        """For each bin along an axis, pixels and their weights. `extent` has the dtype of the regions."""
        side = extent / type(extent)(bins)
        if not math.isfinite(start) or not math.isfinite(side):
            return [(np.zeros(0, np.int64), np.zeros(0))] * bins
        if self.whole:
            return [_touched(float(start), side, each, size - self.margin) for each in range(bins)]
        return [self._sampled(float(start) + each * float(side), float(side), size) for each in range(bins)]

    def _sampled(self, start: float, side: float, size: int) -> tuple[Array, Array]:
        count = float(self.samples or max(math.ceil(side), 0))
        turns = np.arange(self.samples or min(count, 2 * size + 8), dtype=float)
        if not self.samples and count:  # a region may be vast, but few of its samples lie on the image
            turns += max(np.floor((-1 - start) * count / side) - 1, 0)
        places = start + (turns + 0.5) * side / max(count, 1)
        places = places[(turns < count) & (places >= -1) & (places <= size)].clip(0, size - 1)
        before = places.astype(np.int64)
        pixels = np.concatenate([before, np.minimum(before + 1, size - 1)])
        distinct, which = np.unique(pixels, return_inverse=True)
        return distinct, np.bincount(which, np.concatenate([1 - (places - before), places - before])) / count


def _touched(start: float, side: Any, bin: int, size: int) -> tuple[Array, Array]:
    edges = float(np.floor(type(side)(bin) * side)), float(np.ceil(type(side)(bin + 1) * side))
    pixels = np.arange(*(int(min(max(start + edge, 0), size)) for edge in edges))
    return pixels, np.ones(len(pixels)) / len(pixels)
