"""Changing colours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import Image, as_float, is_tensor, pillow, white, within
from eagerflow.vision._modes import WHITE_16, from_levels, in_bytes, is_16_bit, is_grey, recoloured
from eagerflow.vision.transforms._convert import convert_image_dtype


def _has_one_channel(name: str, img: Tensor) -> bool:
    if img.ndim < 3 or img.size(-3) not in (1, 3):
        raise TypeError(f"{name}: expected a tensor of shape (..., 1 or 3, H, W), got {tuple(img.shape)}")
    return img.size(-3) == 1


def rgb_to_grayscale(img: Image, num_output_channels: int = 1) -> Image:
    """The image's luma, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: num_output_channels should be 1 or 3, got {num_output_channels}")
    if not is_tensor("rgb_to_grayscale", img):
        if num_output_channels == 1 and img.mode in ("I", "F"):
            return img
        grey = in_bytes("rgb_to_grayscale", img).convert("L")
        return grey if num_output_channels == 1 else grey.convert("RGB")
    if not _has_one_channel("rgb_to_grayscale", img):
        red, green, blue = as_float(img).split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return ef.cat([img] * num_output_channels, -3)


def enhanced(quality: str, img: Image, factor: float, without: Callable[[], Any]) -> Image:
    """The image's distance from a version of it `without` the quality, times `factor`."""
    if factor < 0:
        raise ValueError(f"the {quality.lower()} factor cannot be negative, got {factor}")
    name = f"adjusting {quality.lower()}"
    if is_tensor(name, img):
        return within(float(factor) * as_float(img) + (1.0 - factor) * without(), 0, img.dtype).to(img.dtype)
    if quality == "Color" and is_grey(img):
        return img
    if is_16_bit(img) and quality != "Sharpness":
        levels = np.asarray(img).astype(np.float64)
        even = levels.mean() if quality == "Contrast" else 0
        return from_levels(even + factor * (levels - even), img.mode)
    return recoloured(
        name, img, lambda plain: getattr(pillow("ImageEnhance"), quality)(plain).enhance(factor)
    )


def adjust_brightness(img: Image, brightness_factor: float) -> Image:
    """0 gives black, and 1 the image itself."""
    return enhanced("Brightness", img, brightness_factor, lambda: 0)


@rounds_once
def adjust_contrast(img: Image, contrast_factor: float) -> Image:
    """0 gives an even grey, and 1 the image itself."""
    return enhanced(
        "Contrast", img, contrast_factor, lambda: as_float(rgb_to_grayscale(img)).mean((-2, -1), True)
    )


@rounds_once
def adjust_saturation(img: Image, saturation_factor: float) -> Image:
    """0 gives shades of grey, and 1 the image itself."""
    return enhanced("Color", img, saturation_factor, lambda: as_float(rgb_to_grayscale(img)))


def _turned(rgb: Image, hue_factor: float) -> Image:
    hue, *others = rgb.convert("HSV").split()
    hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    return pillow().merge("HSV", (hue, *others)).convert("RGB")


@rounds_once
def adjust_hue(img: Image, hue_factor: float) -> Image:
    """Turn the colour wheel by a fraction from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: hue_factor should be in [-0.5, 0.5], got {hue_factor}")
    if not is_tensor("adjust_hue", img):
        return img if is_grey(img) else recoloured("adjust_hue", img, lambda rgb: _turned(rgb, hue_factor))
    if _has_one_channel("adjust_hue", img):
        return img
    rgb = img if img.is_floating_point() else convert_image_dtype(img)
    red, green, blue = rgb.split(1, -3)
    value = rgb.amax(-3, True)
    chroma = value - rgb.amin(-3, True)
    others = ef.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = ef.where(value == red, green - blue, others) / chroma.masked_fill(chroma == 0, 1)
    phase = (sixths + 6 * hue_factor + rgb.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return convert_image_dtype(value - chroma * ef.minimum(phase, 4 - phase).clamp(0, 1), img.dtype)


def invert(img: Image) -> Image:
    """The negative."""
    if is_tensor("invert", img):
        return ~img if img.dtype is ef.bool else white(img.dtype) - img
    if is_16_bit(img):
        return from_levels(WHITE_16 - np.asarray(img), img.mode)
    negative = recoloured("invert", img, pillow("ImageOps").invert)
    return negative.convert("1") if img.mode == "1" else negative


def without_colour(img: Image) -> Image:
    """Shades of grey in as many channels as before."""
    if is_tensor("RandomGrayscale", img):
        return rgb_to_grayscale(img, 1 if _has_one_channel("RandomGrayscale", img) else 3)
    return img if is_grey(img) else recoloured("RandomGrayscale", img, lambda rgb: rgb_to_grayscale(rgb, 3))
