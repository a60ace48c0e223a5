"""Random transforms. All draw from eagerflow's default generator; a batch gets one draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import ones
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.create.random import rand, randn, randperm
from eagerflow.vision._images import Image
from eagerflow.vision.transforms import functional as F
from eagerflow.vision.transforms._colour import without_colour
from eagerflow.vision.transforms._fixed import Transform
from eagerflow.vision.transforms._geometry import BILINEAR, NEAREST, as_list, as_mode, as_pair

__all__ = [
    "ColorJitter",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomOrder",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
]

Range = Sequence[float]
_ATTEMPTS = 10


def _uniform(low: float = 0.0, high: float = 1.0) -> float:
    return low + (high - low) * rand((), dtype=ef.float32).item()


def _up_to(last: int) -> int:
    return int(_uniform() * (last + 1))


def _range(
    name: str, value: Any, middle: float = 0, least: float = -math.inf, most: float = math.inf
) -> Range:
    """(low, high), from itself or from the distance to either side of `middle`."""
    bounds = as_list(value)
    if len(bounds) == 1:
        bounds = [max(middle - bounds[0], least), middle + bounds[0]]
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(
            f"{name} should be a non-negative number or (low, high), within [{least}, {most}], got {value}"
        )
    return float(bounds[0]), float(bounds[1])


def _random_shape(area: float, scale: Range, ratio: Range) -> tuple[int, int]:
    """Two sides that cover a share of `area` in `scale`; the first over the second is in `ratio`."""
    area, aspect = area * _uniform(*scale), math.exp(_uniform(*map(math.log, ratio)))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class _Sometimes(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p should be between 0 and 1, got {p}")
        self.p = p

    def _changed(self, img: Image) -> Image:
        raise NotImplementedError

    def forward(self, img: Image) -> Image:
        return self._changed(img) if _uniform() < self.p else img


class RandomHorizontalFlip(_Sometimes):
    """Swap left and right with probability `p`."""

    _changed = staticmethod(F.hflip)


class RandomVerticalFlip(_Sometimes):
    """Swap top and bottom with probability `p`."""

    _changed = staticmethod(F.vflip)


class RandomInvert(_Sometimes):
    """Take the negative with probability `p`."""

    _changed = staticmethod(F.invert)


class RandomGrayscale(_Sometimes):
    """Remove the colour with probability `p`, keeping the number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    _changed = staticmethod(without_colour)


class RandomApply(_Sometimes):
    """Apply all of `transforms` with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__(p)
        self.transforms = transforms

    def _changed(self, img: Image) -> Image:
        for transform in self.transforms:
            img = transform(img)
        return img


class RandomErasing(_Sometimes):
    """With probability `p`, fill a window of a tensor with `value`, or with noise if that is "random"."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Range = (0.02, 0.33),
        ratio: Range = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: value should be numbers or 'random', got {value!r}")
        self.scale, self.ratio = _range("scale", scale, least=0, most=1), ratio
        self.value, self.inplace = value, inplace

    def _changed(self, img: Tensor) -> Tensor:
        channels, height, width = F.get_dimensions(img)
        for _ in range(_ATTEMPTS):
            h, w = _random_shape(height * width, self.scale, self.ratio)
            if h < height and w < width:
                noisy = isinstance(self.value, str)
                value = randn(channels, h, w) if noisy else tensor(as_list(self.value)).view(-1, 1, 1)
                return F.erase(img, _up_to(height - h), _up_to(width - w), h, w, value, self.inplace)
        return img


class RandomChoice(Transform):
    """Apply one of `transforms`, chosen with weights `p`."""

    def __init__(self, transforms: Any, p: Range | None = None) -> None:
        super().__init__()
        if p is not None and len(p) != len(transforms):
            raise ValueError(f"RandomChoice: expected {len(transforms)} weights, got {len(p)}")
        self.transforms, self.p = transforms, p

    def forward(self, *args: Any) -> Any:
        weights = ones(len(self.transforms)) if self.p is None else tensor(self.p, dtype=ef.float64)
        return self.transforms[int(ef.multinomial(weights, 1))](*args)


class RandomOrder(Transform):
    """Apply `transforms` in a random order."""

    def __init__(self, transforms: Any) -> None:
        super().__init__()
        self.transforms = transforms

    def forward(self, img: Image) -> Image:
        for position in randperm(len(self.transforms)).tolist():
            img = self.transforms[position](img)
        return img


class RandomCrop(Transform):
    """A window of `size` at a random place, after any padding."""

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = as_pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Image, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        """A random (top, left, height, width)."""
        (_, height, width), (h, w) = F.get_dimensions(img), output_size
        if h > height or w > width:
            raise ValueError(
                f"RandomCrop: {(h, w)} is larger than the image, {(height, width)}; set pad_if_needed"
            )
        return _up_to(height - h), _up_to(width - w), h, w

    def forward(self, img: Image) -> Image:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            missing = [max(wanted - side, 0) for wanted, side in zip(self.size[::-1], F.get_image_size(img))]
            img = F.pad(img, missing, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A window with a random share of the area and a random ratio of width to height, resized to `size`."""

    def __init__(
        self,
        size: Any,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: Any = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = as_pair(size), scale, ratio
        self.interpolation, self.antialias = as_mode(interpolation), antialias

    @staticmethod
    def get_params(img: Image, scale: Range, ratio: Range) -> tuple[int, int, int, int]:
        """A random (top, left, height, width); failing that, the largest central one that `ratio` allows."""
        _, height, width = F.get_dimensions(img)
        for _ in range(_ATTEMPTS):
            w, h = _random_shape(height * width, scale, ratio)
            if 0 < h <= height and 0 < w <= width:
                return _up_to(height - h), _up_to(width - w), h, w
        h, w = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
        return (height - h) // 2, (width - w) // 2, h, w

    def forward(self, img: Image) -> Image:
        window = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *window, self.size, self.interpolation, self.antialias)


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order."""

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        super().__init__()
        self.brightness = _range("brightness", brightness, 1, 0) if brightness else None
        self.contrast = _range("contrast", contrast, 1, 0) if contrast else None
        self.saturation = _range("saturation", saturation, 1, 0) if saturation else None
        self.hue = _range("hue", hue, 0, -0.5, 0.5) if hue else None

    @staticmethod
    def get_params(
        brightness: Range | None, contrast: Range | None, saturation: Range | None, hue: Range | None
    ) -> tuple[Any, ...]:
        """A random order, then the four factors."""
        ranges = brightness, contrast, saturation, hue
        return randperm(4), *(None if each is None else _uniform(*each) for each in ranges)

    def forward(self, img: Image) -> Image:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        changes = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
        for position in order.tolist():
            if factors[position] is not None:
                img = changes[position](img, factors[position])
        return img


class RandomRotation(Transform):
    """Turn by a random angle: up to `degrees` either way, or in (low, high)."""

    def __init__(
        self,
        degrees: Any,
        interpolation: Any = NEAREST,
        expand: bool = False,
        center: Range | None = None,
        fill: Any = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = _range("degrees", degrees), as_mode(interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Range) -> float:
        """A random angle."""
        return _uniform(*degrees)

    def forward(self, img: Image) -> Image:
        return F.rotate(
            img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill
        )


class RandomAffine(Transform):
    """Turn, shift, scale and shear at random. `translate` holds the largest shares of width and height."""

    def __init__(
        self,
        degrees: Any,
        translate: Range | None = None,
        scale: Range | None = None,
        shear: Any = None,
        interpolation: Any = NEAREST,
        fill: Any = 0,
        center: Range | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and (len(translate) != 2 or not all(0 <= each <= 1 for each in translate)):
            raise ValueError(f"RandomAffine: translate should be two numbers from 0 to 1, got {translate}")
        if scale is not None and (len(scale) != 2 or min(scale) <= 0):
            raise ValueError(f"RandomAffine: scale should be two positive numbers, got {scale}")
        self.degrees, self.translate, self.scale = _range("degrees", degrees), translate, scale
        self.shear = shear if shear is None or len(as_list(shear)) == 4 else _range("shear", shear)
        self.interpolation, self.fill, self.center = as_mode(interpolation), fill, center

    @staticmethod
    def get_params(
        degrees: Range,
        translate: Range | None,
        scale_ranges: Range | None,
        shears: Range | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, float]]:
        """A random angle, shift, scale and shear for an image of (width, height)."""
        shift = tuple(
            round(_uniform(-share, share) * side) for share, side in zip(translate or (0, 0), img_size)
        )
        slants = [*(shears or ()), 0, 0, 0, 0]
        shear = _uniform(*slants[:2]), _uniform(*slants[2:4])
        return _uniform(*degrees), shift, _uniform(*scale_ranges or (1, 1)), shear

    def forward(self, img: Image) -> Image:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)
