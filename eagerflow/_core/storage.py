"""A tensor's memory: a whole `Storage`, or a `View` of one."""

from __future__ import annotations

import weakref
from typing import Any, TypeAlias

from eagerflow._core.pool import Array
from eagerflow._core.spec import Spec


class Ties:
    """Who else can reach a storage's buffer. Most storages have no ties."""

    __slots__ = ("block", "branches", "derived", "exports", "foreign", "members")

    def __init__(self) -> None:
        self.foreign = False  # the memory came from NumPy, and is exported for good
        self.exports: weakref.WeakSet[Any] | None = None
        self.branches: weakref.WeakSet[Storage] | None = None  # storages on one buffer, this one included
        self.block: Storage | None = None
        self.members: weakref.WeakSet[Storage] | None = None
        self.derived: dict[Any, Any] = {}


class Storage:
    """A dense buffer with its version.

    `contents` pairs the array with its real layout, so that one assignment swaps both while another
    thread reads. `spec` is what the user sees. `saved` lists, weakly, the tape's aliases, and they all
    lie within the range of bytes `hull`, which means nothing while `saved` is None.
    """

    __slots__ = ("__weakref__", "contents", "hull", "saved", "spec", "ties", "version")
    offset = 0
    hull: tuple[float, float]

    def __init__(self, array: Array, spec: Spec) -> None:
        self.contents = array, spec
        self.spec = spec.plain
        self.version = 0
        self.saved: set[weakref.ref[Any]] | None = None
        self.ties: Ties | None = None

    @property
    def storage(self) -> Storage:
        return self

    def tie(self) -> Ties:
        fresh = self.ties or Ties()
        if self.ties is None:  # no call between the test and the store, so no other thread either
            self.ties = fresh
        return self.ties

    def relatives(self) -> list[Storage]:
        """The other storages whose values change with this one's: its block, or its members."""
        ties = self.ties
        if ties is None:
            return []
        return [ties.block] if ties.block is not None else list(ties.members or ())

    @property
    def exported(self) -> bool:
        if self.ties is None:
            return False
        return any(
            each.ties and (each.ties.foreign or each.ties.exports) for each in (self, *self.relatives())
        )

    @property
    def branched(self) -> bool:
        return self.ties is not None and len(self.ties.branches or ()) > 1

    def flat(self) -> Array:
        return self.contents[0].ravel("K")


class View:
    """A strided window on a plain storage. It holds no address, so it follows the storage's moves."""

    __slots__ = ("offset", "spec", "storage")

    def __init__(self, storage: Storage, spec: Spec, offset: int) -> None:
        self.storage, self.spec, self.offset = storage, spec, offset

    @property
    def extent(self) -> tuple[int, int]:
        """The range of the storage's bytes that the window reaches."""
        itemsize = self.spec.dtype.itemsize
        return self.offset * itemsize, (self.offset + self.spec.span) * itemsize

    @property
    def contents(self) -> tuple[Array, Spec]:
        spec = self.spec
        array, layout = self.storage.contents
        buffer = array if layout.contiguous else array.ravel("K")
        start = self.offset * spec.dtype.itemsize if spec.numel else 0
        return spec.ndarray(spec.shape, spec.dtype._numpy, buffer, start, spec.byte_strides), spec


Memory: TypeAlias = Storage | View


def covers_storage(memory: Memory) -> bool:
    return memory.spec.dense and memory.spec.nbytes == memory.storage.spec.nbytes
