"""Max pooling of regions of a feature map to one size, as in Fast R-CNN."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.regions import region_peaks
from eagerflow.vision.ops._calls import one_call
from eagerflow.vision.ops._regions import Boxes, Pooler, binning, located, nearest_pixel

__all__ = ["RoIPool", "roi_pool"]


@one_call
def roi_pool(input: Tensor, boxes: Boxes, output_size: Any, spatial_scale: float = 1.0) -> Tensor:
    """The largest pixel of each bin, or 0 if it has none. The arguments are those of `roi_align`."""
    images, first, last = located("roi_pool", input, boxes, spatial_scale)
    how = binning("roi_pool", input, output_size, whole=True)
    first, last = nearest_pixel(first), nearest_pixel(last)
    regions = ef.cat([first, (last - first + 1).clamp(min=1)], 1)
    places = region_peaks(widened(input.detach()), images, regions, how)
    return input.take(places).masked_fill(places < 0, 0)


class RoIPool(Pooler):
    """`roi_pool` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float) -> None:
        super().__init__(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, **self._ef_given())
