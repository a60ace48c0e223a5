"""Moving pixels: resizing, cropping, padding and flipping."""

from __future__ import annotations

import enum
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow.nn import functional as F
from eagerflow.vision._images import Image, as_float, is_tensor, pillow, restored
from eagerflow.vision._modes import moves_pixels
from eagerflow.vision.transforms._convert import get_dimensions


class InterpolationMode(enum.Enum):
    """How to read between pixels. BOX and HAMMING need a PIL image."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
_SMALL = 3 * 192 * 192  # elements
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
        if interpolation in (name, code):
            return InterpolationMode(name)
    raise (ValueError if isinstance(interpolation, str) else TypeError)(
        f"interpolation should be an InterpolationMode, its value or a Pillow constant, got {interpolation!r}"
    )


def pillow_code(img: Image, mode: InterpolationMode) -> int:
    """Indices into a palette cannot be blended."""
    return _PILLOW_CODES["nearest" if img.mode in ("P", "PA") else mode.value]


def as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, numbers.Number) else list(values)


def as_pair(size: Any) -> tuple[int, int]:
    sides = as_list(size)
    if len(sides) not in (1, 2):
        raise ValueError(f"size should be one number or (height, width), got {size!r}")
    return int(sides[0]), int(sides[-1])


def resized_size(old: Sequence[int], size: Any, max_size: int | None = None) -> tuple[int, int]:
    """The (height, width) that `resize` gives an image of the `old` one."""
    wanted = None if size is None else as_pair(size)
    if wanted is None and max_size is None:
        raise ValueError("resize: expected a size, or a max_size for the longer side, got neither")
    if wanted is not None and max_size is not None and (len(as_list(size)) == 2 or max_size <= wanted[0]):
        raise ValueError(f"resize: max_size needs size to be one smaller number, got {max_size} and {size}")
    if min(*old, *(wanted or [max_size])) < 1:
        raise ValueError(f"resize: sizes must be positive, got {tuple(old)} to {size or max_size}")
    if wanted is not None and len(as_list(size)) == 2:
        return wanted
    short, long = (wanted[0], int(wanted[0] * max(old) / min(old))) if wanted else sorted(old)
    if max_size is not None and (long > max_size or wanted is None):
        short, long = int(max_size * short / long), max_size
    return (long, short) if old[1] <= old[0] else (short, long)


@moves_pixels
def resized(
    img: Image, size: Any, interpolation: Any, max_size: int | None, antialias: bool | None, in_bytes: bool
) -> Image:
    """If `in_bytes`, uint8 is rounded after each axis, as Pillow does it, and not only at the end."""
    mode, old = as_mode(interpolation), tuple(get_dimensions(img)[1:])
    if (new := resized_size(old, size, max_size)) == old:
        return img
    if not is_tensor("resize", img):
        return img.resize(new[::-1], pillow_code(img, mode))
    return _interpolated(img, new, mode, antialias, in_bytes)


def _interpolated(
    img: Tensor,
    new: tuple[int, int],
    mode: InterpolationMode,
    antialias: bool | None,
    in_bytes: bool,
    window: tuple[slice, slice] | None = None,
) -> Tensor:
    blends = "nearest" not in mode.value
    direct = img.dtype is uint8 and (in_bytes or not blends)
    planes = (img if direct else as_float(img)).reshape(math.prod(img.shape[:-2]), 1, *img.shape[-2:])
    if window is not None:
        planes = F.interpolate(
            planes[..., window[1]], (img.size(-2), new[1]), None, mode.value, antialias=True
        )
        planes = planes[:, :, window[0]]
    result = F.interpolate(planes, new, mode=mode.value, antialias=bool(antialias) and blends)
    result = result.reshape(*img.shape[:-2], *new)
    return result if direct else restored(result, img.dtype)


def resized_window(
    img: Image, window: Sequence[int], size: Any, interpolation: Any, antialias: bool | None, in_bytes: bool
) -> Image:
    """Planning a new window costs more than resizing a small one, so a small image goes an axis at a time.

    It then needs a plan for each height and each width, and not for each pair of them.
    """
    (top, left, height, width), mode = window, as_mode(interpolation)
    if (
        isinstance(img, Tensor)
        and img.ndim >= 2
        and img.numel() <= _SMALL
        and antialias
        and "nearest" not in mode.value
        and 0 <= top < top + height <= img.size(-2)
        and 0 <= left < left + width <= img.size(-1)
        and (new := resized_size((height, width), size)) != (height, width)
    ):
        return _interpolated(
            img, new, mode, True, in_bytes, (slice(top, top + height), slice(left, left + width))
        )
    return resized(crop(img, *window), size, mode, None, antialias, in_bytes)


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
    return resized(img, size, interpolation, max_size, antialias, in_bytes=False)


def pillow_colour(img: Image, fill: Any) -> Any:
    channels, values = len(img.getbands()), as_list(0 if fill is None else fill)
    if len(values) not in (1, channels):
        raise ValueError(f"fill should be one number, or one for each of {channels} channels, got {fill}")
    colour = tuple(map(float if img.mode == "F" else int, values)) * (channels // len(values))
    return colour if channels > 1 else colour[0]


def _tensor_colour(img: Tensor, fill: Any) -> Tensor:
    values = as_list(0 if fill is None else fill)
    return img.new_tensor(values[0]) if len(values) == 1 else img.new_tensor(values).view(-1, 1, 1)


def four_sides(padding: Any) -> list[int]:
    """(left, top, right, bottom)."""
    sides = [int(side) for side in as_list(padding)]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"pad: padding should hold 1, 2 or 4 numbers, got {padding}")
    return sides * (4 // len(sides))


@moves_pixels
def pad(img: Image, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Image:
    """Pad all sides, (left and right, top and bottom) or (left, top, right, bottom). Negative ones crop."""
    sides = four_sides(padding)
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(
            f"pad: padding_mode should be constant, edge, reflect or symmetric, got {padding_mode!r}"
        )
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
    elif is_tensor("pad", img) and (fill is None or (type(fill) in (int, float) and not fill)):
        padded = F.pad(img, (left, right, top, bottom)).contiguous()
    elif is_tensor("pad", img):
        padded = _tensor_colour(img, fill).expand(*img.shape[:-2], *size[::-1]).clone().contiguous()
        padded[..., top : top + height, left : left + width] = img
    else:
        padded = img.crop((0, 0, *size))
        padded.paste(pillow_colour(img, fill), (0, 0, *size))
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


def central_window(old: Sequence[int], size: Any) -> tuple[int, int, int, int]:
    """The (top, left, height, width) of a window of `size` in the middle of an image of the `old` one."""
    height, width = as_pair(size)
    top, left = (
        round(spare / 2) if spare > 0 else int(spare / 2) for spare in (old[0] - height, old[1] - width)
    )
    return top, left, height, width


def center_crop(img: Image, output_size: Any) -> Image:
    """The middle of the image, padded with zeros if it is too small."""
    return crop(img, *central_window(get_dimensions(img)[1:], output_size))


def five_crop(img: Image, size: Any) -> tuple[Image, ...]:
    """The top left, top right, bottom left and bottom right corners, and the middle."""
    (_, height, width), (h, w) = get_dimensions(img), as_pair(size)
    if h > height or w > width:
        raise ValueError(f"five_crop: the crop size {(h, w)} is bigger than the image, {(height, width)}")
    corners = (crop(img, top, left, h, w) for top in (0, height - h) for left in (0, width - w))
    return *corners, center_crop(img, size)


def ten_crop(img: Image, size: Any, vertical_flip: bool = False) -> tuple[Image, ...]:
    """`five_crop` of the image, and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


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
    return resized_window(img, (top, left, height, width), size, interpolation, antialias, in_bytes=False)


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
