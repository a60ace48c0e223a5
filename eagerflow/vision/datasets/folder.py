"""Datasets with a folder of files for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from eagerflow.vision._images import Image, pillow
from eagerflow.vision._modes import WHITE_16, from_levels, in_bytes, is_16_bit
from eagerflow.vision.datasets.vision import VisionDataset, _Transform

__all__ = [
    "IMG_EXTENSIONS",
    "DatasetFolder",
    "ImageFolder",
    "default_loader",
    "has_file_allowed_extension",
    "is_image_file",
    "pil_loader",
]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_BITS_TAG, _PHOTOMETRIC_TAG = 258, 262
_Extensions = str | tuple[str, ...]
_Filter = Callable[[str], bool] | None


def has_file_allowed_extension(filename: str, extensions: _Extensions) -> bool:
    """Whether the name has one of these endings, in any letter case."""
    endings = [extensions] if isinstance(extensions, str) else extensions
    return filename.lower().endswith(tuple(ending.lower() for ending in endings))


def is_image_file(filename: str) -> bool:
    """Whether the name ends like an image's."""
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def _at_full_scale(image: Image) -> Image:
    """Pillow leaves some deep files in a mode that does not tell their black and white."""
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return from_levels(np.asarray(image), "I;16")
    if image.format == "TIFF" and is_16_bit(image):
        levels = np.asarray(image) * (WHITE_16 / (2 ** image.tag_v2[_BITS_TAG][0] - 1))
        inverted = image.tag_v2.get(_PHOTOMETRIC_TAG) == 0
        return from_levels(WHITE_16 - levels if inverted else levels, "I;16")
    return image


def pil_loader(path: str | Path) -> Image:
    """The file as an RGB image. 16-bit levels are scaled to bytes, and transparency is dropped."""
    with pillow().open(path) as image:
        try:
            return in_bytes(str(path), _at_full_scale(image)).convert("RGB")
        except OSError as error:
            raise OSError(f"{path}: {error}") from error


default_loader = pil_loader


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _files(top: str) -> Iterator[str]:
    found = []
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if os.path.islink(folder) and folder != top:
            ancestors = {parent.resolve() for parent in Path(folder).parents}
            if Path(folder).resolve() in ancestors:  # a loop
                subfolders.clear()
                continue
        subfolders[:] = [name for name in subfolders if not _is_stray(name)]
        found += [(folder, name) for name in names if not _is_stray(name)]
    return (os.path.join(*each) for each in sorted(found))


class DatasetFolder(VisionDataset):
    """The files under `root/<class>/` that have one of `extensions`, or that `is_valid_file` accepts.

    Hidden files and folders are skipped.
    """

    def __init__(
        self,
        root: str | Path,
        loader: Callable[[str], Any],
        extensions: _Extensions | None = None,
        transform: _Transform = None,
        target_transform: _Transform = None,
        is_valid_file: _Filter = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        """The names of the classes in order, and the label of each."""
        classes = sorted(
            each.name for each in Path(directory).iterdir() if each.is_dir() and not _is_stray(each.name)
        )
        if not classes:
            raise FileNotFoundError(
                f"{directory} has no class folder; expected files like {directory}/cat/1.png"
            )
        return classes, {name: label for label, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: str | Path,
        class_to_idx: dict[str, int],
        extensions: _Extensions | None = None,
        is_valid_file: _Filter = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """The (path, label) of every sample."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("DatasetFolder: give either extensions or is_valid_file")
        valid = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
        samples = []
        for name, label in sorted(class_to_idx.items()):
            paths = list(filter(valid, _files(os.path.join(directory, name))))
            if not (paths or allow_empty):
                endings = f" ending in {extensions}" if extensions else ""
                raise FileNotFoundError(
                    f"found no valid file{endings} for the class {name!r}; allow_empty=True permits that"
                )
            samples += [(path, label) for path in paths]
        return samples

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._ef_transformed(self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """The images under `root/<class>/`, as RGB."""

    def __init__(
        self,
        root: str | Path,
        transform: _Transform = None,
        target_transform: _Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: _Filter = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
