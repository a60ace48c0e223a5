"""Position-sensitive pooling of regions, as in R-FCN."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.ops._calls import one_call
from eagerflow.vision.ops._regions import Boxes, Pooler, averaged, binning, located, nearest_pixel

__all__ = ["PSRoIPool", "ps_roi_pool"]


@one_call
def ps_roi_pool(input: Tensor, boxes: Boxes, output_size: Any, spatial_scale: float = 1.0) -> Tensor:
    """The mean of each bin's pixels, in channels of its own. No bin has the image's last row or column."""
    images, first, last = located("ps_roi_pool", input, boxes, spatial_scale)
    how = binning("ps_roi_pool", input, output_size, whole=True, margin=1, sensitive=True)
    first, last = nearest_pixel(first), nearest_pixel(last)
    return averaged(input, images, first, (last - first).clamp(min=1), how)


class PSRoIPool(Pooler):
    """`ps_roi_pool` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float) -> None:
        super().__init__(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_pool(input, rois, **self._ef_given())
