"""CIFAR-10 and CIFAR-100, read from their pickles without running any code that these name."""

from __future__ import annotations

import pickle
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from eagerflow.hub._download import fetch
from eagerflow.vision.datasets.idx import DataError
from eagerflow.vision.datasets.vision import _InMemory, _Transform

__all__ = ["CIFAR10", "CIFAR100"]

_NUMPY_NAMES = {"_frombuffer", "_reconstruct", "dtype", "ndarray"}


class _Record:
    """Stands in for a NumPy object, and only notes what the pickle says of it."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _as_bytes(data: Any) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else memoryview(data).tobytes()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return type(name, (_Record,), {})  # a class of its own, since a pickle can set attributes on it
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, encoding: _as_bytes(text)
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which no CIFAR file needs")


def _pixels(record: _Record) -> np.ndarray:
    if record.state is None:
        data, dtype, shape, order = record.arguments
    else:
        _, shape, dtype, by_column, data = record.state
        order = "F" if by_column else "C"
    if dtype.arguments[0] != "u1":
        raise ValueError(f"expected pixels of unsigned bytes, got {dtype.arguments[0]}")
    planes = np.frombuffer(_as_bytes(data), np.uint8).reshape(shape, order=order).reshape(-1, 3, 32, 32)
    return planes.transpose(0, 2, 3, 1)


class CIFAR10(_InMemory):
    """Colour photographs of 32x32 pixels in 10 classes, from the archive in `root` or its unpacked folder."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename, tgz_md5 = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _ef_train_files = tuple(f"data_batch_{number}" for number in range(1, 6))
    _ef_test_file, _ef_meta_file, _ef_label = "test_batch", "batches.meta", "label"

    def __init__(
        self,
        root: str | Path,
        train: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        names = [*(self._ef_train_files if train else [self._ef_test_file]), self._ef_meta_file]
        try:
            parts = self._ef_read_folder(names)
        except DataError:
            if download:
                self.download()
            elif not Path(self.root, self.filename).is_file():
                raise
            parts = self._ef_read_archive(names)
        *batches, self.classes = (parts[name] for name in names)
        self.data = np.ascontiguousarray(np.concatenate([images for images, _ in batches]))
        self.targets = [label for _, labels in batches for label in labels]

    def download(self) -> None:
        """Fetch the archive, if it is missing or damaged."""
        fetch([self.url], Path(self.root, self.filename), "md5", self.tgz_md5)

    def _ef_parse(self, file: IO[bytes], path: Path) -> Any:
        try:
            fields = _Unpickler(file, encoding="latin1").load()
            if path.name == self._ef_meta_file:
                return list(fields[f"{self._ef_label}_names"])
            images, labels = _pixels(fields["data"]), [int(label) for label in fields[f"{self._ef_label}s"]]
        except Exception as error:  # a damaged pickle can raise anything
            raise DataError(f"{path} is not a CIFAR file ({error!r}); download=True fetches it") from None
        if len(images) != len(labels):
            raise DataError(f"{path} has {len(images)} images but {len(labels)} labels")
        return images, labels

    def _ef_read_folder(self, names: list[str]) -> dict[str, Any]:
        parts = {}
        for path in (Path(self.root, self.base_folder, name) for name in names):
            if not path.is_file():
                raise DataError(f"Dataset not found: there is no file {path}; download=True fetches it")
            with path.open("rb") as file:
                parts[path.name] = self._ef_parse(file, path)
        return parts

    def _ef_read_archive(self, names: list[str]) -> dict[str, Any]:
        """Nothing is unpacked, so a member's path can do no harm."""
        path, parts = Path(self.root, self.filename), {}
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    name = member.name.rpartition("/")[2]
                    if name in names and member.isfile() and (file := archive.extractfile(member)):
                        parts[name] = self._ef_parse(file, path / name)
        except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
            raise DataError(f"{path} is damaged ({error}); download=True fetches it again") from None
        if missing := [name for name in names if name not in parts]:
            raise DataError(f"{path} lacks {missing[0]}; download=True fetches it again")
        return parts


class CIFAR100(CIFAR10):
    """Like CIFAR10, in 100 classes."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename, tgz_md5 = "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _ef_train_files = ("train",)
    _ef_test_file, _ef_meta_file, _ef_label = "test", "meta", "fine_label"
