"""Resampling each region from the level of a feature pyramid that suits its size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.utils import _pair
from eagerflow.vision.ops._regions import numbered
from eagerflow.vision.ops.boxes import box_area
from eagerflow.vision.ops.roi_align import roi_align

__all__ = ["MultiScaleRoIAlign"]


class MultiScaleRoIAlign(nn.Module):
    """`roi_align` over the maps in `featmap_names`, finest first. Level k halves the image k times.

    A square box of side `canonical_scale` reads `canonical_level`, and one of twice that side the next.
    """

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: Any,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names, self.output_size = featmap_names, tuple(_pair(output_size))
        self.sampling_ratio = sampling_ratio
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None  # of the maps; the first call settles them

    def forward(
        self, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[tuple[int, int]]
    ) -> Tensor:
        maps = [each for name, each in x.items() if name in self.featmap_names]
        if not maps or not image_shapes:
            raise ValueError(
                f"MultiScaleRoIAlign: expected image shapes and some of the maps {self.featmap_names}, got "
                f"{image_shapes} and {list(x)}"
            )
        if self.scales is None:
            tallest = max(shape[0] for shape in image_shapes)
            self.scales = [2.0 ** round(math.log2(each.size(-2) / tallest)) for each in maps]
        rows, (finest, coarsest) = numbered(boxes), (-math.log2(self.scales[at]) for at in (0, -1))
        doublings = (box_area(rows[:, 1:].detach()).sqrt() / self.canonical_scale).log2()
        levels = (self.canonical_level + doublings + 1e-6).floor().nan_to_num(finest).clamp(finest, coarsest)
        chosen = [ef.where(levels == finest + at)[0] for at in range(len(maps))]
        pooled = [
            roi_align(each, rows[which], self.output_size, scale, self.sampling_ratio)
            for each, which, scale in zip(maps, chosen, self.scales)
        ]
        if len(places := ef.cat(chosen)) < len(rows):
            raise ValueError(
                f"MultiScaleRoIAlign: expected each map to halve the last, got scales {self.scales}"
            )
        return ef.cat(pooled).index_select(0, places.argsort())

    def extra_repr(self) -> str:
        return self._ef_settings("featmap_names", "output_size", "sampling_ratio")
