"""Small images that are all read at once."""

from __future__ import annotations

import bz2
import csv
import os
import re
import string
from pathlib import Path
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow.vision._images import pillow
from eagerflow.vision.datasets._listed import (
    Root,
    lines,
    matlab,
    one_of,
)
from eagerflow.vision.datasets._sources import obtained
from eagerflow.vision.datasets.idx import DataError, _read
from eagerflow.vision.datasets.vision import VisionDataset, _InMemory, _Transform


class _Labelled(_InMemory):
    """Its targets are called `labels`, and colour images have their channels first."""

    labels: Any

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        pixels = self.data[index]
        image = pillow().fromarray(
            np.array(pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels, order="C")
        )
        return self._ef_transformed(image, int(self.labels[index]))

    def _ef_collated(self, indices: list[int]) -> None:
        return None


class SVHN(_Labelled):
    """House numbers of 32x32 pixels, where the digit 0 has the label 0. It needs SciPy."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.split = one_of("split", split, ("train", "test", "extra"))
        found = matlab(obtained(self.root, name := f"{split}_32x32.mat", download, name), squeeze=False)
        self.data, self.labels = found["X"].transpose(3, 2, 0, 1), found["y"].astype(np.int64).ravel() % 10


class STL10(_Labelled):
    """Photographs of 96x96 pixels. Unlabelled ones have -1, and `folds` picks one of ten parts of "train"."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        folds: int | None = None,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.split = one_of("split", split, ("train", "train+unlabeled", "unlabeled", "test"))
        self.folds = one_of("folds", folds, (None, *range(10)))
        folder, images, labels = obtained(self.root, "stl10_binary", download, "stl10_binary.tar.gz"), [], []
        for part in split.split("+"):
            pixels = np.fromfile(folder / f"{part}_X.bin", np.uint8).reshape(-1, 3, 96, 96).swapaxes(2, 3)
            own = (
                np.full(len(pixels), -1)
                if part == "unlabeled"
                else np.fromfile(folder / f"{part}_y.bin", np.uint8) - 1
            )
            if len(own) != len(pixels):
                raise DataError(f"{folder} has {len(pixels)} images but {len(own)} labels for {part!r}")
            if part == "train" and folds is not None:
                chosen = list(map(int, lines(folder / "fold_indices.txt")[folds].split()))
                pixels, own = pixels[chosen], own[chosen]
            images.append(pixels)
            labels.append(own)
        self.data, self.labels = (
            images[0] if len(images) == 1 else np.concatenate(images),
            np.concatenate(labels),
        )
        if (folder / "class_names.txt").exists():
            self.classes = lines(folder / "class_names.txt")


class SEMEION(_Labelled):
    """Handwritten digits of 16x16 pixels, each black or white."""

    def __init__(
        self,
        root: Root,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = True,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        rows = np.loadtxt(obtained(self.root, "semeion.data", download, "semeion.data"), ndmin=2)
        self.data, self.labels = (
            (rows[:, :256] * 255).astype(np.uint8).reshape(-1, 16, 16),
            rows[:, 256:].argmax(1),
        )


class USPS(_InMemory):
    """Handwritten digits of 16x16 pixels."""

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        name = "usps.bz2" if train else "usps.t.bz2"
        text = bz2.decompress(obtained(self.root, name, download, name).read_bytes()).decode()
        rows = np.loadtxt(re.sub(r"\d+:", "", text).splitlines(), np.float32, ndmin=2)
        self.data = ((rows[:, 1:] + 1) / 2 * 255).astype(np.uint8).reshape(-1, 16, 16)
        self.targets = [int(each) - 1 for each in rows[:, 0]]


class EMNIST(_InMemory):
    """Handwritten letters and digits in MNIST's format. As published, the images are transposed."""

    splits = ("byclass", "bymerge", "balanced", "letters", "digits", "mnist")

    def __init__(
        self,
        root: Root,
        split: str,
        train: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.split, self.train = one_of("split", split, self.splits), train
        self.raw_folder = folder = os.path.join(self.root, "EMNIST", "raw")
        arrays = []
        for kind, rank in ("images", 3), ("labels", 1):
            name = f"emnist-{split}-{'train' if train else 'test'}-{kind}-idx{rank}-ubyte"
            path = Path(folder, name)
            arrays.append(
                _read(
                    path if path.exists() else obtained(folder, f"gzip/{name}.gz", download, "gzip.zip"), kind
                )
            )
        if len(arrays[0]) != len(arrays[1]):
            raise DataError(f"{folder} has {len(arrays[0])} images but {len(arrays[1])} labels")
        self.data, self.targets = ef.tensor(arrays[0]), ef.tensor(arrays[1], dtype=ef.int64)
        capitals = string.digits + string.ascii_uppercase
        merged = capitals + "abdefghnqrt"  # the other small letters look like their capitals
        names = capitals + string.ascii_lowercase, merged, merged, ["N/A", *string.ascii_lowercase]
        self.classes = list(dict(zip(self.splits, names)).get(split, string.digits))


class FER2013(_InMemory):
    """Faces of 48x48 pixels, by emotion, from a table in `root/fer2013`. Those of test.csv have None."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: _Transform = None,
        target_transform: _Transform = None,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        names = "fer2013.csv", "icml_face_data.csv", f"{one_of('split', split, ('train', 'test'))}.csv"
        folder = Path(self.root, "fer2013")
        path = obtained(folder, next((each for each in names if (folder / each).exists()), names[-1]))
        table = csv.DictReader(lines(path), skipinitialspace=True)
        rows = [
            row for row in table if "Usage" not in row or (row["Usage"] == "Training") == (split == "train")
        ]
        self.data = np.array([np.array(row["pixels"].split(), np.uint8).reshape(48, 48) for row in rows])
        self.targets = [int(row["emotion"]) if "emotion" in row else None for row in rows]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._ef_transformed(pillow().fromarray(self.data[index].copy()), self.targets[index])


class MovingMNIST(VisionDataset):
    """Clips of moving digits, each (frames, 1, 64, 64). "train" has the frames before `split_ratio`."""

    def __init__(
        self,
        root: Root,
        split: str | None = None,
        split_ratio: int = 10,
        download: bool = False,
        transform: _Transform = None,
    ) -> None:
        super().__init__(root, None, transform, None)
        parts = {None: slice(None), "train": slice(split_ratio), "test": slice(split_ratio, None)}
        self.split, self.split_ratio = (
            one_of("split", split, parts),
            one_of("split_ratio", split_ratio, range(1, 20)),
        )
        frames = np.load(
            obtained(Path(self.root, "MovingMNIST"), name := "mnist_test_seq.npy", download, name)
        )
        self.data = ef.from_numpy(np.ascontiguousarray(frames[parts[split]].swapaxes(0, 1)[:, :, None]))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
        return self.data[index] if self.transform is None else self.transform(self.data[index])
