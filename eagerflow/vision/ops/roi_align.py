"""Resampling regions of a feature map to one size, as in Mask R-CNN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.utils import _pair

__all__ = ["RoIAlign", "roi_align"]

_MOST_SAMPLES = 2**24  # along one side of a region


def _averaging(start: float, extent: float, bins: int, samples: int, size: int) -> tuple[slice, np.ndarray]:
    """The pixels along one axis that a region reads, and each bin's weights for them."""
    samples = samples if samples > 0 else math.ceil(np.nan_to_num(extent / bins))
    if bins * samples > _MOST_SAMPLES:
        raise ValueError(
            f"roi_align: a region is {extent:.3g} pixels long; check the boxes and spatial_scale"
        )
    places = start + (np.arange(bins * samples) + 0.5) * extent / (bins * max(samples, 1))
    (read,) = np.nonzero((places >= -1) & (places <= size))
    if not len(read):
        return slice(0, 1), np.zeros((bins, 1))
    inside = places[read].clip(0, size - 1)
    before, after = np.floor(inside).astype(int), np.ceil(inside).astype(int)
    first, weights = before.min(), np.zeros((bins, after.max() - before.min() + 1))
    np.add.at(weights, (read // samples, before - first), 1 - (inside - before))
    np.add.at(weights, (read // samples, after - first), inside - before)
    return slice(first, after.max() + 1), weights / samples


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Each region of (N, C, H, W) as (C, *output_size). A bin is the mean of bilinear samples.

    `boxes` has rows (image, x1, y1, x2, y2), or is a list with (x1, y1, x2, y2) rows for each image.
    `sampling_ratio` is the samples along a bin's side, by default one a pixel. With `aligned`, a pixel's
    centre lies at one half.
    """
    if isinstance(boxes, Tensor):
        rows = boxes.tolist() if boxes.ndim == 2 else [[]]
    else:
        rows = [[image, *box] for image, each in enumerate(boxes) for box in each.tolist()]
    if input.ndim != 4 or any(len(row) != 5 or not 0 <= row[0] < len(input) for row in rows):
        raise ValueError(
            "roi_align: expected an input (N, C, H, W) and boxes (K, 5) that start with an index below N, or "
            f"a list of (L, 4) for each image; the input has shape {tuple(input.shape)}"
        )
    values, bins, regions = widened(input), _pair(output_size), []
    for image, *box in rows:
        corners = np.reshape(box, (2, 2))[:, ::-1] * spatial_scale - aligned / 2
        extents = np.maximum(corners[1] - corners[0], -np.inf if aligned else 1)
        (ys, down), (xs, across) = map(
            _averaging, corners[0], extents, bins, [sampling_ratio] * 2, input.shape[2:]
        )
        regions.append(values.new_tensor(down) @ values[int(image), :, ys, xs] @ values.new_tensor(across.T))
    if not regions:
        return input[:0, :, :1, :1].repeat(1, 1, *bins)
    return ef.stack(regions).to(input.dtype)


class RoIAlign(nn.Module):
    """`roi_align` with these settings."""

    def __init__(
        self, output_size: Any, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)
