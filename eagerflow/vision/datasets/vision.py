"""What the image datasets share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.memory.exchange import peek
from eagerflow._core.values.tensor import Tensor
from eagerflow._former_names import with_prefixes
from eagerflow._ops.create.from_data import tensor
from eagerflow.utils.data import Dataset
from eagerflow.vision._images import pillow
from eagerflow.vision.transforms import Compose, Normalize, ToTensor
from eagerflow.vision.transforms._convert import scaled_bytes

__all__ = ["VisionDataset"]

_Transform = Callable[..., Any] | None


class VisionDataset(Dataset[Any]):
    """A dataset with a `transform` for images and a `target_transform`, or `transforms` for both at once."""

    def __init__(
        self,
        root: Any = None,
        transforms: _Transform = None,
        transform: _Transform = None,
        target_transform: _Transform = None,
    ) -> None:
        separate = transform is not None or target_transform is not None
        if transforms is not None and separate:
            raise ValueError("VisionDataset: give transforms, or transform and target_transform, not both")
        self.root = os.path.expanduser(root) if isinstance(root, (str, os.PathLike)) else root
        self.transform, self.target_transform = transform, target_transform
        self._ef_joint = transforms

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_prefixes(state, "_joint"))

    @property
    def transforms(self) -> _Transform:
        """A function of the image and the target together, or None."""
        separate = self.transform is not None or self.target_transform is not None
        return self._ef_joint or (self._ef_transformed if separate else None)

    @transforms.setter
    def transforms(self, value: _Transform) -> None:
        self._ef_joint = value

    def _ef_transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} samples, root={self.root!r}, transform={self.transform})"


def _array(values: Any) -> Any:
    return peek(values) if isinstance(values, Tensor) else values


class _InMemory(VisionDataset):
    """Images as bytes in `data`, of shape (N, H, W) or (N, H, W, 3), with their labels in `targets`."""

    data: Any
    targets: Any
    classes: list[str]

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        # A copy, since Pillow may keep the memory that it is given.
        image = pillow().fromarray(_array(self.data)[index].copy())
        return self._ef_transformed(image, int(_array(self.targets)[index]))

    def _ef_collated(self, indices: list[int]) -> list[Tensor] | None:
        """ToTensor and Normalize do the same to a whole batch, with no detour through Pillow."""
        steps: Any = self.transform.transforms if type(self.transform) is Compose else [self.transform]
        data, targets = _array(self.data), _array(self.targets)
        if (
            [type(step) for step in steps] not in ([ToTensor], [ToTensor, Normalize])
            or self.target_transform is not None
            or getattr(data, "dtype", None) != np.uint8
        ):
            return None
        pixels = data[indices]
        images = scaled_bytes(pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2))
        labels = (
            targets[indices] if isinstance(targets, np.ndarray) else [int(targets[each]) for each in indices]
        )
        return [steps[1](images) if len(steps) > 1 else images, tensor(labels, dtype=ef.int64)]
