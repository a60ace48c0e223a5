"""Blurring and sharpening."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision._images import Image, as_float, restored
from eagerflow.vision.transforms._colour import enhanced
from eagerflow.vision.transforms._convert import through_tensor
from eagerflow.vision.transforms._geometry import as_list, as_pair, pad


def _convolved(values: Tensor, *filters: np.ndarray) -> Tensor:
    """Each plane under each filter in turn, where that lies wholly inside it."""
    planes = values.reshape(1, -1, *values.shape[-2:])
    for each in filters:
        weight = values.new_tensor(each).expand(planes.size(1), 1, *each.shape)
        planes = F.conv2d(planes, weight, groups=planes.size(1))
    return planes.reshape(*values.shape[:-2], *planes.shape[-2:])


def _bell(size: int, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return weights / weights.sum()


@through_tensor
def gaussian_blur(img: Image, kernel_size: Any, sigma: Any = None) -> Image:
    """Blur over an odd (width, height), reflecting at the edges. By default `sigma` grows with the size."""
    sizes = as_pair(kernel_size)
    sigmas = [size * 0.15 + 0.35 for size in sizes] if sigma is None else as_list(sigma)
    if any(size < 0 or size % 2 == 0 for size in sizes) or len(sigmas) not in (1, 2) or min(sigmas) <= 0:
        raise ValueError(
            "gaussian_blur: expected an odd and positive kernel_size and a positive sigma, 1 or 2 of each, "
            f"got {kernel_size} and {sigma}"
        )
    if not img.numel():
        return img
    across, down = _bell(sizes[0], float(sigmas[0])), _bell(sizes[1], float(sigmas[-1]))
    framed = pad(as_float(img), [size // 2 for size in sizes], padding_mode="reflect")
    return restored(_convolved(framed, across[None], down[:, None]), img.dtype)


def _smoothed(img: Tensor) -> Tensor:
    """Pillow's smoothing, which leaves the outermost pixels alone."""
    values = as_float(img).clone()
    if img.numel() and min(img.shape[-2:]) > 2:
        inner = _convolved(values, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13)
        values[..., 1:-1, 1:-1] = inner if img.is_floating_point() else inner.round()
    return values


def adjust_sharpness(img: Image, sharpness_factor: float) -> Image:
    """0 gives a blurred image, 1 the image itself, and more a sharper one."""
    return enhanced("Sharpness", img, sharpness_factor, lambda: _smoothed(img))
