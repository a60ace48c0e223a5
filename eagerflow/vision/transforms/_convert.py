"""Between Pillow, NumPy and tensors, and between ranges of values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.memory.exchange import copy_of_array, peek
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere
from eagerflow.vision._images import Image, is_pil, is_tensor, pillow, white
from eagerflow.vision._modes import WHITE_16, from_levels, in_bytes

_MODES = {1: ("L",), 2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}
_GREY_MODES = {
    "bool": ("1",),
    "int16": ("I;16", "I;16B"),
    "uint16": ("I;16", "I;16B"),
    "int32": ("I", "I;16", "I;16B"),
    "float32": ("F",),
}


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim not in (2, 3):
        raise ValueError(f"to_tensor: expected an array of shape (H, W) or (H, W, C), got {pixels.shape}")
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _pixels_of(image: Image) -> np.ndarray:
    pixels = np.asarray(image)
    return _channels_first(pixels.view(np.uint8) != 0 if image.mode == "1" else pixels)  # its True is 255


def scaled_bytes(pixels: np.ndarray) -> Tensor:
    return copy_of_array(pixels, ef.get_default_dtype()).div_(255)


def to_tensor(pic: Image) -> Tensor:
    """A PIL image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats from 0 to 1."""
    if isinstance(pic, np.ndarray):
        pixels = _channels_first(pic)
    elif is_pil(pic):
        pixels = _pixels_of(pic.convert("L") if pic.mode == "1" else pic)
    else:
        raise TypeError(f"to_tensor: pic should be PIL Image or ndarray, got {type(pic).__name__}")
    return scaled_bytes(pixels) if pixels.dtype == np.uint8 else copy_of_array(pixels)


def pil_to_tensor(pic: Image) -> Tensor:
    """A PIL image as a (C, H, W) tensor with the same values."""
    if not is_pil(pic):
        raise TypeError(f"pil_to_tensor: expected a PIL image, got {type(pic).__name__}")
    return copy_of_array(_pixels_of(pic))


def to_pil_image(pic: Any, mode: str | None = None) -> Image:
    """A (C, H, W) tensor or an (H, W, C) array as a PIL image. Floats run from 0 to 1, except in mode F."""
    if not isinstance(pic, (Tensor, np.ndarray)):
        raise TypeError(f"to_pil_image: expected a tensor or an array, got {type(pic).__name__}")
    if isinstance(pic, Tensor):
        pic = peek(pic.float() if pic.is_floating_point() and pic.itemsize < 4 else pic)
        pic = pic.transpose(1, 2, 0) if pic.ndim == 3 else pic
    channels = pic.shape[2] if pic.ndim == 3 else 1
    if pic.ndim not in (2, 3) or channels not in _MODES:
        raise ValueError(f"to_pil_image: expected one image of 1 to 4 channels, got shape {pic.shape}")
    if pic.dtype.kind == "f":
        pic = pic.astype(np.float32) if mode == "F" else (pic * 255).clip(0, 255).astype(np.uint8)
    modes = {"uint8": _MODES[channels], **(_GREY_MODES if channels == 1 else {})}.get(pic.dtype.name)
    if modes is None:
        raise TypeError(f"to_pil_image: {channels} channels of {pic.dtype} fit no mode; use uint8 or floats")
    if mode is not None and mode not in modes:
        raise ValueError(f"to_pil_image: expected a mode among {modes} for this image, got {mode!r}")
    mode = mode or modes[0]
    if mode == "1":
        return pillow().fromarray(pic.reshape(pic.shape[:2]))
    if mode.startswith("I;16"):
        if pic.size and not 0 <= pic.min() <= pic.max() <= WHITE_16:
            raise ValueError(
                f"to_pil_image: mode {mode} holds 0 to {WHITE_16}, got {pic.min()} to {pic.max()}; "
                "use int32 and mode I"
            )
        return from_levels(pic.reshape(pic.shape[:2]).astype(np.int32), mode)
    return pillow().frombytes(mode, pic.shape[1::-1], np.asarray(pic, pic.dtype.name).tobytes())


def through_tensor(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A transform of tensors that takes PIL images too. One with a palette gives RGB or RGBA."""

    @functools.wraps(transform)
    def either(img: Image, *args: Any, **kwargs: Any) -> Image:
        if is_tensor(transform.__name__, img):
            return transform(img, *args, **kwargs)
        img = in_bytes(transform.__name__, img) if img.mode in ("P", "PA") else img
        return to_pil_image(transform(pil_to_tensor(img), *args, **kwargs), img.mode)

    return either


def convert_image_dtype(image: Tensor, dtype: ef.dtype = ef.float32) -> Tensor:
    """The image in another dtype, scaled: white is 1 for floats, and the largest value for integers."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: expected a tensor, got {type(image).__name__}")
    old, new = white(image.dtype), white(dtype)
    if dtype.is_floating_point:
        return (
            image.to(dtype) if old == 1 else (image.to(ef.promote_types(dtype, ef.float32)) / old).to(dtype)
        )
    if not image.is_floating_point():
        if old > new:
            return (image // ((old + 1) // (new + 1))).to(dtype)
        return image.to(dtype) * ((new + 1) // (old + 1))
    if dtype.itemsize >= max(image.itemsize, 4):
        raise RuntimeError(f"convert_image_dtype: {image.dtype} is too coarse to scale to {dtype} safely")
    wide = image.double() if dtype.itemsize > 1 else image.to(ef.promote_types(image.dtype, ef.float32))
    return (wide * (new + 0.999)).to(dtype)


@functools.lru_cache(maxsize=64)
def _statistics(
    mean: tuple[float, ...], std: tuple[float, ...], dtype: ef.dtype, device: ef.device
) -> tuple[Tensor, Tensor]:
    shift, scale = (ef.tensor(each, dtype=dtype, device="cpu").view(-1, 1, 1).clone() for each in (mean, std))
    if (scale == 0).any():
        raise ValueError(f"normalize: std {std} holds a zero in {dtype}, which would divide by zero")
    return shift.to(device), scale.to(device)


def _per_channel(values: Any) -> tuple[float, ...]:
    return tuple(values if isinstance(values, (tuple, list)) else np.ravel(values).tolist())


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, with one mean and deviation for each channel, or for all."""
    if not isinstance(tensor, Tensor) or not tensor.dtype.is_floating_point:
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(
            f"normalize: expected a float tensor, got {got}; apply ToTensor first, and to an image of "
            "16 bits ConvertImageDtype too"
        )
    shape = tensor.shape
    if len(shape) < 3:
        raise ValueError(f"normalize: expected a tensor of shape (..., C, H, W), got {tuple(shape)}")
    values = widened(tensor)
    if isinstance(mean, Tensor) or isinstance(std, Tensor):  # they may need gradients
        shift, scale = (ef.as_tensor(each, values.dtype, values.device) for each in (mean, std))
        shift, scale = (each.view(-1, 1, 1) if each.ndim < 2 else each for each in (shift, scale))
        if holds_anywhere(scale == 0):
            raise ValueError("normalize: std holds a zero, which would divide by zero")
    else:
        shift, scale = _statistics(_per_channel(mean), _per_channel(std), values.dtype, values.device)
    if not {shift.shape[-3], scale.shape[-3]} <= {1, shape[-3]}:
        raise RuntimeError(
            f"normalize: mean {mean} and std {std} do not fit an image of {shape[-3]} channels"
        )
    result = (values.sub_(shift) if inplace else values - shift).div_(scale)
    if values is tensor:
        return result
    return tensor.copy_(result) if inplace else result.to(tensor.dtype)


def get_dimensions(img: Image) -> list[int]:
    """[channels, height, width]."""
    if is_tensor("get_dimensions", img):
        return [1, *img.shape][-3:]
    return [len(img.getbands()), img.height, img.width]


def get_image_size(img: Image) -> list[int]:
    """[width, height]."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Image) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]
