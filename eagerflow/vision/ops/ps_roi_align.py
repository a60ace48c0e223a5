"""Position-sensitive resampling of regions, as in Light-Head R-CNN."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.ops._calls import one_call
from eagerflow.vision.ops._regions import Boxes, Pooler, averaged, binning, located

__all__ = ["PSRoIAlign", "ps_roi_align"]


@one_call
def ps_roi_align(
    input: Tensor, boxes: Boxes, output_size: Any, spatial_scale: float = 1.0, sampling_ratio: int = -1
) -> Tensor:
    """An aligned `roi_align` in which each bin reads channels of its own, so that C / bins remain."""
    images, first, last = located("ps_roi_align", input, boxes, spatial_scale)
    how = binning("ps_roi_align", input, output_size, sampling_ratio, sensitive=True)
    return averaged(input, images, first - 0.5, (last - 0.5) - (first - 0.5), how)


class PSRoIAlign(Pooler):
    """`ps_roi_align` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio)

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_align(input, rois, **self._ef_given())
