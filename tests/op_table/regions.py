"""Pooling regions and suppressing boxes. PyTorch lacks these ops, so it computes them sample by sample."""

import itertools
import math

import numpy as np

import eagerflow as ef
from eagerflow._ops.nn.regions import surviving_boxes
from eagerflow.vision import ops
from tests.op_table import Row, Uniform

# Inside, across the edges, outside, smaller than a pixel, and upside down.
BOXES = [[0, 1, 2.5, 13, 9], [1, -5, -3.25, 21, 17], [1, 40, 2, 50, 6], [0, 3, 3, 3.5, 3.25], [1, 9, 7, 2, 1]]


def bilinear(plane, y, x):
    height, width = plane.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return plane[:, 0, 0] * 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    rows, columns = ([(math.floor(at), 1 - at % 1), (math.ceil(at), at % 1)] for at in (y, x))
    return sum(plane[:, row, column] * (u * v) for row, u in rows for column, v in columns)


def sampled(ratio, aligned):
    def places(first, last, at, bins):
        side = (last - first if aligned else max(last - first, 1)) / bins
        count = ratio if ratio > 0 else math.ceil(side)
        return [first - aligned / 2 + side * (at + (n + 0.5) / count) for n in range(count)]

    def of_bin(plane, down, across):
        values = [bilinear(plane, y, x) for y in places(*down) for x in places(*across)]
        return sum(values) / len(values) if values else plane[:, 0, 0] * 0

    return of_bin


def touched(fold, inclusive):
    def pixels(first, last, at, bins, size):
        first, last = (int(each + math.copysign(0.5, each)) for each in (first, last))
        length = max(last - first + inclusive, 1)
        edges = first + at * length // bins, first - (-(at + 1) * length // bins)
        return slice(*(min(max(edge, 0), size - (not inclusive)) for edge in edges))

    def of_bin(plane, down, across):
        values = plane[:, pixels(*down, plane.shape[1]), pixels(*across, plane.shape[2])].flatten(1)
        return getattr(values, fold)(1) if values.numel() else plane[:, 0, 0] * 0

    return of_bin


def pooled(name, of_bin, *settings):
    def function(T, x):
        if T is ef:
            return getattr(ops, name)(x, T.tensor(BOXES), (2, 3), 0.5, *settings)
        bins = []
        for (image, *box), row, column in itertools.product(BOXES, range(2), range(3)):
            left, top, right, bottom = (each / 2 for each in box)
            plane = x[image, 3 * row + column :: 6] if name.startswith("ps") else x[image]
            bins.append(of_bin(plane, (top, bottom, row, 2), (left, right, column, 3)))
        return T.stack(bins).unflatten(0, (-1, 2, 3)).movedim(3, 1)

    return function


def surviving(T, corners, restarts=None):
    """Of squares of side 3."""
    if T is ef:
        return surviving_boxes(T.cat([corners, corners + 3], 1), restarts, 0.3)
    shared = (3 - (corners[:, None] - corners).abs()).clamp(min=0).prod(2)
    groups = T.zeros(len(corners)) if restarts is None else restarts.cumsum(0)
    rivals, kept = (shared / (18 - shared) > 0.3) & (groups[:, None] == groups), T.zeros(len(corners)).bool()
    for at, row in enumerate(rivals):
        kept[at] = not (row & kept).any()
    return kept


MEANS = {"region_means": "native", "region_means_backward": "native"}
FEW, MANY = [((2, 6, 7, 8),)], [((2, 85, 5, 6),)]
CORNERS = Uniform((150, 2), 0, 15)
ROWS = [
    Row("roi_align", pooled("roi_align", sampled(-1, False)), MANY, special=False, backends=MEANS),
    Row("roi_align_by_two", pooled("roi_align", sampled(2, True), 2, True), FEW, order=1, special=False),
    Row("ps_roi_align", pooled("ps_roi_align", sampled(-1, True)), FEW, order=1, special=False),
    Row("ps_roi_pool", pooled("ps_roi_pool", touched("mean", False)), FEW, order=1, special=False),
    Row(
        "roi_pool",
        pooled("roi_pool", touched("amax", True)),
        MANY,
        order=1,
        special=False,
        backends={"region_peaks": "native"},
    ),
    Row(
        "suppression",
        surviving,
        [(CORNERS,), (CORNERS, np.arange(150) % 60 == 7)],
        order=0,
        special=False,
        backends={"surviving_boxes": "native"},
    ),
]
