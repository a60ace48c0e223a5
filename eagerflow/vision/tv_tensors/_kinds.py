"""Images, videos, masks, boxes and key points."""

from __future__ import annotations

import enum
from typing import Any

from eagerflow.vision._images import is_pil
from eagerflow.vision.ops._formats import ROTATED
from eagerflow.vision.transforms._convert import pil_to_tensor
from eagerflow.vision.tv_tensors._base import TVTensor


class _Pixels(TVTensor):
    _ef_least_dims = 0

    def __new__(
        cls, data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool | None = None
    ) -> Any:
        tensor = cls._to_tensor(pil_to_tensor(data) if is_pil(data) else data, dtype, device, requires_grad)
        if tensor.ndim < cls._ef_least_dims:
            raise ValueError(
                f"{cls.__name__}: expected {cls._ef_least_dims} or more dimensions, got {tuple(tensor.shape)}"
            )
        return (tensor[None] if tensor.ndim == 2 and issubclass(cls, Image) else tensor).as_subclass(cls)


class Image(_Pixels):
    """Images of shape (..., C, H, W), from a PIL image or anything that `as_tensor` takes."""

    _ef_least_dims = 2


class Video(_Pixels):
    """Videos of shape (..., T, C, H, W)."""

    _ef_least_dims = 4


class Mask(_Pixels):
    """Labels of shape (..., H, W). They move with the image, and are never blended or recoloured."""


class BoundingBoxFormat(enum.Enum):
    """How a box is written: by corners, by a corner and sides, or by its centre and sides. R is an angle."""

    XYXY = "XYXY"
    XYWH = "XYWH"
    CXCYWH = "CXCYWH"
    XYWHR = "XYWHR"
    CXCYWHR = "CXCYWHR"
    XYXYXYXY = "XYXYXYXY"


def as_format(format: BoundingBoxFormat | str) -> BoundingBoxFormat:
    return BoundingBoxFormat(format.upper() if isinstance(format, str) else format)


def is_rotated_bounding_format(format: BoundingBoxFormat | str) -> bool:
    """Whether boxes of this format have an angle."""
    return as_format(format).value.lower() in ROTATED


def as_clamping_mode(mode: str | None) -> str | None:
    if mode not in ("soft", "hard", None):
        raise ValueError(f"clamping_mode must be 'soft', 'hard' or None, got {mode!r}")
    return mode


class BoundingBoxes(TVTensor):
    """N boxes on an image of `canvas_size` (height, width). Transforms cut them to it if `clamping_mode`."""

    _ef_metadata = ("format", "canvas_size", "clamping_mode")
    format: BoundingBoxFormat
    canvas_size: tuple[int, int]
    clamping_mode: str | None

    def __new__(
        cls,
        data: Any,
        *,
        format: BoundingBoxFormat | str,
        canvas_size: tuple[int, int],
        clamping_mode: str | None = "soft",
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool | None = None,
    ) -> Any:
        tensor = cls._to_tensor(data, dtype, device, requires_grad)
        if tensor.ndim not in (1, 2):
            raise ValueError(f"BoundingBoxes: expected a 1D or 2D tensor, got shape {tuple(tensor.shape)}")
        if is_rotated_bounding_format(format) and not tensor.is_floating_point():
            raise ValueError(f"BoundingBoxes: rotated boxes should be floating point, got {tensor.dtype}")
        boxes: Any = (tensor[None] if tensor.ndim == 1 else tensor).as_subclass(cls)
        boxes.format, boxes.canvas_size = as_format(format), canvas_size
        boxes.clamping_mode = as_clamping_mode(clamping_mode)
        return boxes


class KeyPoints(TVTensor):
    """Points (x, y), of shape (..., 2), on an image of `canvas_size` (height, width)."""

    _ef_metadata = ("canvas_size",)
    canvas_size: tuple[int, int]

    def __new__(
        cls,
        data: Any,
        *,
        canvas_size: tuple[int, int],
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool | None = None,
    ) -> Any:
        tensor = cls._to_tensor(data, dtype, device, requires_grad)
        if tensor.shape[-1:] != (2,):
            raise ValueError(f"KeyPoints: expected a tensor of shape (..., 2), got {tuple(tensor.shape)}")
        points: Any = (tensor[None] if tensor.ndim == 1 else tensor).as_subclass(cls)
        points.canvas_size = canvas_size
        return points
