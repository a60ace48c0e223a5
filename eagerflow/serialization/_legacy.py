"""PyTorch's older format: five pickles in a row, and then each storage behind its count of elements."""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any

from eagerflow.serialization._records import Record
from eagerflow.serialization._source import CheckpointError, Source, Storages
from eagerflow.serialization._unpickler import Survey

_MAGIC_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
MAGICS = _MAGIC_NUMBER.to_bytes(10, "little"), str(_MAGIC_NUMBER).encode()


def write(stream: Any, pickled: bytes, records: list[Record]) -> None:
    if sys.byteorder != "little":
        raise NotImplementedError("save: the older format is written on little-endian machines only")
    system = {
        "protocol_version": _VERSION,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    for value in (_MAGIC_NUMBER, _VERSION, system):
        stream.write(pickle.dumps(value, 2))
    stream.write(pickled)
    stream.write(pickle.dumps([record.key for record in records], 2))
    for record in records:
        stream.write(record.numel.to_bytes(8, "little"))
        for piece in record.pieces():
            stream.write(piece.data)


class Archive:
    """Finds the storages first, so that each tensor has its values by the time an object receives it."""

    swapped = sys.byteorder != "little"

    def __init__(self, source: Source) -> None:
        magic, version, _ = (Survey(source).load() for _ in range(3))
        if (magic, version) != (_MAGIC_NUMBER, _VERSION):
            raise CheckpointError("the file is damaged: its magic number or version is wrong")
        first, survey = source.position, Survey(source)
        survey.load()
        last = source.position
        storages = Storages(source)
        self.storage = storages.take
        for key in Survey(source).load():
            if type(key) is not str or key not in survey.itemsizes:
                raise CheckpointError("the file is damaged: it lists a storage that no tensor uses")
            storages.skip(key, int.from_bytes(source.read(8), "little") * survey.itemsizes[key])
        self.end = source.position
        source.seek(first)
        self.pickled = source.read(last - first)

    def pickle(self) -> Source:
        return Source(io.BytesIO(self.pickled))
