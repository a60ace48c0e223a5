"""Changing colours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.precision import widened
from eagerflow._core.rounding import rounds_once
from eagerflow._core.tensor import Tensor
from eagerflow.vision._images import Image, as_float, is_tensor, pillow, white
from eagerflow.vision.transforms._convert import convert_image_dtype


def _is_grey(name: str, img: Tensor) -> bool:
    if img.ndim < 3 or img.size(-3) not in (1, 3):
        raise TypeError(f"{name}: expected a tensor of shape (..., 1 or 3, H, W), got {tuple(img.shape)}")
    return img.size(-3) == 1


def rgb_to_grayscale(img: Image, num_output_channels: int = 1) -> Image:
    """The image's luma, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: num_output_channels should be 1 or 3, got {num_output_channels}")
    if not is_tensor("rgb_to_grayscale", img):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    if not _is_grey("rgb_to_grayscale", img):
        red, green, blue = widened(img).split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return ef.cat([img] * num_output_channels, -3)


def _enhance(quality: str, img: Image, factor: float, without: Callable[[], Any]) -> Image:
    """The image's distance from a version of it `without` the quality, times `factor`."""
    if factor < 0:
        raise ValueError(f"the {quality.lower()} factor cannot be negative, got {factor}")
    if not is_tensor(f"adjusting {quality.lower()}", img):
        return getattr(pillow("ImageEnhance"), quality)(img).enhance(factor)
    return (float(factor) * img + (1.0 - factor) * without()).clamp(0, white(img.dtype)).to(img.dtype)


def adjust_brightness(img: Image, brightness_factor: float) -> Image:
    """0 gives black, and 1 the image itself."""
    return _enhance("Brightness", img, brightness_factor, lambda: 0)


@rounds_once
def adjust_contrast(img: Image, contrast_factor: float) -> Image:
    """0 gives an even grey, and 1 the image itself."""
    return _enhance(
        "Contrast", img, contrast_factor, lambda: as_float(rgb_to_grayscale(img)).mean((-2, -1), True)
    )


@rounds_once
def adjust_saturation(img: Image, saturation_factor: float) -> Image:
    """0 gives shades of grey, and 1 the image itself."""
    return _enhance("Color", img, saturation_factor, lambda: rgb_to_grayscale(img))


@rounds_once
def adjust_hue(img: Image, hue_factor: float) -> Image:
    """Turn the colour wheel by a fraction from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: hue_factor should be in [-0.5, 0.5], got {hue_factor}")
    if not is_tensor("adjust_hue", img):
        if img.mode in ("1", "L", "I", "F"):
            return img
        hue, *others = img.convert("HSV").split()
        hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
        return pillow().merge("HSV", (hue, *others)).convert(img.mode)
    if _is_grey("adjust_hue", img):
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
    return white(img.dtype) - img if is_tensor("invert", img) else pillow("ImageOps").invert(img)
