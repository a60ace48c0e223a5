"""Tensors that tell `transforms.v2` what they hold."""

from eagerflow.vision.tv_tensors._base import TVTensor, set_return_type, wrap
from eagerflow.vision.tv_tensors._kinds import (
    BoundingBoxes,
    BoundingBoxFormat,
    Image,
    KeyPoints,
    Mask,
    Video,
    is_rotated_bounding_format,
)

__all__ = [
    "BoundingBoxFormat",
    "BoundingBoxes",
    "Image",
    "KeyPoints",
    "Mask",
    "TVTensor",
    "Video",
    "is_rotated_bounding_format",
    "set_return_type",
    "wrap",
]
