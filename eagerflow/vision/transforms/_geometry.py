"""Moving pixels: resizing, cropping, padding, flipping and warping."""

from __future__ import annotations

import enum
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow.nn import functional as F
from eagerflow.vision._images import Image, as_float, is_tensor, pillow, restored
from eagerflow.vision._modes import moves_pixels
from eagerflow.vision.transforms._convert import get_dimensions


class InterpolationMode(enum.Enum):
    """How to read between pixels. BOX, HAMMING and LANCZOS need a PIL image."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
_PILLOW_CODES = {
    "nearest": 0,
    "nearest-exact": 0,
    "lanczos": 1,
    "bilinear": 2,
    "bicubic": 3,
    "box": 4,
    "hamming": 5,
}


def as_mode(interpolation: Any) -> InterpolationMode:
    if isinstance(interpolation, InterpolationMode):
        return interpolation
    for name, code in _PILLOW_CODES.items():
        if code == interpolation:
            return InterpolationMode(name)
    raise TypeError(
        f"interpolation should be an InterpolationMode or a Pillow constant, got {interpolation!r}"
    )


def _pillow_code(img: Image, mode: InterpolationMode) -> int:
    """Indices into a palette cannot be blended."""
    return _PILLOW_CODES["nearest" if img.mode in ("P", "PA") else mode.value]


def as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, numbers.Number) else list(values)


def as_pair(size: Any) -> tuple[int, int]:
    sides = as_list(size)
    if len(sides) not in (1, 2):
        raise ValueError(f"size should be one number or (height, width), got {size!r}")
    return int(sides[0]), int(sides[-1])


@moves_pixels
def resize(
    img: Image,
    size: Any,
    interpolation: Any = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Image:
    """The image at (height, width), or with its shorter side at `size` and its longer at most `max_size`.

    Pillow always antialiases.
    """
    mode, (_, old_height, old_width), (height, width) = (
        as_mode(interpolation).value,
        get_dimensions(img),
        as_pair(size),
    )
    if max_size is not None and (len(as_list(size)) == 2 or max_size <= height):
        raise ValueError(f"resize: max_size needs size to be one smaller number, got {max_size} and {size}")
    if min(height, width, old_height, old_width) < 1:
        raise ValueError(f"resize: sizes must be positive, got {(old_height, old_width)} to {size}")
    if len(as_list(size)) == 1:
        short, long = height, int(height * max(old_height, old_width) / min(old_height, old_width))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        height, width = (long, short) if old_width <= old_height else (short, long)
    if (height, width) == (old_height, old_width):
        return img
    if not is_tensor("resize", img):
        return img.resize((width, height), _pillow_code(img, as_mode(interpolation)))
    planes = as_float(img).reshape(1, -1, old_height, old_width)
    resized = F.interpolate(
        planes, (height, width), mode=mode, antialias=bool(antialias) and "nearest" not in mode
    )
    return restored(resized.reshape(*img.shape[:-2], height, width), img.dtype)


def _pillow_colour(img: Image, fill: Any) -> Any:
    channels, values = len(img.getbands()), as_list(0 if fill is None else fill)
    if len(values) not in (1, channels):
        raise ValueError(f"fill should be one number, or one for each of {channels} channels, got {fill}")
    colour = tuple(map(float if img.mode == "F" else int, values)) * (channels // len(values))
    return colour if channels > 1 else colour[0]


def _tensor_colour(img: Tensor, fill: Any) -> Tensor:
    values = as_list(0 if fill is None else fill)
    return img.new_tensor(values[0]) if len(values) == 1 else img.new_tensor(values).view(-1, 1, 1)


@moves_pixels
def pad(img: Image, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Image:
    """Pad all sides, (left and right, top and bottom) or (left, top, right, bottom). Negative ones crop."""
    sides = [int(side) for side in as_list(padding)]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"pad: padding should hold 1, 2 or 4 numbers, got {padding}")
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(
            f"pad: padding_mode should be constant, edge, reflect or symmetric, got {padding_mode!r}"
        )
    sides *= 4 // len(sides)
    _, height, width = get_dimensions(img)
    if min(sides) < 0:
        left, top, right, bottom = (max(-side, 0) for side in sides)
        return pad(
            crop(img, top, left, height - top - bottom, width - left - right),
            [max(side, 0) for side in sides],
            fill,
            padding_mode,
        )
    left, top, right, bottom = sides
    size = left + width + right, top + height + bottom
    if padding_mode != "constant":
        mode: Any = padding_mode
        rows, columns = (
            np.pad(np.arange(height), (top, bottom), mode),
            np.pad(np.arange(width), (left, right), mode),
        )
        if is_tensor("pad", img):
            return img.index_select(-2, tensor(rows)).index_select(-1, tensor(columns))
        pixels = np.asarray(img)[rows][:, columns]
        padded = img.crop((0, 0, *size))  # keeps the mode and the palette
        padded.frombytes((np.packbits(pixels, 1) if img.mode == "1" else pixels).tobytes())
    elif is_tensor("pad", img):
        padded = _tensor_colour(img, fill).expand(*img.shape[:-2], *size[::-1]).clone().contiguous()
        padded[..., top : top + height, left : left + width] = img
    else:
        padded = img.crop((0, 0, *size))
        padded.paste(_pillow_colour(img, fill), (0, 0, *size))
        padded.paste(img, (left, top))
    return padded


def crop(img: Image, top: int, left: int, height: int, width: int) -> Image:
    """A window of the image, zero where it reaches outside."""
    if height < 0 or width < 0:
        raise ValueError(f"crop: the window's size cannot be negative, got {(height, width)}")
    if not is_tensor("crop", img):
        return img.crop((left, top, left + width, top + height))
    beyond = [
        max(each, 0) for each in (-left, -top, left + width - img.size(-1), top + height - img.size(-2))
    ]
    if any(beyond):
        img, left, top = pad(img, beyond), max(left, 0), max(top, 0)
    return img[..., top : top + height, left : left + width]


def center_crop(img: Image, output_size: Any) -> Image:
    """The middle of the image, padded with zeros if it is too small."""
    height, width = as_pair(output_size)
    _, old_height, old_width = get_dimensions(img)
    top, left = (
        round(spare / 2) if spare > 0 else int(spare / 2)
        for spare in (old_height - height, old_width - width)
    )
    return crop(img, top, left, height, width)


def resized_crop(
    img: Image,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = BILINEAR,
    antialias: bool | None = True,
) -> Image:
    """`crop`, then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Image) -> Image:
    """Swap left and right."""
    return img.flip(-1) if is_tensor("hflip", img) else img.transpose(pillow().Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Image) -> Image:
    """Swap top and bottom."""
    return img.flip(-2) if is_tensor("vflip", img) else img.transpose(pillow().Transpose.FLIP_TOP_BOTTOM)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Set the `h` by `w` window at row `i` and column `j` to `v`."""
    if not isinstance(img, Tensor):
        raise TypeError(f"erase: expected a tensor, got {type(img).__name__}; apply ToTensor first")
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img


def _warp(img: Tensor, source: np.ndarray, size: Sequence[int], mode: InterpolationMode, fill: Any) -> Tensor:
    """An image of `size` (height, width) whose point (x, y) shows the point `source @ (x, y, 1)` of `img`."""
    if mode not in (NEAREST, BILINEAR):
        raise ValueError(f"a tensor can be warped with NEAREST or BILINEAR interpolation, got {mode}")
    height, width = img.shape[-2:]
    down, across = np.indices(size) + 0.5
    # Rounded, so that a quarter turn's error in the last bit cannot pick the wrong pixel.
    x, y = (np.round(row[0] * across + row[1] * down + row[2] - 0.5, 9) for row in source)
    values = img if mode is NEAREST else as_float(img)
    framed = pad(values, 1, fill).flatten(-2)

    def at(rows: np.ndarray, columns: np.ndarray) -> Tensor:
        places = (rows.clip(-1, height) + 1) * (width + 2) + columns.clip(-1, width) + 1
        return framed.index_select(-1, tensor(places.astype(np.int64).ravel())).view(*img.shape[:-2], *size)

    if mode is NEAREST:
        return at(np.rint(y), np.rint(x))
    top, left = np.floor(y), np.floor(x)
    lower, right = values.new_tensor(y - top), values.new_tensor(x - left)
    above, below = (at(row, left) * (1 - right) + at(row, left + 1) * right for row in (top, top + 1))
    return restored(above * (1 - lower) + below * lower, img.dtype)


def _source_map(angle: float, scale: float, shear: Sequence[float], start: Any, end: Any) -> np.ndarray:
    """The inverse of shearing, turning clockwise and scaling about `start`, which then moves to `end`."""
    turn, (slant_x, slant_y) = math.radians(angle), np.tan(np.radians(shear))
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    inverse = np.linalg.inv(scale * rotation @ [[1, 0], [-slant_y, 1]] @ [[1, -slant_x], [0, 1]])
    return np.column_stack([inverse, start - inverse @ end])


@moves_pixels
def affine(
    img: Image,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: Any = NEAREST,
    fill: Any = None,
    center: Sequence[float] | None = None,
) -> Image:
    """Shear, turn clockwise and scale about `center` (x, y), then shift. Angles are in degrees."""
    slants, mode, (_, height, width) = as_list(shear), as_mode(interpolation), get_dimensions(img)
    if scale <= 0 or len(translate) != 2 or len(slants) not in (1, 2):
        raise ValueError(
            f"affine: expected scale > 0, 2 shifts and 1 or 2 shears, got {scale}, {translate}, {shear}"
        )
    start = np.array((width / 2, height / 2) if center is None else center, float)
    source = _source_map(angle, scale, [*slants, 0][:2], start, start + translate)
    if is_tensor("affine", img):
        return _warp(img, source, (height, width), mode, fill)
    method, code = pillow().Transform.AFFINE, _pillow_code(img, mode)
    return img.transform(img.size, method, source.ravel().tolist(), code, fillcolor=_pillow_colour(img, fill))


@moves_pixels
def rotate(
    img: Image,
    angle: float,
    interpolation: Any = NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = None,
) -> Image:
    """Turn counter-clockwise by degrees. `expand` makes room for an image turned about its middle."""
    mode = as_mode(interpolation)
    if not is_tensor("rotate", img):
        return img.rotate(angle, _pillow_code(img, mode), expand, center, fillcolor=_pillow_colour(img, fill))
    if not expand:
        return affine(img, -angle, (0, 0), 1, 0, mode, fill, center)
    middle = np.array(img.shape[:-3:-1]) / 2
    pivot = middle if center is None else np.array(center, float)
    source = _source_map(-angle, 1, (0, 0), pivot, pivot)
    reach, moved = np.abs(source[:, :2]) @ middle, source @ [*middle, 1]
    size = np.ceil(np.round(moved + reach, 4)) - np.floor(np.round(moved - reach, 4))
    if angle % 90 == 0:
        size = np.round(2 * reach)
    source[:, 2] += source[:, :2] @ (middle - size / 2)
    return _warp(img, source, [int(side) for side in size[::-1]], mode, fill)
