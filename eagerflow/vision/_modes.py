"""Pillow's modes. Most of its operations are right only for bytes of grey or RGB, with or without alpha."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from eagerflow.vision._images import Image, is_pil, pillow

WHITE_16 = 65535
_Transform = TypeVar("_Transform", bound=Callable[..., Any])


def is_16_bit(image: Image) -> bool:
    return bool(image.mode.startswith("I;16"))


def is_grey(image: Image) -> bool:
    return image.mode in ("1", "L", "LA", "I", "F") or is_16_bit(image)


def from_levels(levels: np.ndarray, mode: str) -> Image:
    """A 16-bit image of these levels, rounded and clipped."""
    order = {"I;16B": ">", "I;16N": "="}.get(mode, "<")
    data = levels.round().clip(0, WHITE_16).astype(f"{order}u2").tobytes()
    return pillow().frombytes(mode, levels.shape[::-1], data)


def in_bytes(name: str, image: Image) -> Image:
    """The same picture in mode L, LA, RGB or RGBA."""
    if image.mode in ("L", "LA", "RGB", "RGBA"):
        return image
    if is_16_bit(image):
        return pillow().fromarray((np.asarray(image) / (WHITE_16 / 255)).round().astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError(
            f"{name}: an image of mode {image.mode} does not say which value is white; read its values with "
            "PIL.Image.open and ToTensor, and scale them to run from 0 to 1"
        )
    if image.mode in ("1", "La"):
        return image.convert("L" if image.mode == "1" else "LA")
    translucent = image.mode in ("PA", "RGBa") or "transparency" in image.info
    return image.convert(
        "RGBA" if translucent or (image.mode == "P" and image.palette.mode == "RGBA") else "RGB"
    )


def moves_pixels(transform: _Transform) -> _Transform:
    """Pillow blends and fills 16-bit pixels byte by byte, so give it 32-bit ones."""

    @functools.wraps(transform)
    def widened(img: Image, *args: Any, **kwargs: Any) -> Image:
        if not (is_pil(img) and is_16_bit(img)):
            return transform(img, *args, **kwargs)
        moved = transform(pillow().fromarray(np.asarray(img).astype(np.int32)), *args, **kwargs)
        return from_levels(np.asarray(moved), img.mode)

    return cast(_Transform, widened)


def recoloured(name: str, image: Image, change: Callable[[Image], Image]) -> Image:
    """`change`, which takes mode L or RGB, applied to the colours. Alpha and the colour space stay."""
    if image.mode in ("L", "RGB"):
        return change(image)
    plain = in_bytes(name, image)
    changed = change(plain.convert(plain.mode.removesuffix("A"))).convert(plain.mode)
    if plain.mode.endswith("A"):
        changed.putalpha(plain.getchannel("A"))
    return changed if image.mode in ("1", "P", "PA") else changed.convert(image.mode)
