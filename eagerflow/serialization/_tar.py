"""PyTorch's first format: a tar archive of the storages, the tensors' geometry, and a pickle."""

from __future__ import annotations

import io
import itertools
import struct
import sys
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.serialization._names import dtype_named
from eagerflow.serialization._source import CheckpointError, Source, Storages
from eagerflow.serialization._tensors import StorageClass, counts, expect, tensor_v1
from eagerflow.serialization._unpickler import Survey

_MEMBERS = ("storages", "tensors", "pickle")
_MOST_MEMBERS = 8


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _key(value: Any) -> int:
    return counts("key", (value,))[0]


class Archive:
    """Nothing is unpacked: the members are read where they lie."""

    swapped = sys.byteorder != "little"

    def __init__(self, source: Source) -> None:
        self.source = source
        with tarfile.open(fileobj=source, mode="r:") as archive:  # type: ignore[call-overload]
            self.members = {each.name: each for each in itertools.islice(archive, _MOST_MEMBERS)}
        if not all(name in self.members for name in _MEMBERS):
            raise CheckpointError("the file is no checkpoint: it is a tar archive of other files; unpack it")
        self.data = Storages(source)
        self.storage = self.data.take
        self.storages: dict[int, tuple[Any, ...]] = {}  # each as the later formats refer to one
        self.geometry: dict[int, tuple[Any, ...]] = {}
        self.tensors: dict[int, Tensor] = {}
        self._list_storages()
        self._list_tensors()

    def _entries(self, name: str) -> Iterator[Any]:
        """A member holds a count, and then as many pickles, each followed by bytes for the caller."""
        member = self.members[name]
        self.source.seek(member.offset_data)
        for _ in range(expect(Survey(self.source).load(), int)):
            yield Survey(self.source).load()
            if self.source.position > member.offset_data + member.size:
                raise CheckpointError(f"the file is damaged: its {name} run past their end")

    def _numbers(self, count: int) -> tuple[int, ...]:
        data = self.source.read(8 * count)
        return struct.unpack(f"<{count}q", data)

    def _list_storages(self) -> None:
        for key, location, cls in self._entries("storages"):
            (count,) = self._numbers(1)
            nbytes = count * dtype_named(expect(cls, StorageClass).dtype_name).itemsize
            self.data.skip(str(_key(key)), nbytes)
            self.storages[key] = "storage", cls, str(key), location, count, None
        for key, root, offset, count in Survey(self.source).load():
            self.storages[_key(key)] = *self.storages[_key(root)][:-1], (key, offset, count)

    def _list_tensors(self) -> None:
        for key, storage, _ in self._entries("tensors"):
            (ndim,) = struct.unpack("<i4x", self.source.read(8))  # an int, written as a long
            shape, strides, (offset,) = self._numbers(ndim), self._numbers(ndim), self._numbers(1)
            self.geometry[_key(key)] = storage and _key(storage), offset, shape, strides

    def pickle(self) -> Source:
        member = self.members["pickle"]
        self.source.seek(member.offset_data)
        return Source(io.BytesIO(self.source.read(member.size)))

    def referred(self, storages: Callable[[Any], Any], identity: Any) -> Any:
        """What the pickle means: a class with its source, or by its number a tensor or a storage."""
        if isinstance(identity, tuple):
            return identity[0]
        if (key := int(expect(identity, str)[:32])) not in self.geometry:
            return storages(self.storages[key])
        if key not in self.tensors:
            storage, *geometry = self.geometry[key]
            self.tensors[key] = tensor_v1(storage and storages(self.storages[storage]), *geometry)
        return self.tensors[key]
