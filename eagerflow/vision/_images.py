"""The two kinds of image: Pillow's, and tensors of shape (..., channels, height, width)."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._extras import require

Image: TypeAlias = Any
_LARGEST_CASTABLE = 2**63 - 1024  # the next double is beyond int64


def pillow(part: str = "Image") -> Any:
    return require(f"PIL.{part}", "vision", "eagerflow.vision")


def is_pil(image: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(image, module.Image)


def is_tensor(name: str, image: Image) -> bool:
    """True for a tensor and False for a PIL image; anything else raises."""
    if isinstance(image, Tensor) and image.ndim >= 2:
        return True
    if is_pil(image):
        return False
    got = f"shape {tuple(image.shape)}" if isinstance(image, Tensor) else type(image).__name__
    raise TypeError(f"{name}: expected a PIL image or a tensor of shape (..., H, W), got {got}")


def white(dtype: ef.dtype) -> int:
    """The value of full intensity."""
    return 1 if dtype.is_floating_point or dtype is ef.bool else ef.iinfo(dtype).max


def as_float(image: Tensor) -> Tensor:
    if image.is_floating_point():
        return widened(image)
    return image.double() if image.itemsize >= 4 else image.float()


def within(values: Tensor, least: int, dtype: ef.dtype) -> Tensor:
    """Floats clamped between `least` and the white of `dtype`."""
    return values.clamp(least, min(white(dtype), _LARGEST_CASTABLE))


def restored(values: Tensor, dtype: ef.dtype) -> Tensor:
    """Interpolated values, back in the image's dtype."""
    if dtype.is_floating_point:
        return values.to(dtype)
    return within(values, 0 if dtype is ef.bool else ef.iinfo(dtype).min, dtype).round().to(dtype)
