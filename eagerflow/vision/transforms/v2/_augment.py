"""Random transforms that only `v2` has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow.vision.ops import box_iou
from eagerflow.vision.transforms._draws import Range, as_range, one_of, uniform, up_to
from eagerflow.vision.transforms._fixed import Params
from eagerflow.vision.transforms._geometry import BILINEAR, as_list, as_mode
from eagerflow.vision.transforms._random import JITTERS, WINDOW, Sometimes
from eagerflow.vision.transforms.v2 import functional as F
from eagerflow.vision.transforms.v2._transform import Transform
from eagerflow.vision.transforms.v2._utils import get_bounding_boxes, query_chw, query_size
from eagerflow.vision.transforms.v2.functional._meta import reformatted
from eagerflow.vision.tv_tensors import BoundingBoxes

_MOST_ROUNDS = 100  # no window may suit, as when there are no boxes


class GaussianNoise(Transform):
    """Add normal noise to a float or uint8 tensor, with white as 1."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean, self.sigma, self.clip = mean, sigma, clip

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.gaussian_noise, inpt, self.mean, self.sigma, self.clip)


class JPEG(Transform):
    """Compress and decompress, at a `quality` from 1 to 100 that is given or drawn from (low, high)."""

    def __init__(self, quality: int | Sequence[int]) -> None:
        super().__init__()
        bounds = [quality] * 2 if isinstance(quality, int) else quality
        self.quality = [int(each) for each in as_range("quality", bounds, least=1, most=100)]

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"quality": one_of(range(self.quality[0], self.quality[1] + 1))}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.jpeg, inpt, **params)


class RandomChannelPermutation(Transform):
    """The channels in a random order."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"permutation": ef.randperm(query_chw(flat_inputs)[0])}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.permute_channels, inpt, **params)


class RandomPhotometricDistort(Transform):
    """Jitter brightness, contrast, saturation and hue, and permute channels, each with probability `p`."""

    def __init__(
        self,
        brightness: Range = (0.875, 1.125),
        contrast: Range = (0.5, 1.5),
        saturation: Range = (0.5, 1.5),
        hue: Range = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast, self.saturation, self.hue, self.p = (
            brightness,
            contrast,
            saturation,
            hue,
            p,
        )

    def make_params(self, flat_inputs: list[Any]) -> Params:
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        return {
            **{key: uniform(*each) if uniform() < self.p else None for key, each in zip(JITTERS, ranges)},
            "contrast_before": uniform() < 0.5,
            "channel_permutation": ef.randperm(query_chw(flat_inputs)[0]) if uniform() < self.p else None,
        }

    def transform(self, inpt: Any, params: Params) -> Any:
        changes = list(JITTERS.items())
        if not params["contrast_before"]:
            changes.append(changes.pop(1))
        for key, change in [*changes, ("channel_permutation", F.permute_channels)]:
            if params[key] is not None:
                inpt = self._call_kernel(change, inpt, params[key])
        return inpt


class RandomZoomOut(Transform, Sometimes):
    """With probability `p`, put the image somewhere on a canvas larger by a factor in `side_range`."""

    def __init__(self, fill: Any = 0, side_range: Range = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__(p)
        self.fill, self.side_range = fill, as_range("side_range", side_range, least=1)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        factor = uniform(*self.side_range)
        down, across = (int(side * factor) - side for side in query_size(flat_inputs))
        left, top = up_to(across), up_to(down)
        return {"padding": [left, top, across - left, down - top]}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.pad, inpt, **params, fill=self._ef_fill_for(inpt))


class RandomIoUCrop(Transform):
    """A window that overlaps some box by at least one of `sampler_options`, where 1 means no crop.

    Boxes whose centre lies outside it become zero, for `SanitizeBoundingBoxes` to drop.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Range | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale, self.max_scale, self.trials = min_scale, max_scale, trials
        self.min_aspect_ratio, self.max_aspect_ratio = min_aspect_ratio, max_aspect_ratio
        self.options = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0] if sampler_options is None else sampler_options

    def _ef_attempt(self, size: Sequence[int], corners: ef.Tensor, least_overlap: float) -> Params:
        h, w = (int(side * uniform(self.min_scale, self.max_scale)) for side in size)
        if not (h and w and self.min_aspect_ratio <= w / h <= self.max_aspect_ratio):
            return {}
        top, left = up_to(size[0] - h), up_to(size[1] - w)
        window, centres = (
            corners.new_tensor([[left, top, left + w, top + h]]),
            (corners[:, :2] + corners[:, 2:]) / 2,
        )
        inside = ((window[:, :2] < centres) & (centres < window[:, 2:])).all(1)
        if not (box_iou(corners[inside], window) >= least_overlap).any():
            return {}
        return dict(zip(WINDOW, (top, left, h, w)), is_within_crop_area=inside)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        size, boxes = query_size(flat_inputs), get_bounding_boxes(flat_inputs)
        corners = reformatted(boxes, boxes.format, "xyxy", ef.float64)
        for _ in range(_MOST_ROUNDS):
            if (least_overlap := one_of(self.options)) >= 1:
                break
            for _ in range(self.trials):
                if params := self._ef_attempt(size, corners, least_overlap):
                    return params
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        if not params:
            return inpt
        result = self._call_kernel(F.crop, inpt, *(params[key] for key in WINDOW))
        if isinstance(result, BoundingBoxes):
            result[~params["is_within_crop_area"]] = 0
        return result


class _Resizing(Transform):
    def __init__(self, interpolation: Any, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation, self.antialias = as_mode(interpolation), antialias

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(F.resize, inpt, params["size"], self.interpolation, antialias=self.antialias)


class ScaleJitter(_Resizing):
    """Resize to fit `target_size` (width, height), times a factor drawn from `scale_range`."""

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Range = (0.1, 2.0),
        interpolation: Any = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size, self.scale_range = target_size, scale_range

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = query_size(flat_inputs)
        factor = min(self.target_size[0] / width, self.target_size[1] / height) * uniform(*self.scale_range)
        return {"size": (int(height * factor), int(width * factor))}


class RandomShortestSize(_Resizing):
    """Resize the shorter side to one of `min_size`, or less if the longer would pass `max_size`."""

    def __init__(
        self,
        min_size: Any,
        max_size: int | None = None,
        interpolation: Any = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size, self.max_size = as_list(min_size), max_size

    def make_params(self, flat_inputs: list[Any]) -> Params:
        size = query_size(flat_inputs)
        factor = one_of(self.min_size) / min(size)
        factor = factor if self.max_size is None else min(factor, self.max_size / max(size))
        return {"size": tuple(int(side * factor) for side in size)}


class RandomResize(_Resizing):
    """Resize the shorter side to a random length, from `min_size` up to but not including `max_size`."""

    def __init__(
        self, min_size: int, max_size: int, interpolation: Any = BILINEAR, antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        if not 0 < min_size < max_size:
            raise ValueError(f"RandomResize: expected 0 < min_size < max_size, got {min_size} and {max_size}")
        self.min_size, self.max_size = min_size, max_size

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"size": [one_of(range(self.min_size, self.max_size))]}
