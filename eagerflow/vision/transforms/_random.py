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
from eagerflow.vision.transforms._draws import Range, as_range, size_of, uniform, up_to
from eagerflow.vision.transforms._fixed import Params, Transform, chained
from eagerflow.vision.transforms._geometry import BILINEAR, NEAREST, as_list, as_mode, as_pair, four_sides
from eagerflow.vision.transforms._warps import perspective_source

__all__ = [
    "ColorJitter",
    "ElasticTransform",
    "GaussianBlur",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomOrder",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
]

_ATTEMPTS = 10
WINDOW = ("top", "left", "height", "width")
JITTERS = {
    "brightness_factor": F.adjust_brightness,
    "contrast_factor": F.adjust_contrast,
    "saturation_factor": F.adjust_saturation,
    "hue_factor": F.adjust_hue,
}


def _random_shape(area: float, scale: Range, ratio: Range) -> tuple[int, int]:
    """Two sides that cover a share of `area` in `scale`; the first over the second is in `ratio`."""
    area, aspect = area * uniform(*scale), math.exp(uniform(*map(math.log, ratio)))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class Sometimes(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p should be between 0 and 1, got {p}")
        self.p = p

    def _ef_happens(self) -> bool:
        return uniform() < self.p


class RandomHorizontalFlip(Sometimes):
    """Swap left and right with probability `p`."""

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.hflip, img)


class RandomVerticalFlip(Sometimes):
    """Swap top and bottom with probability `p`."""

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.vflip, img)


class RandomInvert(Sometimes):
    """Take the negative with probability `p`."""

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.invert, img)


class RandomGrayscale(Sometimes):
    """Remove the colour with probability `p`, keeping the number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(without_colour, img)


class RandomApply(Sometimes):
    """Apply all of `transforms` with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__(p)
        self.transforms = transforms

    def forward(self, *inputs: Any) -> Any:
        return chained(self.transforms if self._ef_happens() else (), inputs)


class RandomErasing(Sometimes):
    """With probability `p`, fill a window of a tensor with `value`, or with noise if that is "random"."""

    _ef_sized = True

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
        self.scale, self.ratio = as_range("scale", scale, least=0, most=1), ratio
        self.value, self.inplace = value, inplace

    @staticmethod
    def get_params(
        img: Image, scale: Range, ratio: Range, value: Any = None
    ) -> tuple[int, int, int, int, Any]:
        """A random (top, left, height, width) and its values, by default noise. If none fits, the image."""
        channels, height, width = F.get_dimensions(img)
        for _ in range(_ATTEMPTS):
            h, w = _random_shape(height * width, scale, ratio)
            if h < height and w < width:
                values = randn(channels, h, w) if value is None else tensor(as_list(value)).view(-1, 1, 1)
                return up_to(height - h), up_to(width - w), h, w, values
        return 0, 0, height, width, img

    def _ef_drawn(self, img: Image) -> Params:
        *window, values = self.get_params(
            img, self.scale, self.ratio, None if isinstance(self.value, str) else self.value
        )
        return dict(zip("ijhw", window), v=None if values is img else values)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return img if params["v"] is None else self._call_kernel(F.erase, img, **params, inplace=self.inplace)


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

    def forward(self, *inputs: Any) -> Any:
        return chained([self.transforms[each] for each in randperm(len(self.transforms)).tolist()], inputs)


class RandomCrop(Transform):
    """A window of `size` at a random place, after any padding."""

    _ef_sized = True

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
        (height, width), (h, w) = size_of(img), output_size
        if h > height or w > width:
            raise ValueError(
                f"RandomCrop: {(h, w)} is larger than the image, {(height, width)}; set pad_if_needed"
            )
        return up_to(height - h), up_to(width - w), h, w

    def _ef_drawn(self, img: Image) -> Params:
        sides = four_sides(0 if self.padding is None else self.padding)
        height, width = (side + sum(sides[start::2]) for side, start in zip(size_of(img), (1, 0)))
        missing = [
            max(wanted - side, 0) * self.pad_if_needed for wanted, side in zip(self.size, (height, width))
        ]
        paddings = [each for each in (sides, missing[::-1]) if any(each)]
        if paddings:
            img = ef.empty(height + 2 * missing[0], width + 2 * missing[1], device="meta")
        return dict(zip(WINDOW, self.get_params(img, self.size)), paddings=paddings)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        for padding in params["paddings"]:
            img = self._call_kernel(F.pad, img, padding, self._ef_fill_for(img), self.padding_mode)
        return self._call_kernel(F.crop, img, *(params[key] for key in WINDOW))


class RandomResizedCrop(Transform):
    """A window with a random share of the area and a random ratio of width to height, resized to `size`."""

    _ef_sized = True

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
        height, width = size_of(img)
        for _ in range(_ATTEMPTS):
            w, h = _random_shape(height * width, scale, ratio)
            if 0 < h <= height and 0 < w <= width:
                return up_to(height - h), up_to(width - w), h, w
        h, w = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
        return (height - h) // 2, (width - w) // 2, h, w

    def _ef_drawn(self, img: Image) -> Params:
        return dict(zip(WINDOW, self.get_params(img, self.scale, self.ratio)))

    def _ef_changed(self, img: Image, params: Params) -> Image:
        window = (params[key] for key in WINDOW)
        return self._call_kernel(F.resized_crop, img, *window, self.size, self.interpolation, self.antialias)


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order."""

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        super().__init__()
        self.brightness = as_range("brightness", brightness, 1, 0) if brightness else None
        self.contrast = as_range("contrast", contrast, 1, 0) if contrast else None
        self.saturation = as_range("saturation", saturation, 1, 0) if saturation else None
        self.hue = as_range("hue", hue, 0, -0.5, 0.5) if hue else None

    @staticmethod
    def get_params(
        brightness: Range | None, contrast: Range | None, saturation: Range | None, hue: Range | None
    ) -> tuple[Any, ...]:
        """A random order, then the four factors."""
        ranges = brightness, contrast, saturation, hue
        return randperm(4), *(None if each is None else uniform(*each) for each in ranges)

    def _ef_drawn(self, img: Image) -> Params:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        return dict(zip(JITTERS, factors), fn_idx=order)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        for position in params["fn_idx"].tolist():
            key, change = list(JITTERS.items())[position]
            if params[key] is not None:
                img = self._call_kernel(change, img, params[key])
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
        self.degrees, self.interpolation = as_range("degrees", degrees), as_mode(interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Range) -> float:
        """A random angle."""
        return uniform(*degrees)

    def _ef_drawn(self, img: Image) -> Params:
        return {"angle": self.get_params(self.degrees)}

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(
            F.rotate,
            img,
            params["angle"],
            self.interpolation,
            self.expand,
            self.center,
            self._ef_fill_for(img),
        )


class RandomAffine(Transform):
    """Turn, shift, scale and shear at random. `translate` holds the largest shares of width and height."""

    _ef_sized = True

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
        self.degrees, self.translate, self.scale = as_range("degrees", degrees), translate, scale
        self.shear = shear if shear is None or len(as_list(shear)) == 4 else as_range("shear", shear)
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
            round(uniform(-share, share) * side) for share, side in zip(translate or (0, 0), img_size)
        )
        slants = [*(shears or ()), 0, 0, 0, 0]
        shear = uniform(*slants[:2]), uniform(*slants[2:4])
        return uniform(*degrees), shift, uniform(*scale_ranges or (1, 1)), shear

    def _ef_drawn(self, img: Image) -> Params:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, size_of(img)[::-1])
        return dict(zip(("angle", "translate", "scale", "shear"), drawn))

    def _ef_changed(self, img: Image, params: Params) -> Image:
        settings = {
            "interpolation": self.interpolation,
            "fill": self._ef_fill_for(img),
            "center": self.center,
        }
        return self._call_kernel(F.affine, img, **params, **settings)


class RandomPerspective(Sometimes):
    """With probability `p`, move each corner inwards by up to `distortion_scale` of the way to the middle."""

    _ef_sized = True

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Any = BILINEAR, fill: Any = 0
    ) -> None:
        super().__init__(p)
        if not 0 <= distortion_scale <= 1:
            raise ValueError(
                f"RandomPerspective: distortion_scale should be from 0 to 1, got {distortion_scale}"
            )
        self.distortion_scale, self.interpolation, self.fill = distortion_scale, as_mode(interpolation), fill

    @staticmethod
    def get_params(
        width: int, height: int, distortion_scale: float
    ) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, clockwise from the top left, and where they go."""
        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        reach = [int(distortion_scale * (side // 2)) for side in (width, height)]
        return corners, [[abs(at - up_to(most)) for at, most in zip(corner, reach)] for corner in corners]

    def _ef_drawn(self, img: Image) -> Params:
        height, width = size_of(img)
        source = perspective_source(*self.get_params(width, height, self.distortion_scale), None)
        return {"coefficients": source.ravel().tolist()[:8]}

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(
            F.perspective, img, None, None, self.interpolation, self._ef_fill_for(img), **params
        )


class ElasticTransform(Transform):
    """Shift the pixels by noise of strength `alpha`, blurred by `sigma`. Each is one number, or (x, y)."""

    _ef_sized = True

    def __init__(
        self, alpha: Any = 50.0, sigma: Any = 5.0, interpolation: Any = BILINEAR, fill: Any = 0
    ) -> None:
        super().__init__()
        self.alpha, self.sigma = ([float(as_list(each)[at]) for at in (0, -1)] for each in (alpha, sigma))
        self.interpolation, self.fill = as_mode(interpolation), fill

    @staticmethod
    def get_params(alpha: Range, sigma: Range, size: Sequence[int]) -> Tensor:
        """A random displacement (1, H, W, 2) for an image of (height, width)."""
        shifts = []
        for strength, blur, side in zip(alpha, sigma, size[::-1]):
            noise = rand(1, *size) * 2 - 1
            shifts.append(
                (F.gaussian_blur(noise, int(8 * blur + 1) | 1, blur) if blur > 0 else noise) * strength / side
            )
        return ef.stack(shifts, -1)

    def _ef_drawn(self, img: Image) -> Params:
        return {"displacement": self.get_params(self.alpha, self.sigma, size_of(img))}

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(
            F.elastic_transform, img, params["displacement"], self.interpolation, self._ef_fill_for(img)
        )


class GaussianBlur(Transform):
    """Blur with a `sigma` that is given, or drawn from (low, high)."""

    def __init__(self, kernel_size: Any, sigma: Any = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size, self.sigma = as_pair(kernel_size), (as_list(sigma)[0], as_list(sigma)[-1])
        if (
            any(side < 0 or side % 2 == 0 for side in self.kernel_size)
            or not 0 < self.sigma[0] <= self.sigma[1]
        ):
            raise ValueError(
                "GaussianBlur: expected an odd positive kernel_size and a positive sigma or (low, high), got "
                f"{kernel_size} and {sigma}"
            )

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A random sigma."""
        return uniform(sigma_min, sigma_max)

    def _ef_drawn(self, img: Image) -> Params:
        return {"sigma": [self.get_params(*self.sigma)] * 2}

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.gaussian_blur, img, self.kernel_size, **params)


class RandomPosterize(Sometimes):
    """Keep only the highest `bits` of each level with probability `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.posterize, img, self.bits)


class RandomSolarize(Sometimes):
    """Invert the levels from `threshold` up with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.solarize, img, self.threshold)


class RandomAdjustSharpness(Sometimes):
    """Blur (below 1) or sharpen (above 1) with probability `p`."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.adjust_sharpness, img, self.sharpness_factor)


class RandomAutocontrast(Sometimes):
    """Stretch each channel from black to white with probability `p`."""

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.autocontrast, img)


class RandomEqualize(Sometimes):
    """Make the levels about equally frequent with probability `p`."""

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(F.equalize, img)
