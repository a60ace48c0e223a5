"""Transforms that draw no random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import Image
from eagerflow.vision.transforms import functional as F
from eagerflow.vision.transforms._geometry import BILINEAR, as_mode, as_pair

__all__ = [
    "CenterCrop",
    "Compose",
    "ConvertImageDtype",
    "Grayscale",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "Resize",
    "ToPILImage",
    "ToTensor",
]


class Transform(nn.Module):
    """A module that shows its settings."""

    def extra_repr(self) -> str:
        settings = (item for item in vars(self).items() if item[0] != "training" and item[0][0] != "_")
        return ", ".join(f"{name}={value}" for name, value in settings if not isinstance(value, nn.Module))


class Compose:
    """Any callables, applied in order."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Image) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return "".join([f"{type(self).__name__}(\n", *(f"    {each}\n" for each in self.transforms), ")"])


class Lambda(Transform):
    """A function as a transform."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a callable, got {type(lambd).__name__}")
        self.lambd = lambd

    def forward(self, img: Image) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """A PIL image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats from 0 to 1."""

    def forward(self, pic: Image) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """A PIL image as a (C, H, W) tensor with the same values."""

    def forward(self, pic: Image) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A (C, H, W) tensor or an (H, W, C) array as a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Any) -> Image:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """A tensor in another dtype, scaled to that dtype's range."""

    def __init__(self, dtype: ef.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """`(tensor - mean) / std`, channel by channel."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    """Resize to (height, width), or the shorter side to `size`."""

    def __init__(
        self,
        size: Any,
        interpolation: Any = BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        as_pair(size)
        self.size, self.interpolation = size, as_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def forward(self, img: Image) -> Image:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = as_pair(size)

    def forward(self, img: Image) -> Image:
        return F.center_crop(img, self.size)


class Pad(Transform):
    """Pad all sides, (left and right, top and bottom) or (left, top, right, bottom)."""

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Image) -> Image:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """Shades of grey, in one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Image) -> Image:
        return F.rgb_to_grayscale(img, self.num_output_channels)
