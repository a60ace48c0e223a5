"""Augmentation by operations picked at random from a table, each at one of several magnitudes."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import Image, restored, white
from eagerflow.vision.transforms import functional as F
from eagerflow.vision.transforms._convert import through_tensor
from eagerflow.vision.transforms._draws import one_of, size_of, uniform, up_to
from eagerflow.vision.transforms._fixed import Params, Transform
from eagerflow.vision.transforms._geometry import BILINEAR, NEAREST, as_mode
from eagerflow.vision.transforms._policies import POLICIES

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCEMENTS = {
    "Brightness": F.adjust_brightness,
    "Color": F.adjust_saturation,
    "Contrast": F.adjust_contrast,
    "Sharpness": F.adjust_sharpness,
}
_TONES = ("Posterize", "Solarize", "AutoContrast", "Equalize")
_OPERATIONS = ("Identity", *_WARPS, *_ENHANCEMENTS, *_TONES)
_WITHOUT_MAGNITUDE = {
    "Identity": lambda img: img,
    "AutoContrast": F.autocontrast,
    "Equalize": F.equalize,
    "Invert": F.invert,
}
_Step = tuple[str, float]  # an operation, and its share of the greatest magnitude, with a sign


class _Extremes(NamedTuple):
    shear: float = 0.3
    shift_share: float = 150 / 331
    shift_pixels: float = 0
    degrees: float = 30
    enhancement: float = 0.9
    bits: tuple[int, int] = (8, 4)


def _step(name: str, magnitude: int, bins: int) -> _Step:
    return name, magnitude / max(bins - 1, 1) * (1 if name in _TONES else one_of((1, -1)))


class _Augmentation(Transform):
    _ef_extremes = _Extremes()

    def __init__(self, interpolation: Any, fill: Any) -> None:
        super().__init__()
        self.interpolation, self.fill = as_mode(interpolation), fill

    def _ef_steps(self) -> list[_Step]:
        raise NotImplementedError

    def _ef_warped(self, img: Image, name: str, share: float, fill: Any) -> Image:
        most, axis = self._ef_extremes, [name.endswith("X"), name.endswith("Y")]
        if name == "Rotate":
            return F.rotate(img, share * most.degrees, self.interpolation, fill=fill)
        if name.startswith("Shear"):
            slants = [math.degrees(math.atan(share * most.shear)) * each for each in axis]
            return F.affine(img, 0, (0, 0), 1, slants, self.interpolation, fill, center=(0, 0))
        reach = [most.shift_pixels + most.shift_share * side for side in size_of(img)[::-1]]
        shifts = [int(share * far) * each for far, each in zip(reach, axis)]
        return F.affine(img, 0, shifts, 1, 0, self.interpolation, fill)

    def _ef_after(self, img: Image, steps: Sequence[_Step], fill: Any) -> Image:
        for name, share in steps:
            if name in _WARPS:
                img = self._ef_warped(img, name, share, fill)
            elif name in _ENHANCEMENTS:
                img = _ENHANCEMENTS[name](img, 1 + share * self._ef_extremes.enhancement)
            elif name == "Posterize":
                most, least = self._ef_extremes.bits
                img = F.posterize(img, most - round(share * (most - least)))
            elif name == "Solarize":
                img = F.solarize(img, (1 - share) * (white(img.dtype) if isinstance(img, Tensor) else 255))
            else:
                img = _WITHOUT_MAGNITUDE[name](img)
        return img

    def _ef_drawn(self, img: Image) -> Params:
        return {"steps": self._ef_steps()}

    def _ef_changed(self, img: Image, params: Params) -> Image:
        return self._call_kernel(self._ef_after, img, params["steps"], self._ef_fill_for(img))


class AutoAugmentPolicy(enum.Enum):
    """The data set on which a policy was learned."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class AutoAugment(_Augmentation):
    """One of a learned policy's 25 pairs of operations."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Any = NEAREST,
        fill: Any = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.policy = AutoAugmentPolicy(policy)

    def _ef_steps(self) -> list[_Step]:
        words = one_of(POLICIES[self.policy.value].split("|")).split()
        pair = words[:3], words[3:]
        return [_step(name, int(magnitude), 10) for name, p, magnitude in pair if uniform() < float(p)]


class RandAugment(_Augmentation):
    """`num_ops` random operations, all at one `magnitude` below `num_magnitude_bins`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = NEAREST,
        fill: Any = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if num_ops < 0 or not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(
                f"RandAugment: expected num_ops >= 0 and a magnitude from 0 to {num_magnitude_bins - 1}, got "
                f"{num_ops} and {magnitude}"
            )
        self.num_ops, self.magnitude, self.num_magnitude_bins = num_ops, magnitude, num_magnitude_bins

    def _ef_steps(self) -> list[_Step]:
        return [
            _step(one_of(_OPERATIONS), self.magnitude, self.num_magnitude_bins) for _ in range(self.num_ops)
        ]


class TrivialAugmentWide(_Augmentation):
    """One random operation, at a random magnitude from a wide range."""

    _ef_extremes = _Extremes(
        shear=0.99, shift_share=0, shift_pixels=32, degrees=135, enhancement=0.99, bits=(8, 2)
    )

    def __init__(self, num_magnitude_bins: int = 31, interpolation: Any = NEAREST, fill: Any = None) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = num_magnitude_bins

    def _ef_steps(self) -> list[_Step]:
        return [_step(one_of(_OPERATIONS), up_to(self.num_magnitude_bins - 1), self.num_magnitude_bins)]


class AugMix(_Augmentation):
    """A random blend of the image and `mixture_width` chains of operations, by default 1 to 3 deep."""

    _ef_extremes = _Extremes(shift_share=1 / 3, bits=(4, 0))

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Any = BILINEAR,
        fill: Any = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not 1 <= severity <= 10:
            raise ValueError(f"AugMix: severity should be from 1 to 10, got {severity}")
        self.severity, self.mixture_width, self.chain_depth = severity, mixture_width, chain_depth
        self.alpha, self.all_ops = alpha, all_ops

    def _ef_steps(self) -> list[_Step]:
        names = (*_WARPS, *_TONES, *(_ENHANCEMENTS if self.all_ops else ()))
        depth = self.chain_depth if self.chain_depth > 0 else 1 + up_to(2)
        return [_step(one_of(names), up_to(self.severity - 1), 10) for _ in range(depth)]

    def _ef_drawn(self, img: Image) -> Params:
        return {"chains": [self._ef_steps() for _ in range(self.mixture_width)]}

    def _ef_mixed(self, img: Tensor, chains: Sequence[Sequence[_Step]], fill: Any, dims: int) -> Tensor:
        """Each sample, of `dims` dimensions, has weights of its own."""

        def shares(count: int) -> tuple[Tensor, ...]:
            batch = img.shape[:-dims]
            drawn = ef.distributions.Dirichlet(
                ef.full((count,), float(self.alpha), device=img.device)
            ).sample(batch)
            return drawn.view(*batch, *[1] * (img.ndim - len(batch)), count).unbind(-1)

        kept, changed = shares(2)
        blend = sum(
            share * self._ef_after(img, chain, fill) for share, chain in zip(shares(len(chains)), chains)
        )
        return restored(kept * img + changed * blend, img.dtype)

    def _ef_changed(self, img: Image, params: Params) -> Image:
        dims = max(getattr(img, "_ef_least_dims", 0), 3)  # a Video has frames too
        return self._call_kernel(
            through_tensor(self._ef_mixed), img, params["chains"], self._ef_fill_for(img), dims
        )
