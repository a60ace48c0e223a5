"""Functionals that move no pixel, and so leave masks, boxes and key points alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.memory.exchange import copy_of_array
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision import io, tv_tensors
from eagerflow.vision._images import Image, is_pil, is_tensor, white
from eagerflow.vision._modes import in_bytes
from eagerflow.vision.transforms import functional as v1
from eagerflow.vision.transforms._convert import through_tensor
from eagerflow.vision.transforms.v2.functional._dispatch import KERNELS, functional, keeping_kind

adjust_brightness = functional(v1.adjust_brightness)
adjust_contrast = functional(v1.adjust_contrast)
adjust_gamma = functional(v1.adjust_gamma)
adjust_hue = functional(v1.adjust_hue)
adjust_saturation = functional(v1.adjust_saturation)
adjust_sharpness = functional(v1.adjust_sharpness)
autocontrast = functional(v1.autocontrast)
equalize = functional(v1.equalize)
erase = functional(through_tensor(v1.erase))
five_crop = functional(v1.five_crop)
gaussian_blur = functional(v1.gaussian_blur)
invert = functional(v1.invert)
normalize = functional(v1.normalize)
posterize = functional(v1.posterize)
rgb_to_grayscale = functional(v1.rgb_to_grayscale)
solarize = functional(v1.solarize)
ten_crop = functional(v1.ten_crop)


@functional
def grayscale_to_rgb(image: Image) -> Image:
    """Three equal channels in place of one."""
    if not is_tensor("grayscale_to_rgb", image):
        return in_bytes("grayscale_to_rgb", image).convert("RGB")
    return image if image.size(-3) >= 3 else v1.rgb_to_grayscale(image, 3)


@functional
@through_tensor
def permute_channels(image: Tensor, permutation: Sequence[int]) -> Tensor:
    """Channel `i` of the result is channel `permutation[i]`."""
    if len(permutation) != image.size(-3):
        raise ValueError(f"permute_channels: expected {image.size(-3)} channel numbers, got {permutation}")
    return image.index_select(-3, ef.as_tensor(permutation, device=image.device))


@functional
def gaussian_noise(image: Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> Tensor:
    """Add normal noise, with white as 1. Without `clip`, uint8 wraps around."""
    if (
        not isinstance(image, Tensor)
        or not (image.is_floating_point() or image.dtype is ef.uint8)
        or sigma < 0
    ):
        got = image.dtype if isinstance(image, Tensor) else type(image).__name__
        raise ValueError(
            f"gaussian_noise: expected a float or uint8 tensor and sigma >= 0, got {got} and {sigma}"
        )
    dtype = image.dtype if image.is_floating_point() else ef.float32
    noise = (mean + sigma * ef.randn_like(image, dtype=dtype)) * white(image.dtype)
    noisy = image + (noise if image.is_floating_point() else noise.int())
    return (noisy.clamp(0, white(image.dtype)) if clip else noisy).to(image.dtype)


@functional
@through_tensor
def jpeg(image: Tensor, quality: int) -> Tensor:
    """A uint8 image as it comes back from a JPEG file of this `quality`, from 1 to 100."""
    if not image.numel():
        return image.clone()
    files = io.encode_jpeg(list(image.reshape(-1, *image.shape[-3:])), quality)
    return ef.stack(io.decode_jpeg(files, device=image.device)).view(image.shape)


@functional
def to_dtype(image: Tensor, dtype: ef.dtype = ef.float32, scale: bool = False) -> Tensor:
    """The tensor in another dtype. With `scale`, the white of an image or video stays white."""
    if not isinstance(image, Tensor):
        raise TypeError(f"to_dtype: expected a tensor, got {type(image).__name__}; apply to_image first")
    return v1.convert_image_dtype(image, dtype) if scale and image.dtype is not dtype else image.to(dtype)


for _kind in (tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints):
    KERNELS[to_dtype][_kind] = lambda inpt, dtype=ef.float32, scale=False: inpt.to(dtype)


def _evenly_spaced(video: Tensor, num_samples: int) -> Tensor:
    """`num_samples` evenly spaced frames of a video (..., T, C, H, W), from its first to its last."""
    return video.index_select(-4, ef.linspace(0, video.size(-4) - 1, num_samples, device=video.device).long())


uniform_temporal_subsample = functional(_evenly_spaced, "uniform_temporal_subsample")
KERNELS[uniform_temporal_subsample] = {Tensor: _evenly_spaced, tv_tensors.Video: keeping_kind(_evenly_spaced)}


def to_image(inpt: Any) -> tv_tensors.Image:
    """A tensor, a PIL image or an (H, W, C) array as an `Image`, with the same values."""
    if isinstance(inpt, np.ndarray):
        inpt = copy_of_array(np.atleast_3d(inpt).transpose(2, 0, 1))
    if not (isinstance(inpt, Tensor) or is_pil(inpt)):
        raise TypeError(f"to_image: expected a tensor, a PIL image or an array, got {type(inpt).__name__}")
    return tv_tensors.Image(inpt)
