"""Functionals that move pixels. Each says once where a point goes, and boxes and key points follow that."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import Image
from eagerflow.vision.transforms import _geometry, _warps
from eagerflow.vision.transforms._geometry import BILINEAR, NEAREST, InterpolationMode
from eagerflow.vision.transforms.v2.functional._dispatch import (
    KERNELS,
    Kernel,
    functional,
    keeping_kind,
    plain,
)
from eagerflow.vision.transforms.v2.functional._meta import boxes_around, corners_of, in_dtype
from eagerflow.vision.tv_tensors import BoundingBoxes, KeyPoints, Mask, is_rotated_bounding_format, wrap

Size = Sequence[int]


class _Motion(NamedTuple):
    move: Callable[[Tensor], Tensor]  # of float64 points (..., 2)
    canvas: Size
    clamps: bool = True
    shears: bool = False  # so that a rotated box may grow past the canvas
    keypoint_shift: tuple[int, int] = (0, 0)  # they count pixels, where boxes count the lines between them


def _scaled(factors: Sequence[float], shift: Sequence[float] = (0, 0)) -> Callable[[Tensor], Tensor]:
    return lambda points: points * points.new_tensor(factors) + points.new_tensor(shift)


def _undoing(source: np.ndarray) -> Callable[[Tensor], Tensor]:
    def move(points: Tensor) -> Tensor:
        matrix = points.new_tensor(np.linalg.inv(source))
        moved = points @ matrix[:, :2].T + matrix[:, 2]
        return moved[..., :2] / moved[..., 2:]

    return move


def _moved_boxes(name: str, boxes: BoundingBoxes, motion: _Motion) -> BoundingBoxes:
    corners, canvas = motion.move(corners_of(boxes, boxes.format)), _geometry.as_pair(motion.canvas)
    clamps = motion.clamps or (motion.shears and is_rotated_bounding_format(boxes.format))
    mode = boxes.clamping_mode if clamps else None
    return wrap(
        boxes_around(name, corners, boxes.format, canvas, mode, boxes.dtype), like=boxes, canvas_size=canvas
    )


def _moved_points(points: KeyPoints, motion: _Motion) -> KeyPoints:
    moved = motion.move(plain(points).double())
    moved = in_dtype(moved + moved.new_tensor(motion.keypoint_shift), points.dtype)
    return wrap(moved, like=points, canvas_size=_geometry.as_pair(motion.canvas))


def _moving(kernel: Kernel, name: str | None = None) -> Callable[[Callable[..., _Motion]], Kernel]:
    """Makes a functional of an image's `kernel` and its motion, which takes the arguments that it names."""
    result, signature = functional(kernel, name), inspect.signature(kernel)

    def settings(*args: Any, **kwargs: Any) -> dict[str, Any]:
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        return dict(list(bound.arguments.items())[1:])

    def of_mask(mask: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        given = settings(*args, **kwargs)
        if "interpolation" in given:
            exact = (
                "size" in given
                and _geometry.as_mode(given["interpolation"]) is InterpolationMode.NEAREST_EXACT
            )
            given["interpolation"] = InterpolationMode.NEAREST_EXACT if exact else NEAREST
        return kernel(mask, **given)

    def with_motion(describe: Callable[..., _Motion]) -> Kernel:
        names = list(inspect.signature(describe).parameters)[1:]

        def follow(inpt: Any, *args: Any, **kwargs: Any) -> Any:
            given = settings(*args, **kwargs)
            if given.get("padding_mode", "constant") != "constant":
                raise ValueError(
                    f"pad: padding mode {given['padding_mode']!r} would repeat boxes and key points"
                )
            motion = describe(inpt.canvas_size, *(given[each] for each in names))
            if isinstance(inpt, KeyPoints):
                return _moved_points(inpt, motion)
            return _moved_boxes(result.__name__, inpt, motion)

        KERNELS[result].update({Mask: keeping_kind(of_mask), BoundingBoxes: follow, KeyPoints: follow})
        return result

    return with_motion


def _resize(
    image: Image,
    size: Any,
    interpolation: Any = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Image:
    """The image at (height, width), or with its shorter side at `size` and its longer at most `max_size`."""
    return _geometry.resized(image, size, interpolation, max_size, antialias, in_bytes=True)


def _resized_crop(
    image: Image,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = BILINEAR,
    antialias: bool | None = True,
) -> Image:
    """`crop`, then `resize`."""
    return _geometry.resized_window(image, (top, left, height, width), size, interpolation, antialias, True)


@_moving(_geometry.hflip, "horizontal_flip")
def horizontal_flip(canvas: Size) -> _Motion:
    return _Motion(_scaled((-1, 1), (canvas[1], 0)), canvas, False, keypoint_shift=(-1, 0))


@_moving(_geometry.vflip, "vertical_flip")
def vertical_flip(canvas: Size) -> _Motion:
    return _Motion(_scaled((1, -1), (0, canvas[0])), canvas, False, keypoint_shift=(0, -1))


@_moving(_resize, "resize")
def resize(canvas: Size, size: Any, max_size: int | None) -> _Motion:
    new = _geometry.resized_size(canvas, size, max_size)
    return _Motion(_scaled((new[1] / canvas[1], new[0] / canvas[0])), new, False, shears=True)


def _cropping(top: int, left: int, height: int, width: int) -> _Motion:
    return _Motion(_scaled((1, 1), (-left, -top)), (height, width))


@_moving(_geometry.crop)
def crop(canvas: Size, top: int, left: int, height: int, width: int) -> _Motion:
    return _cropping(top, left, height, width)


@_moving(_geometry.center_crop)
def center_crop(canvas: Size, output_size: Any) -> _Motion:
    return _cropping(*_geometry.central_window(canvas, output_size))


@_moving(_geometry.pad)
def pad(canvas: Size, padding: Any) -> _Motion:
    left, top, right, bottom = _geometry.four_sides(padding)
    return _cropping(-top, -left, top + canvas[0] + bottom, left + canvas[1] + right)


@_moving(_resized_crop, "resized_crop")
def resized_crop(canvas: Size, top: int, left: int, height: int, width: int, size: Any) -> _Motion:
    new = _geometry.resized_size((height, width), size)
    across, down = new[1] / width, new[0] / height
    return _Motion(_scaled((across, down), (-left * across, -top * down)), new)


@_moving(_warps.affine)
def affine(canvas: Size, angle: float, translate: Any, scale: float, shear: Any, center: Any) -> _Motion:
    return _Motion(_undoing(_warps.affine_source(canvas, angle, translate, scale, shear, center)), canvas)


@_moving(_warps.rotate)
def rotate(canvas: Size, angle: float, expand: bool, center: Any) -> _Motion:
    source, new = _warps.rotation_source(canvas, angle, expand, center)
    return _Motion(_undoing(source), new)


@_moving(_warps.perspective)
def perspective(canvas: Size, startpoints: Any, endpoints: Any, coefficients: Any) -> _Motion:
    return _Motion(_undoing(_warps.perspective_source(startpoints, endpoints, coefficients)), canvas)


@_moving(_warps.elastic_transform, "elastic")
def elastic(canvas: Size, displacement: Tensor) -> _Motion:
    shifts = _warps.elastic_shifts(canvas, displacement)

    def move(points: Tensor) -> Tensor:  # right where the displacement changes slowly
        x, y = points.long().unbind(-1)
        return points - shifts.to(points.device)[y.clamp(0, canvas[0] - 1), x.clamp(0, canvas[1] - 1)]

    return _Motion(move, canvas)
