"""Sizes, and boxes and key points on their canvas."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision import tv_tensors
from eagerflow.vision.ops import _formats, clip_boxes_to_image
from eagerflow.vision.transforms import functional as v1
from eagerflow.vision.transforms.v2.functional import _rotated
from eagerflow.vision.transforms.v2.functional._dispatch import KERNELS, functional, plain
from eagerflow.vision.tv_tensors import BoundingBoxes, KeyPoints, wrap
from eagerflow.vision.tv_tensors._kinds import as_clamping_mode, as_format

get_dimensions = functional(v1.get_dimensions)
get_num_channels = functional(v1.get_image_num_channels, "get_num_channels")


@functional
def get_size(image: Any) -> list[int]:
    """[height, width], of the canvas for boxes and key points."""
    return v1.get_dimensions(image)[1:]


KERNELS[get_size][tv_tensors.Mask] = KERNELS[get_size][Tensor]
KERNELS[get_size][BoundingBoxes] = KERNELS[get_size][KeyPoints] = lambda inpt: list(inpt.canvas_size)


@functional
def get_num_frames(video: Tensor) -> int:
    """The T of a video (..., T, C, H, W)."""
    return video.size(-4)


del KERNELS[get_num_frames][tv_tensors.Image]


def _described(name: str, inpt: Tensor, kind: type, **given: Any) -> list[Any]:
    """The metadata that a tensor of this `kind` carries, and that a plain one needs beside it."""
    if not isinstance(inpt, Tensor):
        raise TypeError(f"{name}: expected a tensor or {kind.__name__}, got {type(inpt).__name__}")
    if any((value is None) != isinstance(inpt, kind) for value in given.values()):
        raise ValueError(
            f"{name}: pass {' and '.join(given)} with a plain tensor, and not with {kind.__name__}"
        )
    return [getattr(inpt, key) if value is None else value for key, value in given.items()]


def _like(values: Tensor, inpt: Tensor, **changes: Any) -> Any:
    return wrap(values, like=inpt, **changes) if isinstance(inpt, tv_tensors.TVTensor) else values


def in_dtype(coordinates: Tensor, dtype: ef.dtype) -> Tensor:
    """For integers, float64 coordinates lose their fractions, but not to an error in the last bits."""
    return (coordinates if dtype.is_floating_point else coordinates.round(decimals=6)).to(dtype)


def reformatted(boxes: Tensor, old: Any, new: Any, dtype: ef.dtype) -> Tensor:
    old, new = as_format(old).value.lower(), as_format(new).value.lower()
    return in_dtype(_formats.converted("convert_bounding_box_format", plain(boxes).double(), old, new), dtype)


def corners_of(boxes: Tensor, format: Any) -> Tensor:
    """As float64 points (..., 4, 2)."""
    if tv_tensors.is_rotated_bounding_format(format):
        return reformatted(boxes, format, "xyxyxyxy", ef.float64).unflatten(-1, (4, 2))
    low, high = reformatted(boxes, format, "xyxy", ef.float64).split(2, -1)
    return _rotated.rectangle(low, high)


def boxes_around(
    name: str, corners: Tensor, format: Any, canvas: Any, mode: str | None, dtype: ef.dtype
) -> Tensor:
    """Boxes of this format around four corners each, cut to the canvas as the clamping mode says."""
    if tv_tensors.is_rotated_bounding_format(format):
        corners = _rotated.squared(corners)
        corners = corners if mode is None else _rotated.clamped(name, corners, canvas, mode)
        return reformatted(corners.flatten(-2), "xyxyxyxy", format, dtype)
    hull = ef.cat([corners.amin(-2), corners.amax(-2)], -1)
    return reformatted(hull if mode is None else clip_boxes_to_image(hull, canvas), "xyxy", format, dtype)


def convert_bounding_box_format(
    inpt: Tensor, old_format: Any = None, new_format: Any = None, inplace: bool = False
) -> Tensor:
    """The boxes in `new_format`. Only a plain tensor takes `old_format`."""
    if new_format is None:
        raise TypeError("convert_bounding_box_format: missing 1 required argument: 'new_format'")
    (old,) = _described("convert_bounding_box_format", inpt, BoundingBoxes, format=old_format)
    result = reformatted(inpt, old, new_format, inpt.dtype)
    return _like(plain(inpt).copy_(result) if inplace else result, inpt, format=as_format(new_format))


def clamp_bounding_boxes(
    inpt: Tensor, format: Any = None, canvas_size: Any = None, clamping_mode: str | None = "auto"
) -> Tensor:
    """The boxes cut to their canvas, unless the `clamping_mode`, by default their own, is None."""
    name = "clamp_bounding_boxes"
    format, canvas_size = _described(name, inpt, BoundingBoxes, format=format, canvas_size=canvas_size)
    if clamping_mode == "auto":
        clamping_mode = getattr(inpt, "clamping_mode", clamping_mode)
    if as_clamping_mode(clamping_mode) is None:
        return inpt.clone()
    if tv_tensors.is_rotated_bounding_format(format):
        return _like(
            boxes_around(name, corners_of(inpt, format), format, canvas_size, clamping_mode, inpt.dtype), inpt
        )
    inside = clip_boxes_to_image(reformatted(inpt, format, "xyxy", ef.float64), canvas_size)
    return _like(reformatted(inside, "xyxy", format, inpt.dtype), inpt)


def clamp_keypoints(inpt: Tensor, canvas_size: Any = None) -> Tensor:
    """The points, moved to the nearest pixel of their canvas."""
    ((height, width),) = _described("clamp_keypoints", inpt, KeyPoints, canvas_size=canvas_size)
    x, y = plain(inpt).unbind(-1)
    return _like(ef.stack([x.clamp(0, width - 1), y.clamp(0, height - 1)], -1), inpt)


def sanitize_bounding_boxes(
    bounding_boxes: Tensor,
    format: Any = None,
    canvas_size: Any = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The boxes that lie on the canvas and are large enough, and a mask that tells which those are."""
    name = "sanitize_bounding_boxes"
    format, (height, width) = _described(
        name, bounding_boxes, BoundingBoxes, format=format, canvas_size=canvas_size
    )
    corners = corners_of(bounding_boxes, format)
    inside = ((corners >= 0) & (corners <= corners.new_tensor([width, height]))).flatten(1).all(1)
    sized = "xywhr" if tv_tensors.is_rotated_bounding_format(format) else "xywh"
    sides = reformatted(bounding_boxes, format, sized, ef.float64)[:, 2:4]
    valid = inside & (sides >= min_size).all(-1) & (sides.prod(-1) >= min_area)
    return _like(plain(bounding_boxes)[valid], bounding_boxes), valid


def sanitize_keypoints(key_points: Tensor, canvas_size: Any = None) -> tuple[Tensor, Tensor]:
    """The groups of points, along the first dimension, that lie wholly on the canvas, and their mask."""
    ((height, width),) = _described("sanitize_keypoints", key_points, KeyPoints, canvas_size=canvas_size)
    points = plain(key_points)
    valid = ((points >= 0) & (points < ef.tensor([width, height], device=points.device))).flatten(1).all(1)
    return _like(points[valid], key_points), valid
