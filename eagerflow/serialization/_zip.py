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
from eagerflow.serialization._options import assumed_order, get_crc32_options
from eagerflow.serialization._records import Record
from eagerflow.serialization._source import CHUNK, CheckpointError, Source, Truncated, new_bytes, wrong_size

MAGIC = b"PK\x03\x04"
_ALIGNMENT = 64
_HEADER = struct.Struct("<4s22xHH")
_LOCAL, _CENTRAL = struct.Struct("<4s5H3L2H"), struct.Struct("<4s6H3L2H10xL")
_HAS_DESCRIPTOR, _FIRST_DATE = 8, 0x21
_ZIP64_FROM, _IN_EXTRA = 1 << 31, 0xFFFFFFFF  # some readers take a field of 32 bits as signed
_BEST_COMPRESSION = 1032  # that deflate can reach


class _Writer:
    """Writes stored records without seeking, so each one's checksum and size follow it (APPNOTE.TXT, 4.3)."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.position, self.summed = stream, stream.tell(), get_crc32_options()
        self.directory: list[bytes] = []
        self.pending = b""  # the last record's descriptor, which goes out with what comes next

    def add(self, name: str, size: int, pieces: Iterable[Any]) -> None:
        spelled, start = f"archive/{name}".encode(), self.position
        large = max(size, start) >= _ZIP64_FROM
        version, unknown = (45, _IN_EXTRA) if large else (20, 0)
        extra = struct.pack("<HHQQ", 1, 16, 0, 0) if large else b""
        padding = -(start + _HEADER.size + len(spelled) + len(extra) + 4) % _ALIGNMENT
        extra += struct.pack("<2sH", b"FB", padding) + bytes(padding)
        common = version, _HAS_DESCRIPTOR, zipfile.ZIP_STORED, 0, _FIRST_DATE
        header = _LOCAL.pack(MAGIC, *common, 0, unknown, unknown, len(spelled), len(extra)) + spelled + extra
        self.stream.write(self.pending + header)
        checksum = 0
        for piece in (memoryview(each) for each in pieces):
            for first in range(0, len(piece), CHUNK):
                chunk = piece[first : first + CHUNK]
                checksum = zlib.crc32(chunk, checksum) if self.summed else 0
                self.stream.write(chunk)
        self.pending = struct.pack("<4sLQQ" if large else "<4sLLL", b"PK\7\x08", checksum, size, size)
        self.position += len(header) + size + len(self.pending)
        extra = struct.pack("<HHQQQ", 1, 24, size, size, start) if large else b""
        if large:
            size = start = _IN_EXTRA
        lengths = len(spelled), len(extra)
        entry = _CENTRAL.pack(b"PK\1\2", version, *common, checksum, size, size, *lengths, start)
        self.directory.append(entry + spelled + extra)

    def close(self) -> None:
        listing, count, start = b"".join(self.directory), len(self.directory), self.position
        size, end = len(listing), b""
        if count >= 0xFFFF or start + size >= _ZIP64_FROM:
            end = struct.pack("<4sQHH8xQQQQ", b"PK\6\6", 44, 45, 45, count, count, size, start)
            end += struct.pack("<4s4xQL", b"PK\6\7", start + size, 1)
            count, size, start = min(count, 0xFFFF), min(size, _IN_EXTRA), min(start, _IN_EXTRA)
        end += struct.pack("<4s4xHHLL2x", b"PK\5\6", count, count, size, start)
        self.stream.write(self.pending + listing + end)


def write(stream: Any, pickled: bytes, records: list[Record]) -> None:
    archive = _Writer(stream)
    for name, data in (("data.pkl", pickled), ("byteorder", sys.byteorder.encode()), ("version", b"3\n")):
        archive.add(name, len(data), [data])
    for record in records:
        archive.add(f"data/{record.key}", record.nbytes, record.pieces())
    archive.close()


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
        order = self.read("byteorder").tobytes() if "byteorder" in self.entries else assumed_order()
        if order not in (b"little", b"big"):
            raise CheckpointError(f"the file is damaged: its byte order is {order[:20]!r}")
        self.swapped = order.decode() != sys.byteorder
        if self.swapped and source.is_shared:
            raise CheckpointError("the file has another byte order, so it cannot be mapped with MAP_SHARED")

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
