"""A tensor's memory: a whole `Storage`, or a `View` of one."""

from __future__ import annotations

import weakref
from typing import Any, TypeAlias

from eagerflow._core.dispatch.backends import choose, quiet
from eagerflow._core.memory.pool import Array, allocate
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Spec


class Ties:
    """Who else can reach a storage's buffer. Most storages have no ties."""

    __slots__ = (
        "block", "branches", "derived", "exports", "foreign", "grown", "members", "moves", "pinned",
    )  # fmt: skip

    def __init__(self) -> None:
        self.foreign = False  # the memory is another library's or process's too, so it is exported for good
        self.pinned = False  # its address was given out
        self.moves = False  # it may have changed buffers while another thread wrote to it
        self.grown: Array | None = None  # all its bytes, where `resize_` has added some behind its elements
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
        ties = self.ties
        if ties is None:
            return False
        if ties.block is None and ties.members is None:
            return ties.foreign or bool(ties.exports)
        return any(each.tie().foreign or each.tie().exports for each in (self, *self.relatives()))

    @property
    def pinned(self) -> bool:
        ties = self.ties
        if ties is None:
            return False
        if ties.block is None and ties.members is None:
            return ties.pinned
        return any(each.tie().pinned for each in (self, *self.relatives()))

    @property
    def branched(self) -> bool:
        return self.ties is not None and len(self.ties.branches or ()) > 1

    @property
    def nbytes(self) -> int:
        """Of the whole buffer."""
        ties = self.ties
        return self.spec.nbytes if ties is None or ties.grown is None else len(ties.grown)

    def bytes(self) -> View:
        """The whole buffer, which must be plain."""
        return View(self, self.spec.like((self.nbytes,), uint8), 0)

    def place(self, buffer: Array, start: int, nbytes: int) -> None:
        """Lie on `nbytes` of a flat buffer, from byte `start`. See `moves.py`."""
        spec, ties = self.spec, self.tie()
        whole = spec.ndarray((nbytes,), uint8._numpy, buffer, start if nbytes else 0, (1,))
        self.contents = spec.ndarray(spec.shape, spec.dtype._numpy, whole, 0, spec.byte_strides), spec
        ties.grown, ties.pinned = whole if nbytes > spec.nbytes else None, False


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
        spec, storage = self.spec, self.storage
        if storage.ties is None or (buffer := storage.ties.grown) is None:
            array, layout = storage.contents
            buffer = array if layout.contiguous else array.ravel("K")
        start = self.offset * spec.dtype.itemsize if spec.numel else 0
        return spec.ndarray(spec.shape, spec.dtype._numpy, buffer, start, spec.byte_strides), spec


class Mirror(View):
    """A window that shows complex elements conjugated, or real ones negated, as `z.conj().imag` does.

    Its contents are a new array each time. A write goes to that array, and the gate then stores it.
    """

    __slots__ = ()

    @property
    def source(self) -> View:
        """The elements as they are stored."""
        return View(self.storage, self.spec, self.offset)

    @property
    def contents(self) -> tuple[Array, Spec]:
        spec = self.spec.compact()
        array = allocate(spec)
        mirror(*self.source.contents, array, spec)
        return array, spec


def mirror(array: Array, spec: Spec, target: Array, target_spec: Spec) -> None:
    chosen = choose("conj" if spec.dtype.is_complex else "neg", (spec, target_spec))
    assert chosen is not None
    quiet().run(chosen[1].run, array, target)


Memory: TypeAlias = Storage | View


def kind_of_views(memory: Memory) -> type[View]:
    return Mirror if type(memory) is Mirror else View


def covers_storage(memory: Memory) -> bool:
    """Whether its contents are the whole buffer."""
    return memory.spec.dense and memory.spec.nbytes == memory.storage.nbytes and type(memory) is not Mirror
