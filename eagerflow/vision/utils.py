"""Showing batches of images, and what a model found in them."""

from __future__ import annotations

import io
import os
from typing import Any

import eagerflow as ef
from eagerflow._atomic import replacing
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._drawing import (
    draw_bounding_boxes,
    draw_keypoints,
    draw_segmentation_masks,
    flow_to_image,
)
from eagerflow.vision.transforms._convert import convert_image_dtype, to_pil_image

__all__ = [
    "draw_bounding_boxes",
    "draw_keypoints",
    "draw_segmentation_masks",
    "flow_to_image",
    "make_grid",
    "save_image",
]


@rounds_once
def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """A batch as one image, `nrow` to a row. `normalize` maps `value_range`, or all values, to [0, 1]."""
    if not isinstance(tensor, (Tensor, list)):
        raise TypeError(f"make_grid: expected a tensor or a list of them, got {type(tensor).__name__}")
    images = (ef.stack(tensor) if isinstance(tensor, list) else tensor).detach()
    if not 2 <= images.ndim <= 4 or not images.numel() or nrow < 1 or padding < 0:
        raise ValueError(
            "make_grid: expected images of shape (N, C, H, W), a positive nrow and no negative padding, "
            f"got {tuple(images.shape)}, {nrow} and {padding}"
        )
    images = images[(None,) * (4 - images.ndim)]
    if images.size(1) == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize and scale_each:
        images = ef.stack([_stretched(image, value_range) for image in images])
    elif normalize:
        images = _stretched(images, value_range)
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns, down, across = min(nrow, count), height + padding, width + padding
    grid = images.new_full(
        (channels, -(-count // columns) * down + padding, columns * across + padding), pad_value
    )
    for position, image in enumerate(images):
        top, left = position // columns * down + padding, position % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def save_image(tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Write an image, or a batch as a grid, with values from 0 to 1. Other keywords go to `make_grid`."""
    grid = make_grid(tensor, **kwargs)
    if grid.dtype is ef.uint16:
        grid = convert_image_dtype(grid)
    if grid.dtype is not ef.uint8:
        if not grid.is_floating_point() and ((grid < 0) | (grid > 1)).any():
            raise ValueError(
                f"save_image: expected uint8, uint16, or values from 0 to 1, got {grid.dtype} from "
                f"{int(grid.min())} to {int(grid.max())}; divide by white, or pass normalize=True"
            )
        grid = (grid.float() * 255 + 0.5).clamp(0, 255).to(ef.uint8)
    if not isinstance(fp, (str, bytes, os.PathLike)):
        to_pil_image(grid).save(fp, format=format)
        return
    encoded = io.BytesIO()
    encoded.name = os.fsdecode(fp)  # Pillow takes the format from it
    to_pil_image(grid).save(encoded, format=format)
    with replacing("save_image", fp, durable=False) as file:
        file.write(encoded.getbuffer())
