"""A tensor's memory: a whole `Storage`, or a `View` of one."""

from __future__ import annotations

import weakref
from typing import Any

from eagerflow._core.dispatch.backends import choose
from eagerflow._core.launch import launch
from eagerflow._core.machine import COMPILED, Array, array_on, cclass, holders, no_gc, owns_data
from eagerflow._core.memory.pool import allocate
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Spec

_SMALL = 16 << 10  # bytes, below which an array is kept as a spare
UNFINISHED: set[Any] = set()  # graphs


class Ties:
    """Who else can reach a storage's buffer. Most storages have no ties."""

    __slots__ = (
        "block", "branches", "derived", "exports", "foreign", "grown", "mapping", "members", "moves",
        "pinned",
    )  # fmt: skip

    def _begin(self) -> Ties:
        self.foreign = False  # the memory is another library's or process's too, so it is exported for good
        self.mapping: Any = None  # if it is part of a private mapping of a file: what the parts share
        self.pinned = False  # its address was given out
        self.moves = False  # it may have changed buffers while another thread wrote to it
        self.grown: Array | None = None  # all its bytes, where `resize_` has added some behind its elements
        self.exports = 0  # that are alive
        self.branches: weakref.WeakSet[Storage] | None = None  # storages on one buffer, this one included
        self.block: Storage | None = None
        self.members: weakref.WeakSet[Storage] | None = None
        self.derived: dict[Any, Any] = {}
        return self


@no_gc
@cclass
class Pending:
    """Takes the place of a storage's array until the `graph` whose result it is has run, and filled it in."""

    __slots__ = ("array", "graph", "slot")

    def __init__(self, graph: Any, slot: int) -> None:
        self.graph, self.slot = graph, slot
        self.array: Any = None


def finish_graphs() -> None:
    """Run all that any thread has put off."""
    for graph in list(UNFINISHED):
        graph.finish()


class Elsewhere:
    """Takes the place of a storage's array where an interpreter keeps the values. Such a storage has ties."""

    __slots__ = ()

    def kept(self, memory: Memory) -> Memory:
        """Memory with the same values, which no later write changes."""
        raise NotImplementedError

    def is_differentiated(self) -> bool:
        """Whether a derivative of these values is being taken, apart from their tensor's own history."""
        raise NotImplementedError

    def all_samples(self, tensor: Any) -> Any:
        """For a tensor on it that stands for several samples, the values of them all; or else that tensor."""
        return tensor

    def described(self, tensor: Any) -> str | None:
        """What a tensor on it prints, if not its values."""
        return None

    def refuse(self, *arguments: Any, **keywords: Any) -> Any:
        """Raise, since something wants the array itself."""
        raise NotImplementedError


@no_gc
@cclass
class Memory:
    """Elements of a `storage`. The user sees `spec`; `contents` gives the array and its real layout."""

    __slots__ = ("offset", "spec")

    def __init__(self) -> None:
        self.spec: Spec
        self.offset: int
        self.storage: Storage  # type: ignore[misc]  # noqa: PLE0237
        self.contents: tuple[Array, Spec]  # type: ignore[misc]  # noqa: PLE0237


@no_gc
@cclass
class Storage(Memory):
    """A dense buffer with its version.

    No call may lie between reading or setting `array` and `layout`, lest another thread get in.
    Call `settle` before using `array`, which may be `Pending`. It is `awaited` once a graph has read it.
    `saved` lists, weakly, the tape's aliases, which all lie between the bytes `saved_from` and `saved_to`.
    """

    __slots__ = (
        "__weakref__",
        "array",
        "awaited",
        "forget",
        "layout",
        "saved",
        "saved_from",
        "saved_to",
        "ties",
        "version",
    )

    def __init__(self, array: Any, layout: Spec) -> None:
        self._begin(array, layout, layout.plain)

    def _begin(self, array: Any, layout: Spec, spec: Spec) -> None:
        self.array, self.layout, self.spec = array, layout, spec
        if not COMPILED:  # where fields start as 0 and None
            self.offset = self.version = self.saved_from = self.saved_to = 0
            self.awaited = False
            self.saved: set[weakref.ref[Any]] | None = None
            self.forget: Any = None  # `saved.discard`, bound once
            self.ties: Ties | None = None

    def __dealloc__(self) -> None:
        """Only the compiled build calls this."""
        array = self.array
        if self.ties is None and holders(array) == 2 and owns_data(array) and self.layout.reach < _SMALL:
            self.layout.keep_spare(array)

    def settle(self) -> None:
        while type(self.array) is Pending:
            pending: Any = self.array
            if (graph := pending.graph) is not None:
                graph.finish()
            if pending.array is None:
                raise RuntimeError(
                    "this tensor has no values: compiled code ran out of memory before it was computed, "
                    "or it only stood in for another in a trace"
                )
            if self.array is pending:
                self.array = pending.array

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return self

    @property
    def contents(self) -> tuple[Array, Spec]:
        self.settle()
        return self.array, self.layout

    @contents.setter
    def contents(self, contents: tuple[Array, Spec]) -> None:
        self.layout = contents[1]
        self.array = contents[0]  # last, since freeing the old one may run Python

    def tie(self) -> Ties:
        fresh = self.ties or Ties._begin(Ties.__new__(Ties))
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


@no_gc
@cclass
class View(Memory):
    """A strided window on a plain storage. It holds no address, so it follows the storage's moves."""

    __slots__ = ("storage",)

    def __init__(self, storage: Storage, spec: Spec, offset: int) -> None:
        self.storage, self.spec, self.offset = storage, spec, offset

    @property
    def extent(self) -> tuple[int, int]:
        """The range of the storage's bytes that the window reaches."""
        start = self.offset * self.spec.itemsize
        return start, start + self.spec.reach

    def window(self) -> Any:
        """The elements, as they are stored."""
        spec, storage = self.spec, self.storage
        storage.settle()
        if storage.ties is not None and isinstance(storage.array, Elsewhere):
            return storage.array
        if storage.ties is None or storage.ties.grown is None:
            buffer, room = storage.array, storage.layout.reach
        else:
            buffer = storage.ties.grown
            room = len(buffer)
        start = self.offset * spec.itemsize if spec.reach else 0
        if start < 0 or start + spec.reach > room:
            raise RuntimeError(f"a view needs {start + spec.reach} bytes of a storage that has only {room}")
        if spec.on_host:
            return array_on(spec.shape, spec.numpy_type(), buffer, start, spec.byte_strides)
        buffer = buffer if storage.layout.contiguous else buffer.ravel("K")
        return spec.ndarray(spec.shape, spec.numpy_type(), buffer, start, spec.byte_strides)

    @property
    def contents(self) -> tuple[Array, Spec]:  # type: ignore[override]
        return self.window(), self.spec


@no_gc
@cclass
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
    def contents(self) -> tuple[Any, Spec]:  # type: ignore[override]
        spec = self.spec.compact()
        if isinstance(self.storage.array, Elsewhere):
            return self.storage.array, spec
        array = allocate(spec)
        mirror(self.window(), self.spec, array, spec)
        return array, spec


class Unstrided(Memory):
    """A sparse tensor's elements, which no kernel can read; see `sparse/_tensor.py`. Its `offset` is -1."""

    @property
    def contents(self) -> tuple[Array, Spec]:  # type: ignore[override]
        raise NotImplementedError(
            f"expected a dense tensor, got a sparse one of shape {self.spec.shape}; call to_dense() first"
        )

    def branch(self) -> Memory:
        """Memory with the same values, which writes to this one do not reach."""
        raise NotImplementedError

    def class_for(self, cls: type | None) -> type:
        """The class of a tensor on it that would otherwise be of `cls`."""
        raise NotImplementedError

    def answer(self, question: str, *arguments: Any) -> Any:
        """What the sparse tensors' rule of that name gives."""
        raise NotImplementedError


def mirror(array: Array, spec: Spec, target: Array, target_spec: Spec) -> None:
    chosen = choose("conj_physical" if spec.dtype.is_complex else "neg", (spec, target_spec))
    assert chosen is not None
    launch(chosen[1].run, [array, target])


def new_storage(array: Array, layout: Spec, spec: Spec) -> Storage:
    storage = Storage.__new__(Storage)
    storage._begin(array, layout, spec)
    return storage


def kind_of_views(memory: Memory) -> type[View]:
    return Mirror if type(memory) is Mirror else View


def new_view(like: Memory, storage: Storage, spec: Spec, offset: int) -> View:
    view = Mirror.__new__(Mirror) if type(like) is Mirror else View.__new__(View)
    view.storage, view.spec, view.offset = storage, spec, offset
    return view


def storage_of(memory: Memory) -> Storage:
    """`memory.storage`, for the hot path."""
    if type(memory) is Storage:
        return memory
    if type(memory) is View:
        view = memory
        return view.storage
    return memory.storage


def contents_of(memory: Memory) -> tuple[Array, Spec]:
    """`memory.contents`, for the hot path."""
    if type(memory) is Storage:
        storage = memory
        storage.settle()
        return storage.array, storage.layout
    if type(memory) is View:
        view = memory
        return view.window(), view.spec
    return memory.contents


def layout_of(memory: Memory) -> Spec:
    """That of its contents, which need not have been computed yet."""
    if type(memory) is Storage:
        storage = memory
        return storage.layout
    if type(memory) is View:
        return memory.spec
    return memory.spec.compact() if type(memory) is Mirror else memory.contents[1]


def covers_storage(memory: Memory) -> bool:
    """Whether its contents are the whole buffer."""
    storage = storage_of(memory)
    nbytes = storage.spec.reach if storage.ties is None else storage.nbytes
    return memory.spec.dense and memory.spec.reach == nbytes and type(memory) is not Mirror
