"""Noise, for trying a program without data."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._ops.create.random import randint
from eagerflow.vision.datasets.vision import VisionDataset, _Transform
from eagerflow.vision.transforms.functional import to_pil_image

__all__ = ["FakeData"]


class FakeData(VisionDataset):
    """Random images and labels. Each depends only on its index plus `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: Sequence[int] = (3, 224, 224),
        num_classes: int = 10,
        transform: _Transform = None,
        target_transform: _Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if not -self.size <= index < self.size:
            raise IndexError(f"FakeData: index {index} is out of range for {self.size} samples")
        generator = ef.Generator().manual_seed(operator.index(index) % self.size + self.random_offset)
        pixels = randint(256, tuple(self.image_size), dtype=ef.uint8, generator=generator)
        return self._ef_transformed(
            to_pil_image(pixels), int(randint(self.num_classes, (), generator=generator))
        )

    def __len__(self) -> int:
        return self.size
