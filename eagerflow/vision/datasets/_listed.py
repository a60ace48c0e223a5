"""What the data sets that are lists of files share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from eagerflow.utils._extras import require
from eagerflow.vision._images import Image, pillow
from eagerflow.vision.datasets.folder import default_loader
from eagerflow.vision.datasets.vision import VisionDataset

Root = str | Path
Loader = Callable[[Any], Any]


def one_of(name: str, value: Any, known: Collection[Any]) -> Any:
    if value not in list(known):
        raise ValueError(f"Unknown value {value!r} for argument {name}; expected one of {list(known)}")
    return value


def some_of(name: str, values: str | Sequence[str], known: Collection[str]) -> list[str]:
    return [one_of(name, each, known) for each in ([values] if isinstance(values, str) else values)]


def together(targets: list[Any]) -> Any:
    return tuple(targets) if len(targets) > 1 else targets[0] if targets else None


def lines(path: Path) -> list[str]:
    return [each.strip() for each in path.read_text(encoding="utf-8").split("\n") if each.strip()]


def matching(folder: Path, pattern: str) -> list[Path]:
    """In the order of their names, without hidden files."""
    return sorted((each for each in folder.glob(pattern) if each.name[0] != "."), key=str)


def as_it_is(path: Root) -> Image:
    with pillow().open(path) as image:
        image.load()
        return image


def matlab(file: Any, squeeze: bool = True) -> Any:
    return require("scipy.io", "scipy", "a data set in MATLAB's format").loadmat(file, squeeze_me=squeeze)


class Listed(VisionDataset):
    """`_ef_samples` has the path of each image with its target, or with what `_ef_target` reads that from."""

    _ef_samples: list[tuple[Any, Any]]
    loader: Loader = staticmethod(default_loader)

    def _ef_name(self, classes: Iterable[Any]) -> dict[Any, int]:
        self.classes = list(classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        return self.class_to_idx

    def _ef_target(self, noted: Any) -> Any:
        return noted

    # Programs read these two of torchvision's, to weigh the classes.
    @property
    def _image_files(self) -> list[Any]:
        return [path for path, _ in self._ef_samples]

    @property
    def _labels(self) -> list[Any]:
        return [target for _, target in self._ef_samples]

    def __len__(self) -> int:
        return len(self._ef_samples)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, noted = self._ef_samples[index]
        sample = self.loader(path), self._ef_target(noted)
        return sample if self.transforms is None else self.transforms(*sample)
