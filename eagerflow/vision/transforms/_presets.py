"""What published weights expect to be done to an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import is_pil
from eagerflow.vision.transforms import functional as F

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ObjectDetection(nn.Module):
    """Gives a float tensor from 0 to 1."""

    def forward(self, img: Any) -> Tensor:
        return F.convert_image_dtype(F.pil_to_tensor(img) if is_pil(img) else img)


class SemanticSegmentation(ObjectDetection):
    """Resizes the shorter side, and normalises."""

    def __init__(
        self,
        *,
        resize_size: int | None,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.resize_size, self.mean, self.std = (
            None if resize_size is None else [resize_size],
            list(mean),
            list(std),
        )
        self.interpolation, self.antialias = F.InterpolationMode(interpolation), antialias

    def _ef_fitted(self, img: Any) -> Any:
        return (
            img
            if self.resize_size is None
            else F.resize(img, self.resize_size, self.interpolation, antialias=self.antialias)
        )

    def forward(self, img: Any) -> Tensor:
        return F.normalize(super().forward(self._ef_fitted(img)), self.mean, self.std)

    def extra_repr(self) -> str:
        shown = ("crop_size", "resize_size", "mean", "std", "interpolation")
        return "\n".join(f"{name}={vars(self)[name]}" for name in shown if name in vars(self))


class ImageClassification(SemanticSegmentation):
    """Resizes the shorter side, crops the centre, and normalises."""

    def __init__(self, *, crop_size: int, resize_size: int = 256, **options: Any) -> None:
        super().__init__(resize_size=resize_size, **options)
        self.crop_size = [crop_size]

    def _ef_fitted(self, img: Any) -> Any:
        return F.center_crop(super()._ef_fitted(img), self.crop_size)
