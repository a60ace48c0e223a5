"""Resampling regions of a feature map to one size, as in Mask R-CNN."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.ops._calls import one_call
from eagerflow.vision.ops._regions import Boxes, Pooler, averaged, binning, located

__all__ = ["RoIAlign", "roi_align"]


@one_call
def roi_align(
    input: Tensor,
    boxes: Boxes,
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
    images, first, last = located("roi_align", input, boxes, spatial_scale)
    how = binning("roi_align", input, output_size, sampling_ratio)
    if aligned:
        return averaged(input, images, first - 0.5, (last - 0.5) - (first - 0.5), how)
    return averaged(input, images, first, (last - first).clamp(min=1), how)


class RoIAlign(Pooler):
    """`roi_align` with these settings."""

    def __init__(
        self, output_size: Any, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(
            output_size=output_size,
            spatial_scale=spatial_scale,
            sampling_ratio=sampling_ratio,
            aligned=aligned,
        )

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(input, rois, **self._ef_given())
