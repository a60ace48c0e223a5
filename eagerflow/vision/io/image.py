"""Encoded images to and from tensors of shape (C, H, W). Pillow does the coding."""

from __future__ import annotations

import enum
import io
import os
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._atomic import replacing
from eagerflow._core.memory.exchange import copy_of_array, peek
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import Image, pillow
from eagerflow.vision.transforms._convert import to_pil_image

__all__ = [
    "ImageReadMode",
    "decode_avif",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]

_Path = str | os.PathLike[str]
_ORIENTATION_TAG = 0x0112
# Whether each EXIF orientation swaps the axes, and which of them it then reverses.
_UPRIGHT = {
    2: (0, (-1,)),
    3: (0, (-2, -1)),
    4: (0, (-2,)),
    5: (1, ()),
    6: (1, (-1,)),
    7: (1, (-2, -1)),
    8: (1, (-2,)),
}


class ImageReadMode(enum.Enum):
    """The channels of a decoded image. A member's name will do in its place."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


_Mode = ImageReadMode | str
_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")


def _bytes_of(name: str, data: Tensor) -> bytes:
    if not isinstance(data, Tensor) or data.dtype is not ef.uint8 or data.ndim != 1:
        got = (
            f"{data.dtype} of shape {tuple(data.shape)}" if isinstance(data, Tensor) else type(data).__name__
        )
        raise RuntimeError(f"{name}: expected a 1-dimensional uint8 tensor, as read_file gives, got {got}")
    return peek(data).tobytes()


def read_file(path: _Path) -> Tensor:
    """A file's bytes."""
    return copy_of_array(np.fromfile(os.fspath(path), np.uint8))


def write_file(filename: _Path, data: Tensor) -> None:
    """Replace a file by these bytes, in one step."""
    content = _bytes_of("write_file", data)
    with replacing("write_file", filename, durable=False) as file:
        file.write(content)


def _deep_png(data: bytes, channels: int) -> np.ndarray:
    """Pillow keeps one byte of each 16-bit colour, so ask it for each in turn."""

    def unpacked(layout: str) -> np.ndarray:
        image = pillow().open(io.BytesIO(data))
        image.tile = [getattr(tile, "_make", tuple)((*tile[:3], layout)) for tile in image.tile]
        return np.asarray(image).astype(np.uint16)

    if channels == 1:
        return np.asarray(pillow().open(io.BytesIO(data))).astype(np.uint16)[..., None]
    if channels == 2:
        both = unpacked("RGBA")
        return both[..., ::2] << 8 | both[..., 1::2]
    return unpacked(f"{_PILLOW_MODES[channels]};16B") << 8 | unpacked(f"{_PILLOW_MODES[channels]};16L")


def _with_channels(levels: np.ndarray, channels: int) -> np.ndarray:
    colour, alpha = np.split(levels, [1 if levels.shape[-1] < 3 else 3], -1)
    if channels > 2:
        colour = np.broadcast_to(colour, (*levels.shape[:2], 3))
    elif colour.shape[-1] == 3:
        colour = (colour @ [[0.2989], [0.587], [0.1141]]).round().astype(np.uint16)
    opacity = alpha if alpha.size else np.full_like(levels[..., :1], 65535)
    return colour if channels % 2 else np.concatenate([colour, opacity], -1)


def _pixels(image: Image, data: bytes, channels: int) -> np.ndarray:
    """An array of shape ([N,] H, W, C). With no `channels`, those of the file."""
    if image.format == "PNG" and data[24] == 16:  # its header's bit depth, then its colour type
        levels = _deep_png(data, {0: 1, 4: 2, 2: 3, 6: 4}[data[25]])
        return _with_channels(levels, channels) if channels else levels
    if image.format == "GIF":
        mode = _PILLOW_MODES[channels] or "RGB"
        frames = [np.atleast_3d(each.convert(mode)) for each in pillow("ImageSequence").Iterator(image)]
        return np.stack(frames) if len(frames) > 1 else frames[0]
    if channels in (1, 2):
        image.draft("L", None)  # a JPEG holds its luma
    if image.mode == "CMYK" and not channels:
        return 255 - np.asarray(image)  # as the file has it
    mode = _PILLOW_MODES[channels] or ("L" if image.mode == "1" else image.mode)
    if "transparency" in image.info and channels:
        image = image.convert("RGBA")
    return np.atleast_3d(image if image.mode == mode else image.convert(mode))


def _decoded(
    name: str, input: Tensor, formats: tuple[str, ...], mode: _Mode, upright: bool = False
) -> Tensor:
    data = _bytes_of(name, input)
    wanted = ImageReadMode.__members__.get(mode.upper()) if isinstance(mode, str) else mode
    if not isinstance(wanted, ImageReadMode):
        raise ValueError(f"{name}: mode should be one of {list(ImageReadMode.__members__)}, got {mode!r}")
    try:
        image = pillow().open(io.BytesIO(data), formats=formats)
        pixels = np.moveaxis(_pixels(image, data, wanted.value), -1, -3)
        swapped, reversed_axes = _UPRIGHT.get(upright and image.getexif().get(_ORIENTATION_TAG), (0, ()))
    except (OSError, SyntaxError, EOFError, ValueError) as error:
        raise RuntimeError(
            f"{name}: expected a whole {' or '.join(formats)} file, got {len(data)} bytes that start with "
            f"{data[:8]!r}: {error}"
        ) from error
    return copy_of_array(np.flip(pixels.swapaxes(-2, -1) if swapped else pixels, reversed_axes))


def decode_image(
    input: Tensor | _Path, mode: _Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """A JPEG, PNG, GIF or WebP file, from its path or its bytes, as uint8. A 16-bit PNG gives uint16."""
    data = read_file(input) if isinstance(input, (str, os.PathLike)) else input
    return _decoded("decode_image", data, ("JPEG", "PNG", "GIF", "WEBP"), mode, apply_exif_orientation)


def read_image(
    path: _Path, mode: _Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """An older name for `decode_image` of a path."""
    return decode_image(read_file(path), mode, apply_exif_orientation)


def decode_png(
    input: Tensor, mode: _Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """A PNG file's bytes as an image. Unchanged, one with a palette gives its indices."""
    return _decoded("decode_png", input, ("PNG",), mode, apply_exif_orientation)


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: _Mode = ImageReadMode.UNCHANGED,
    device: Any = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    """A JPEG file's bytes as an image on `device`, or a list of them as a list."""
    if isinstance(input, list):
        return [decode_jpeg(each, mode, device, apply_exif_orientation) for each in input]
    return _decoded("decode_jpeg", input, ("JPEG",), mode, apply_exif_orientation).to(device)


def decode_gif(input: Tensor) -> Tensor:
    """A GIF file's bytes as RGB: (C, H, W), or (N, C, H, W) if it has several frames."""
    return _decoded("decode_gif", input, ("GIF",), ImageReadMode.UNCHANGED)


def decode_webp(input: Tensor, mode: _Mode = ImageReadMode.UNCHANGED) -> Tensor:
    """A WebP file's bytes as an image."""
    return _decoded("decode_webp", input, ("WEBP",), mode)


def decode_avif(input: Tensor, mode: _Mode = ImageReadMode.UNCHANGED) -> Tensor:
    """An AVIF file's bytes as a uint8 image."""
    pillow("AvifImagePlugin")
    return _decoded("decode_avif", input, ("AVIF",), mode)


def _encoded(name: str, input: Tensor, format: str, **options: int) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(input).__name__}")
    if input.dtype is not ef.uint8 or input.ndim != 3 or len(input) not in (1, 3) or not input.numel():
        raise RuntimeError(
            f"{name}: expected a uint8 image of shape (1 or 3, H, W), got {input.dtype} of shape "
            f"{tuple(input.shape)}; to_dtype(image, uint8, scale=True) converts floats"
        )
    to_pil_image(input).save(file := io.BytesIO(), format, **options)
    return copy_of_array(np.frombuffer(file.getbuffer(), np.uint8))


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The bytes of a PNG file."""
    if not 0 <= compression_level <= 9:
        raise RuntimeError(
            f"encode_png: compression_level should be between 0 and 9, got {compression_level}"
        )
    return _encoded("encode_png", input, "PNG", compress_level=compression_level)


def encode_jpeg(input: Tensor | list[Tensor], quality: int = 75) -> Any:
    """The bytes of a JPEG file, or a list of them for a list of images."""
    if not 1 <= quality <= 100:
        raise ValueError(f"encode_jpeg: quality should be between 1 and 100, got {quality}")
    if isinstance(input, list):
        return [encode_jpeg(each, quality) for each in input]
    return _encoded("encode_jpeg", input, "JPEG", quality=quality).to(input.device)


def write_png(input: Tensor, filename: _Path, compression_level: int = 6) -> None:
    """`encode_png`, then `write_file`."""
    write_file(filename, encode_png(input, compression_level))


def write_jpeg(input: Tensor, filename: _Path, quality: int = 75) -> None:
    """`encode_jpeg`, then `write_file`."""
    write_file(filename, encode_jpeg(input, quality))
