"""The bytes of a file that is being loaded. Every size is checked against the file before it is used."""

from __future__ import annotations

import io
import mmap
import pickle
import zlib
from collections import deque
from typing import Any

import numpy as np

from eagerflow._core.memory.pool import Array, allocate
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import contiguous_spec

CHUNK = 1 << 20  # a checksum reads each piece while it is still in the cache


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file is damaged, is no checkpoint, or asks for something that `load` does not allow."""

    __module__ = "eagerflow.serialization"


class Truncated(CheckpointError, EOFError):
    """A file ends too soon."""


def new_bytes(count: int) -> Array:
    return allocate(contiguous_spec((count,), uint8))


class Source:
    """A binary file from its present position to its end."""

    def __init__(self, file: Any, mapped: bool = False, shared: bool = False) -> None:
        if not getattr(file, "seekable", lambda: hasattr(file, "seek"))():
            file = io.BytesIO(file.read())
        self.file, self.start = file, file.tell()
        file.seek(0, io.SEEK_END)
        self.size = file.tell() - self.start
        self.seek(0)
        self.mapping, self.is_shared = None, shared
        if mapped and self.size:
            access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
            self.mapping = np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), np.uint8)

    def seek(self, position: int) -> None:
        self.position = position
        self.require(0)
        self.file.seek(self.start + position)

    def tell(self) -> int:
        return self.position

    def require(self, count: int) -> None:
        if self.position < 0 or not 0 <= count <= self.size - self.position:
            raise Truncated(
                f"the file is truncated or damaged: it has {self.size:,} bytes, but {count:,} are expected "
                f"at byte {self.position:,}"
            )

    def read(self, count: int) -> bytes:
        if not 0 <= count <= self.size - self.position:
            self.require(count)
        data: bytes = self.file.read(count)
        while len(data) < count:
            data += self._more(self.file.read(count - len(data)))
        self.position += count
        return data

    def readline(self) -> bytes:
        line: bytes = self.file.readline(4096)
        self.position += len(line)
        return line

    def _more(self, progress: Any) -> Any:
        if not progress:
            raise Truncated("the file was truncated while it was being read")
        return progress

    def _fill(self, piece: Array) -> None:
        rest = piece.data
        if not hasattr(self.file, "readinto"):
            rest[:] = self.read(len(rest))
            return
        while rest:
            rest = rest[self._more(self.file.readinto(rest)) :]
        self.position += piece.size

    def take(self, count: int, alignment: int = 1, summed: bool = False) -> tuple[Array, int]:
        """The next bytes, writable, and their CRC-32 if `summed`. They are mapped if they can be."""
        self.require(count)
        first, checksum = self.position, 0
        mapping = self.mapping if first % alignment == 0 else None
        # Mapped bytes pass through a small buffer, so that summing them makes none resident.
        data = new_bytes(count if mapping is None else min(count, CHUNK))
        for done in range(0, count if summed or mapping is None else 0, CHUNK):
            piece = data[done : done + CHUNK] if mapping is None else data[: count - done]
            self._fill(piece)
            checksum = zlib.crc32(piece.data, checksum) if summed else 0
        return data if mapping is None else mapping[first : first + count], checksum


class Storages:
    """Storages that follow each other in a file. They are read in that order, whatever the order of asking,
    because a compressed file goes back only by starting again."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.unread: deque[tuple[str, int, int]] = deque()
        self.early: dict[str, Array] = {}

    def skip(self, key: str, nbytes: int) -> None:
        """Note that the next bytes are a storage's."""
        self.source.require(nbytes)
        self.unread.append((key, self.source.position, nbytes))
        self.source.seek(self.source.position + nbytes)

    def take(self, key: str, nbytes: int) -> Array:
        while key not in self.early and self.unread:
            other, start, size = self.unread.popleft()
            self.source.seek(start)
            self.early[other] = self.source.take(size)[0]
        data = self.early.pop(key, None)
        if data is None or data.size != nbytes:
            raise wrong_size(key, nbytes, None if data is None else data.size)
        return data


def wrong_size(key: str, nbytes: int, size: int | None) -> CheckpointError:
    found = "is missing" if size is None else f"has {size:,}"
    return CheckpointError(f"the file is damaged: storage {key!r} needs {nbytes:,} bytes, but {found}")
