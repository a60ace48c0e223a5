"""Changing the levels of each channel by one curve."""

from __future__ import annotations

import eagerflow as ef
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow.vision._images import Image, as_float, is_tensor, pillow, white, within
from eagerflow.vision._modes import recoloured
from eagerflow.vision.transforms._colour import invert
from eagerflow.vision.transforms._convert import convert_image_dtype


@rounds_once
def adjust_gamma(img: Image, gamma: float, gain: float = 1) -> Image:
    """`gain * img ** gamma`, with white as 1."""
    if gamma < 0:
        raise ValueError(f"adjust_gamma: gamma should be a non-negative number, got {gamma}")
    if not is_tensor("adjust_gamma", img):
        curve = [min(int(255.999 * gain * (level / 255) ** gamma), 255) for level in range(256)]
        return recoloured("adjust_gamma", img, lambda plain: plain.point(curve * len(plain.getbands())))
    unit = img if img.is_floating_point() else convert_image_dtype(img, as_float(img[..., :0]).dtype)
    return convert_image_dtype((gain * unit**gamma).clamp(0, 1), img.dtype)


def posterize(img: Image, bits: int) -> Image:
    """Keep the highest `bits`, from 0 to 8, of each level."""
    if not isinstance(bits, int) or not 0 <= bits <= 8:
        raise TypeError(f"posterize: bits should be an integer from 0 to 8, got {bits!r}")
    if not is_tensor("posterize", img):
        return recoloured("posterize", img, lambda plain: pillow("ImageOps").posterize(plain, bits))
    if img.is_floating_point():
        return (img * 2**bits).floor().clamp(0, 2**bits - 1) / 2**bits
    dropped = 2 ** max(white(img.dtype).bit_length() - bits, 0) - 1
    return img & (white(img.dtype) - dropped)


def solarize(img: Image, threshold: float) -> Image:
    """Invert the levels from `threshold` up."""
    if not is_tensor("solarize", img):
        return recoloured("solarize", img, lambda plain: pillow("ImageOps").solarize(plain, threshold))
    if threshold > white(img.dtype):
        raise TypeError(
            f"solarize: threshold should be at most {white(img.dtype)} for {img.dtype}, got {threshold}"
        )
    return ef.where(img >= threshold, invert(img), img)


@rounds_once
def autocontrast(img: Image) -> Image:
    """Stretch each channel from black to white, unless it is even."""
    if not is_tensor("autocontrast", img):
        return recoloured("autocontrast", img, pillow("ImageOps").autocontrast)
    if not img.numel():
        return img
    values = as_float(img)
    low, high = values.amin((-2, -1), True), values.amax((-2, -1), True)
    stretched = (values - low) * white(img.dtype) / (high - low).masked_fill(high == low, 1)
    return within(ef.where(high == low, values, stretched), 0, img.dtype).to(img.dtype)


def equalize(img: Image) -> Image:
    """Spread each channel's 256 levels so that they are about equally frequent, as Pillow does."""
    if not is_tensor("equalize", img):
        return recoloured("equalize", img, pillow("ImageOps").equalize)
    if not img.numel():
        return img
    levels = convert_image_dtype(img, ef.uint8).flatten(-2).long()
    counts = levels.new_zeros(*levels.shape[:-1], 256).scatter_add_(-1, levels, ef.ones_like(levels))
    step = (levels.size(-1) - counts.gather(-1, levels.amax(-1, True))) // 255
    curve = ((counts.cumsum(-1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    spread = ef.where(step == 0, levels, curve.gather(-1, levels))
    return convert_image_dtype(spread.byte().view(img.shape), img.dtype)
