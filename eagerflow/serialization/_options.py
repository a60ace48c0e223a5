"""The process's choices for saving and loading."""

from __future__ import annotations

import enum
import mmap
import sys
from types import SimpleNamespace

options = SimpleNamespace(checksums=True, endianness=None, mapping=mmap.MAP_PRIVATE)


class LoadEndianness(enum.Enum):
    """A byte order."""

    __module__ = "eagerflow.serialization"
    NATIVE, LITTLE, BIG = range(1, 4)


def get_crc32_options() -> bool:
    """Whether `save` writes checksums."""
    return bool(options.checksums)


def set_crc32_options(compute_crc32: bool) -> None:
    """Have `save` write checksums, or be quicker and leave `load` unable to notice damage."""
    options.checksums = bool(compute_crc32)


def get_default_load_endianness() -> LoadEndianness | None:
    """What `set_default_load_endianness` was last given."""
    chosen: LoadEndianness | None = options.endianness
    return chosen


def set_default_load_endianness(endianness: LoadEndianness | None) -> None:
    """Choose the byte order of the zip files that state none. None means little-endian."""
    if not isinstance(endianness, LoadEndianness | None):
        raise TypeError(f"set_default_load_endianness: expected a LoadEndianness, got {endianness!r}")
    options.endianness = endianness


def assumed_order() -> bytes:
    name = (options.endianness or LoadEndianness.LITTLE).name.lower()
    return (sys.byteorder if name == "native" else name).encode()


def get_default_mmap_options() -> int:
    """`mmap.MAP_PRIVATE` or `mmap.MAP_SHARED`."""
    return int(options.mapping)


class set_default_mmap_options:
    """With `mmap.MAP_SHARED`, writes to what `load(mmap=True)` gives reach the file. It may open a block."""

    def __init__(self, flags: int) -> None:
        if flags not in (mmap.MAP_PRIVATE, mmap.MAP_SHARED):
            raise ValueError(f"set_default_mmap_options: expected MAP_PRIVATE or MAP_SHARED, got {flags!r}")
        self.prev, options.mapping = options.mapping, flags

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        options.mapping = self.prev


def is_mapping_shared() -> bool:
    return bool(options.mapping == mmap.MAP_SHARED)
