"""Pooling regions of images bin by bin, and suppressing boxes one survivor at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Ints
from eagerflow._geometry.regions import Binning


def _bins(planes: Array, images: Array, regions: Array, binning: Binning) -> Iterator[tuple[Any, Any, Any]]:
    """For each bin with pixels: its key in the result, their key in the planes, and their weights."""
    count = binning.rows * binning.columns
    for at, (image, region) in enumerate(zip(images.tolist(), np.array(regions.tolist(), regions.dtype))):
        down, across = map(binning.taps, region[:2], region[2:], binning[:2], planes.shape[2:])
        for bin, ((ys, high), (xs, wide)) in enumerate(itertools.product(down, across)):
            if len(ys) and len(xs):
                channels = slice(bin, None, count) if binning.sensitive else slice(None)
                rows, columns, weights = (
                    np.asarray(each, like=planes) for each in (ys[:, None], xs, np.outer(high, wide))
                )
                target = at, slice(None), *divmod(bin, binning.columns)
                yield target, (slice(image, image + 1), channels, rows, columns), weights


@kernel
def region_means(input: Array, images: Array, regions: Array, binning: Binning, out: Array) -> None:
    out[...] = 0
    for target, pixels, weights in _bins(input, images, regions, binning):
        out[target] = (input[pixels] * weights).sum((0, 2, 3))


@kernel
def region_means_backward(
    input: Array, images: Array, regions: Array, binning: Binning, shape: Ints, out: Array
) -> None:
    out[...] = 0
    for target, pixels, weights in _bins(out, images, regions, binning):
        out[pixels] += input[target][:, None, None] * weights


@kernel
def region_peaks(input: Array, images: Array, regions: Array, binning: Binning, out: Array) -> None:
    out[...] = -1
    _, depth, height, width = input.shape
    for target, pixels, weights in _bins(input, images, regions, binning):
        image, _, rows, columns = pixels
        best = input[pixels].reshape(depth, weights.size).argmax(1)
        planes = image.start * depth + np.arange(depth, like=input)
        out[target] = planes * (height * width) + (rows * width + columns).ravel()[best]


@kernel
def surviving_boxes(input: Array, restarts: Array | None, threshold: float, out: Array) -> None:
    out[...] = False
    edges = [0, *([] if restarts is None else np.flatnonzero(restarts).tolist()), len(input)]
    for first, stop in itertools.pairwise(edges):
        ranks, (left, top, right, bottom) = np.arange(first, stop, like=input), input[first:stop].T
        rest = np.stack([left, top, right, bottom, (right - left) * (bottom - top)])
        while len(ranks):
            out[ranks[0]] = True
            best, rest = rest[:, :1], rest[:, 1:]
            width, height = (np.minimum(best[2:4], rest[2:4]) - np.maximum(best[:2], rest[:2])).clip(0)
            shared = width * height
            apart = ~((shared / (best[4] + rest[4] - shared)).astype(np.float64) > threshold)
            ranks, rest = ranks[1:][apart], rest[:, apart]
