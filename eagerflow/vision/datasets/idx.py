"""Reads MNIST-format (IDX) image and label files, gzipped or not."""

import gzip
import io
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

__all__ = ["DataError", "load_split"]

_MAX_BYTES = 2**33
_CHUNK = 2**22
_UNSIGNED_BYTE = 0x08
_DIMENSIONS = {"images": 3, "labels": 1}
_SPLIT_NAMES = {"train": "train", "test": "(t10k|test)"}


class DataError(ValueError, RuntimeError):
    """A data file is missing or unusable; the message names it and says why."""


def load_split(folder: str | Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images (count, height, width) and labels (count,) of "train" or "test", as uint8."""
    if split not in _SPLIT_NAMES:
        raise ValueError(f"load_split: expected 'train' or 'test', got {split!r}")
    folder = Path(folder)
    image_path, label_path = _find(folder, split, "images"), _find(folder, split, "labels")
    images, labels = _read(image_path, "images"), _read(label_path, "labels")
    if len(images) != len(labels):
        raise DataError(f"{image_path} has {len(images)} images, but {label_path} has {len(labels)} labels")
    return images, labels


def _find(folder: Path, split: str, kind: str) -> Path:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder; give the one that holds the four IDX files")
    ending = f"{kind}[-.]idx{_DIMENSIONS[kind]}[-.]ubyte"
    pattern = re.compile(rf"[^.]*{_SPLIT_NAMES[split]}-{ending}(\.gz)?", re.IGNORECASE)
    paths = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name) and path.is_file())
    if not paths:
        name = f"{'train' if split == 'train' else 't10k'}-{kind}-idx{_DIMENSIONS[kind]}-ubyte"
        raise DataError(f"{folder} has no file {name} or {name}.gz")
    if len({path.name.lower().partition(kind)[0] for path in paths}) > 1:
        raise DataError(f"{folder} holds several data sets ({paths[0].name}, {paths[-1].name}); keep one")
    return paths[0]


def _read(path: Path, kind: str) -> np.ndarray:
    """One file of "images" or "labels". Its content, not its name, tells whether it is gzipped."""
    try:
        with path.open("rb") as file:
            return _parse(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file, kind)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except EOFError:
        raise DataError(f"{path}: truncated: the gzip stream ends early; download it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path}: damaged gzip data ({error}); download it again") from None
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None


def _parse(stream: io.BufferedIOBase, kind: str) -> np.ndarray:
    magic, dimensions = stream.read(4), _DIMENSIONS[kind]
    if magic[:2] != b"\0\0":
        raise DataError(_describe_stranger(magic + stream.read(200)))
    header = magic + stream.read(4 * dimensions)
    if len(magic) == 4 and magic[2] != _UNSIGNED_BYTE:
        raise DataError(f"expected IDX type 0x08 (unsigned bytes), got 0x{magic[2]:02x}")
    if len(magic) == 4 and magic[3] != dimensions:
        found = {count: name for name, count in _DIMENSIONS.items()}.get(magic[3], "data")
        raise DataError(f"expected {kind} ({dimensions}-d), but the file holds {found} ({magic[3]}-d)")
    if len(header) < 4 + 4 * dimensions:
        raise DataError(f"truncated: the header ends after {len(header)} bytes")
    shape = struct.unpack(f">{dimensions}I", header[4:])
    size = math.prod(shape)
    if not 0 < size <= _MAX_BYTES:
        raise DataError(f"implausible header: shape {shape} is {size:,} bytes, expected 1 to {_MAX_BYTES:,}")
    data = bytearray()  # grows as data arrives, so a false header cannot cause a huge allocation
    while len(data) <= size and (chunk := stream.read(_CHUNK)):
        data += chunk
    if len(data) < size:
        raise DataError(f"truncated: the header's shape {shape} needs {size:,} bytes, found {len(data):,}")
    if len(data) > size:
        raise DataError(f"too long: there is more data than the header's shape {shape} allows")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _describe_stranger(start: bytes) -> str:
    if len(start) < 4:
        return f"truncated: the header ends after {len(start)} bytes" if start else "the file is empty"
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the data; run `git lfs pull`"
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "this is an HTML or XML page, not the data; the download failed"
    if start.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        return "this is a zip archive or gzipped twice; unpack it first"
    return f"not an IDX file: its magic number is {start[:4].hex()}, expected 00000801 or 00000803"
