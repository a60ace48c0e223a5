"""Transforms that draw no random numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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
    "FiveCrop",
    "Grayscale",
    "Lambda",
    "LinearTransformation",
    "Normalize",
    "PILToTensor",
    "Pad",
    "Resize",
    "TenCrop",
    "ToPILImage",
    "ToTensor",
]

Params = dict[str, Any]


class Transform(nn.Module):
    """A module that shows its settings. It draws once and changes each input; `v2` has several inputs."""

    _ef_sized = False  # whether the draws depend on the image's size

    def _ef_happens(self) -> bool:
        return True

    def _ef_drawn(self, img: Image) -> Params:
        return {}

    def _ef_changed(self, img: Image, params: Params) -> Any:
        raise NotImplementedError

    def _call_kernel(self, function: Callable[..., Any], img: Image, *args: Any, **kwargs: Any) -> Any:
        return function(img, *args, **kwargs)

    def _ef_fill_for(self, img: Image) -> Any:
        return self.fill

    def forward(self, img: Image) -> Any:
        return self._ef_changed(img, self._ef_drawn(img)) if self._ef_happens() else img

    def extra_repr(self) -> str:
        settings = (item for item in vars(self).items() if item[0] != "training" and item[0][0] != "_")
        return ", ".join(f"{name}={value}" for name, value in settings if not isinstance(value, nn.Module))


def chained(transforms: Iterable[Callable[..., Any]], inputs: tuple[Any, ...]) -> Any:
    """Several inputs stay several arguments."""
    result = inputs if len(inputs) > 1 else inputs[0]
    for transform in transforms:
        result = transform(*result) if len(inputs) > 1 else transform(result)
    return result


class Compose:
    """Any callables, applied in order."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Image) -> Any:
        return chained(self.transforms, (img,))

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

    def __init__(self, dtype: ef.dtype = ef.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.convert_image_dtype, img, self.dtype)

    def forward(self, image: Image) -> Any:
        return super().forward(image)


class Normalize(Transform):
    """`(tensor - mean) / std`, channel by channel."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.normalize, img, self.mean, self.std, self.inplace)

    def forward(self, tensor: Image) -> Any:
        return super().forward(tensor)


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
        as_pair(max_size if size is None else size)
        self.size, self.interpolation = size, as_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.resize, img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = as_pair(size)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.center_crop, img, self.size)


class Pad(Transform):
    """Pad all sides, (left and right, top and bottom) or (left, top, right, bottom)."""

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.pad, img, self.padding, self._ef_fill_for(img), self.padding_mode)


class Grayscale(Transform):
    """Shades of grey, in one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.rgb_to_grayscale, img, self.num_output_channels)


class FiveCrop(Transform):
    """The four corners and the middle, as a tuple."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = as_pair(size)

    def _ef_changed(self, img: Image, params: Params) -> Any:
        return self._call_kernel(F.five_crop, img, self.size)


class TenCrop(Transform):
    """`FiveCrop` of the image and of its mirror image."""

    def __init__(self, size: Any, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size, self.vertical_flip = as_pair(size), vertical_flip

    def _ef_changed(self, img: Image, params: Params) -> Any:
        return self._call_kernel(F.ten_crop, img, self.size, self.vertical_flip)


class LinearTransformation(Transform):
    """Each image as a row, less `mean_vector`, times a square matrix."""

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        super().__init__()
        if transformation_matrix.shape != (len(mean_vector),) * 2:
            raise ValueError(
                f"LinearTransformation: expected a matrix of shape {(len(mean_vector),) * 2}, got "
                f"{tuple(transformation_matrix.shape)}"
            )
        self.transformation_matrix, self.mean_vector = transformation_matrix, mean_vector

    def _ef_multiplied(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            raise TypeError(f"LinearTransformation: expected a tensor, got {type(img).__name__}")
        if img.shape[-3:].numel() != len(self.mean_vector):
            raise ValueError(
                f"LinearTransformation: expected images of {len(self.mean_vector)} values, got shape "
                f"{tuple(img.shape)}"
            )
        rows = img.flatten(-3) - self.mean_vector
        return (rows @ self.transformation_matrix.to(rows.dtype)).view(img.shape)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(self._ef_multiplied, img)
