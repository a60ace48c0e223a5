"""MNIST and the datasets in its format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import eagerflow as ef
from eagerflow._ops.create.from_data import tensor
from eagerflow.hub._download import fetch
from eagerflow.vision.datasets.idx import DataError, load_split
from eagerflow.vision.datasets.vision import _InMemory, _Transform

__all__ = ["KMNIST", "MNIST", "FashionMNIST"]

_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


def _resources(*checksums: str) -> list[tuple[str, str]]:
    names = [
        f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
    ]
    return list(zip(names, checksums))


class MNIST(_InMemory):
    """Handwritten digits of 28x28 pixels, from IDX files, gzipped or not, in `root/MNIST/raw`."""

    mirrors: Sequence[str] = ("https://ossci-datasets.s3.amazonaws.com/mnist/",)
    resources = _resources(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    )
    _ef_names: Sequence[str] = tuple(f"{digit} - {name}" for digit, name in enumerate(_DIGITS))

    def __init__(
        self,
        root: str | Path,
        train: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, self.classes = train, list(self._ef_names)
        split = "train" if train else "test"
        try:
            images, labels = load_split(self.raw_folder, split)
        except DataError as error:
            if not download:
                raise DataError(f"Dataset not found or unusable: {error}. download=True fetches it") from None
            self.download()
            images, labels = load_split(self.raw_folder, split)
        self.data, self.targets = tensor(images), tensor(labels, dtype=ef.int64)

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def download(self) -> None:
        """Fetch the files of both splits, where they are missing or damaged."""
        for name, md5 in self.resources:
            fetch([mirror + name for mirror in self.mirrors], Path(self.raw_folder, name), "md5", md5)


class FashionMNIST(MNIST):
    """Clothes, in MNIST's format."""

    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    resources = _resources(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
    _ef_names = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )


class KMNIST(MNIST):
    """Cursive Japanese characters, in MNIST's format."""

    mirrors = ("http://codh.rois.ac.jp/kmnist/dataset/kmnist/",)
    resources = _resources(
        "bdb82020997e1d708af4cf47b453dcf7",
        "e144d726b3acfaa3e44228e80efcd344",
        "5c965bf0a639b31b8f53240b1b52f4d7",
        "7320c461ea6c1c855c0b718fb2a4b134",
    )
    _ef_names = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")
