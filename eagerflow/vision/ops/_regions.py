"""What the poolers of regions of interest share: their arguments, and the frames that those describe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.regions import Binning
from eagerflow._ops.arguments import per_dimension
from eagerflow._ops.nn.regions import region_means
from eagerflow._ops.shape.take import check_bounds

Boxes: TypeAlias = Tensor | Sequence[Tensor]
_MOST_SAMPLES = 4096


def numbered(boxes: Sequence[Tensor]) -> Tensor:
    """Each image's boxes as rows (image, x1, y1, x2, y2)."""
    wide = (widened(each) for each in boxes)  # half precision counts few images
    return ef.cat([ef.cat([ef.full_like(each[:, :1], at), each], 1) for at, each in enumerate(wide)])


def located(name: str, input: Tensor, boxes: Boxes, scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each region's image, and its first and last corner as (y, x) on the feature map."""
    given, width = ([boxes], 5) if isinstance(boxes, Tensor) else (list(boxes), 4)
    if input.ndim != 4 or 0 in input.shape[2:] or {each.shape[1:] for each in given} != {(width,)}:
        raise ValueError(
            f"{name}: expected an input (N, C, H, W), and boxes (K, 5) or a list of (L, 4) for each image; "
            f"got {tuple(input.shape)} and {[tuple(each.shape) for each in given]}"
        )
    if not input.is_floating_point():
        raise TypeError(f"{name}: expected an input of floats, got {input.dtype}; use .float()")
    rows = (boxes if isinstance(boxes, Tensor) else numbered(given)).detach()
    rows = rows.to(input.device, ef.promote_types(input.dtype, ef.float32))
    images, corners = rows[:, 0].long(), rows[:, 1:] * scale
    check_bounds(name, images, 0, len(input), 0, ValueError)
    return images, corners[:, :2].flip(1), corners[:, 2:].flip(1)


def nearest_pixel(places: Tensor) -> Tensor:
    """Halves go away from zero."""
    return places.trunc() + (2 * places.frac()).trunc()


def binning(name: str, input: Tensor, output_size: Any, sampling_ratio: int = 0, **how: Any) -> Binning:
    rows, columns = per_dimension(name, "output_size", output_size, 2)
    if min(rows, columns) < 1 or sampling_ratio > _MOST_SAMPLES:
        raise ValueError(
            f"{name}: expected a positive output_size and a sampling_ratio up to {_MOST_SAMPLES}, got "
            f"{output_size} and {sampling_ratio}"
        )
    result = Binning(rows, columns, samples=max(int(sampling_ratio), 0), **how)
    if result.sensitive and input.size(1) % (rows * columns):
        raise RuntimeError(f"{name}: {input.size(1)} channels are no multiple of {rows} * {columns} bins")
    return result


def averaged(input: Tensor, images: Tensor, first: Tensor, extent: Tensor, how: Binning) -> Tensor:
    means: Tensor = region_means(widened(input), images, ef.cat([first, extent], 1), how)
    return means.to(input.dtype)


class Pooler(nn.Module):
    """A layer that keeps the settings of its function."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._ef_names = tuple(settings)
        vars(self).update(settings)

    def _ef_given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._ef_names}

    def extra_repr(self) -> str:
        return self._ef_settings(*self._ef_names)
