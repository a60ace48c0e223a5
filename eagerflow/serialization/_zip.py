"""PyTorch's zip format: a pickle, and one uncompressed record for each storage."""

from __future__ import annotations

import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

from eagerflow._core.memory.pool import Array
from eagerflow.serialization._records import Record
from eagerflow.serialization._source import CHUNK, CheckpointError, Source, Truncated, new_bytes, wrong_size

MAGIC = b"PK\x03\x04"
_ALIGNMENT = 64
_HEADER = struct.Struct("<4s22xHH")
_ZIP64_BYTES = 20
_BEST_COMPRESSION = 1032  # that deflate can reach


def write(stream: Any, pickled: bytes, records: list[Record]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:

        def add(name: str, size: int, pieces: Iterable[Any]) -> None:
            entry, large = zipfile.ZipInfo(f"archive/{name}"), size >= 1 << 30
            header = _HEADER.size + len(entry.filename) + 4 + large * _ZIP64_BYTES
            padding = -(stream.tell() + header) % _ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=large) as file:
                for piece in (memoryview(each) for each in pieces):
                    for start in range(0, len(piece), CHUNK):
                        file.write(piece[start : start + CHUNK])

        for name, data in (("data.pkl", pickled), ("byteorder", sys.byteorder.encode()), ("version", b"3\n")):
            add(name, len(data), [data])
        for record in records:
            add(f"data/{record.key}", record.nbytes, record.pieces())


class Archive:
    """The records of a zip file, each checked against its checksum."""

    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.zip = zipfile.ZipFile(source.file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error) as error:
            raise Truncated(
                f"the file is truncated or damaged: the directory at the end of its zip archive cannot be "
                f"read ({error}); copy or download it again"
            ) from None
        entries = self.zip.infolist()
        if sum(entry.compress_size for entry in entries) > source.size:
            raise CheckpointError("the file is damaged: its records claim more bytes than it has")
        self.entries = {entry.filename.partition("/")[2]: entry for entry in entries}
        if "constants.pkl" in self.entries:
            raise CheckpointError("the file is a TorchScript program; save its state_dict() with PyTorch")
        if "data.pkl" not in self.entries:
            raise CheckpointError("the zip archive is damaged or is no checkpoint: it has no data.pkl")
        self.summed = self.entries["data.pkl"].CRC != 0  # PyTorch can be told to write no checksums
        order = self.read("byteorder").tobytes() if "byteorder" in self.entries else b"little"
        if order not in (b"little", b"big"):
            raise CheckpointError(f"the file is damaged: its byte order is {order[:20]!r}")
        self.swapped = order.decode() != sys.byteorder

    def pickle(self) -> Source:
        return Source(io.BytesIO(self.read("data.pkl").tobytes()))

    def storage(self, key: str, nbytes: int) -> Array:
        entry = self.entries.get(f"data/{key}")
        if entry is None or entry.file_size != nbytes:
            raise wrong_size(key, nbytes, None if entry is None else entry.file_size)
        return self.read(f"data/{key}", 16)

    def read(self, name: str, alignment: int = 1) -> Array:
        entry, source = self.entries[name], self.source
        source.seek(entry.header_offset - source.start)
        magic, name_length, extra_length = _HEADER.unpack(source.read(_HEADER.size))
        spelled = entry.orig_filename.encode("utf-8" if entry.flag_bits & 0x800 else "cp437")
        if magic != MAGIC or source.read(name_length) != spelled:
            raise CheckpointError(f"the file is damaged: record {name!r} is not where the directory says")
        source.read(extra_length)
        if entry.compress_type == zipfile.ZIP_STORED and entry.file_size == entry.compress_size:
            data, checksum = source.take(entry.file_size, alignment, self.summed)
        elif entry.compress_type == zipfile.ZIP_DEFLATED:
            data = self._inflate(name, entry)
            checksum = zlib.crc32(data.data)
        else:
            raise CheckpointError(f"the file is damaged: record {name!r} is neither stored nor deflated")
        if self.summed and checksum != entry.CRC:
            raise CheckpointError(f"the file is damaged: record {name!r} fails its CRC-32 checksum")
        return data

    def _inflate(self, name: str, entry: zipfile.ZipInfo) -> Array:
        """For a checkpoint that was unpacked and zipped again."""
        wrong = CheckpointError(f"the file is damaged: record {name!r} does not inflate to its stated size")
        if entry.file_size > _BEST_COMPRESSION * entry.compress_size:
            raise wrong
        data, done, inflater = new_bytes(entry.file_size), 0, zlib.decompressobj(-zlib.MAX_WBITS)
        for start in range(0, entry.compress_size, CHUNK):
            packed = self.source.read(min(CHUNK, entry.compress_size - start))
            try:
                while piece := inflater.decompress(packed, CHUNK):
                    data.data[done : done + len(piece)] = piece
                    done, packed = done + len(piece), inflater.unconsumed_tail
            except (zlib.error, ValueError):
                raise wrong from None
        if done != data.size:
            raise wrong
        return data
