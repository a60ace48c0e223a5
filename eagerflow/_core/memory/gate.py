"""The gate that every write and export passes, and the saved values that it keeps safe."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from eagerflow._core.dispatch.backends import copier, copy_kernel
from eagerflow._core.launch import launch
from eagerflow._core.locks import new_lock
from eagerflow._core.machine import COMPILED, Array, weak_reference
from eagerflow._core.memory.derived import fingerprint
from eagerflow._core.memory.pool import address_on
from eagerflow._core.mode import current_mode, local
from eagerflow._core.tape import Node
from eagerflow._core.values.device import CPU
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import (
    UNFINISHED,
    Elsewhere,
    Memory,
    Mirror,
    Storage,
    Unstrided,
    View,
    contents_of,
    finish_graphs,
    kind_of_views,
    mirror,
    storage_of,
)
from eagerflow._core.values.tensor import Tensor, TensorCore, on_memory

_EVERYTHING = 2**62
_lock = new_lock(compiled=COMPILED)
_fingerprinted: set[weakref.ref[Tensor]] = set()  # the saved values that lie in pinned memory


def _renew_lock() -> None:
    global _lock
    _lock = new_lock(compiled=COMPILED)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Overwritten(Memory):
    """Takes the place of a saved value's memory once that is lost; any use of it raises."""

    def __init__(self, alias: Tensor, how: str) -> None:
        self.spec, self.offset = alias._ef_memory.spec, 0
        self.message = (
            f"a tensor of shape {self.spec.shape} that {alias._ef_saver} saved for backward has been "
            f"modified {how}"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(self.message)


def _lose(alias: Any, how: str) -> None:
    alias._ef_memory = Overwritten(alias, how)


def save(tensor: TensorCore, saver: str, node: Node | None) -> Tensor:
    """The tape's alias of a value. It moves to a copy before anything overwrites that value."""
    alias = on_memory(tensor._ef_memory, node)
    alias._ef_saver = saver
    attach(alias, tensor._ef_memory)
    return alias


def attach(alias: Tensor, memory: Memory) -> None:
    """Point a saved alias at memory, and list it there."""
    storage = storage_of(memory)
    if storage.ties is not None:
        memory = _out_of_reach(alias, memory)
        storage = storage_of(memory)
    alias._ef_memory = memory
    listed = storage.saved
    if listed is None:
        listed = set()
        if storage.saved is None:  # no call between the test and the store, so no other thread either
            storage.saved, storage.saved_from, storage.saved_to = listed, _EVERYTHING, 0
        listed = storage.saved
    if storage.forget is None:
        storage.forget = listed.discard
    listed.add(weak_reference(alias, storage.forget))
    start = memory.offset * memory.spec.itemsize
    end = _EVERYTHING if memory is storage else start + memory.spec.reach
    if start < storage.saved_from:
        storage.saved_from = start
    if end > storage.saved_to:
        storage.saved_to = end


def _out_of_reach(alias: Tensor, memory: Memory) -> Memory:
    """What a saved alias should hold, given that some memory can be written behind the gate's back."""
    storage = memory.storage
    if isinstance(storage.array, Elsewhere):
        return storage.array.kept(memory)
    if storage.exported or type(memory) is Mirror:
        return duplicate(memory, f"{alias._ef_saver} saves memory that is exported or conjugated")
    if storage.pinned and memory.spec.device is CPU:
        if not memory.spec.dense:
            return duplicate(memory, f"{alias._ef_saver} saves scattered parts of pinned memory")
        if "_ef_fingerprint" not in vars(alias):  # a copy of each weight would double a model's memory
            alias._ef_fingerprint, alias._ef_memory = fingerprint(*memory.contents), memory
            _fingerprinted.add(weakref.ref(alias, _fingerprinted.discard))
    return memory


def _intact(entries: set[weakref.ref[Tensor]] | None) -> list[Tensor]:
    aliases = [entry() for entry in list(entries or ())]
    return [each for each in aliases if each is not None and type(each._ef_memory) in (Storage, View)]


def savers(storage: Storage) -> list[str]:
    return sorted({alias._ef_saver for alias in _intact(storage.saved)})


def notice_pointer_writes(among: set[weakref.ref[Tensor]] = _fingerprinted) -> None:
    """Make the saved values that have changed behind the gate's back raise when they are used."""
    if not _fingerprinted:
        return
    present: dict[Any, int] = {}
    with _lock:
        for alias in _intact(among):
            if (before := vars(alias).get("_ef_fingerprint")) is not None:
                memory = alias._ef_memory
                region = memory.storage, memory.spec, memory.offset
                if region not in present:
                    present[region] = fingerprint(*memory.contents)
                if present[region] != before:
                    _lose(alias, "through its data_ptr(); clone it before its use")


def duplicate(memory: Memory, reason: str) -> Memory:
    """A copy of just these elements; an expanded dimension stays expanded."""
    if isinstance(memory, Unstrided):
        return memory.branch()
    spec = memory.spec
    if type(memory) is Storage and memory.nbytes > spec.nbytes:  # its views may reach what it has grown by
        copy = Storage(*memory.contents)
        copy.place(duplicate(memory.bytes(), reason).contents[0], 0, memory.nbytes)
        return copy
    if not spec.overlapping or 0 not in spec.strides:
        array, spec = memory.contents
        target = spec if spec.dense else spec.compact()
        return Storage(copier(spec, target, "copy")(array, reason), target)
    sizes = tuple(size if stride else 1 for size, stride in zip(spec.shape, spec.strides, strict=True))
    window = kind_of_views(memory)(memory.storage, spec.window(sizes, spec.strides), memory.offset)
    distinct = duplicate(window, reason)
    strides = tuple(kept if old else 0 for old, kept in zip(spec.strides, distinct.spec.strides, strict=True))
    return View(distinct.storage, spec.window(spec.shape, strides), 0)


def make_plain(storage: Storage) -> None:
    """Bring a resting storage, and the branches on its buffer, to the layout that its user sees."""
    capture = current_mode().capture
    if capture is not None and capture.makes_plain(storage):
        return
    array, spec = storage.contents
    if spec.strides != spec.shown:
        reorder, reason = copier(spec, storage.spec), "a view or export needs the plain layout"
        ties = storage.tie()
        ties.moves, before = True, ties.derived  # each write replaces that dict
        reordered = reorder(array, reason)
        with _lock:
            if storage.layout is spec:
                if ties.derived is not before or storage.array is not array:
                    reordered = reorder(storage.array, reason)
                for each in list(ties.branches or (storage,)):
                    each.contents = reordered, each.spec


def pin(storage: Storage) -> None:
    """Give a storage a plain buffer of its own, which anybody may now write through its address."""
    if storage.ties is not None and storage.ties.pinned:
        return
    with _lock:
        make_plain(storage)
        _move_away(storage, "data_ptr")
        storage.tie().pinned = True
        open_up(storage)


def open_up(storage: Storage) -> None:
    """A storage has just been pinned or shared: treat what was derived and saved before as if it had been."""
    finish_graphs()
    if (mapping := storage.tie().mapping) is not None:
        mapping.is_exposed = True
    forget_derived(storage)
    for each in (storage, *storage.relatives()):
        listed = each.saved or set()
        for entry in listed.copy():
            for alias in _intact({entry}):
                if (memory := _out_of_reach(alias, alias._ef_memory)) is not alias._ef_memory:
                    attach(alias, memory)
                    listed.discard(entry)


def forget_derived(storage: Storage) -> None:
    """Whoever is still deriving a form from the old values puts it in a dict that nobody reads."""
    storage.tie().derived = {}
    for each in storage.relatives():
        each.tie().derived = {}


def while_moving(storage: Storage, move: Callable[[], Any]) -> Any:
    """`move` copies a storage to another buffer, and puts it there. Writes under way follow it."""
    with _lock:
        make_plain(storage)
        for each in (storage, *storage.relatives()):
            each.tie().moves = True
        result = move()
        _leave_branches(storage)
    return result


def branch(memory: Memory, n: int) -> list[Storage]:
    """New storages on the buffer that `memory` covers. The first write to any of them moves it away."""
    with _lock:
        ties = memory.storage.tie()
        if ties.branches is None:
            ties.branches = weakref.WeakSet([memory.storage])
        branches = [Storage(*memory.contents) for _ in range(n)]
        for each in branches:
            each.tie().branches = ties.branches
            ties.branches.add(each)
    return branches


def _leave_branches(storage: Storage) -> None:
    if storage.ties is not None and storage.ties.branches is not None:
        storage.ties.branches.discard(storage)
        storage.ties.branches = None


def is_protected(storage: Storage) -> bool:
    protects = local.mode.protects
    if protects is None:
        return False
    members = storage.ties and storage.ties.members
    return any(map(protects, (storage, *(members or ()))))


def refuse_protected(name: str, tensors: Iterable[Tensor]) -> None:
    """For writers whose writes must not be dropped in silence."""
    if local.mode.protects is not None and any(is_protected(each._ef_memory.storage) for each in tensors):
        raise RuntimeError(
            f"{name}: an open ParameterScope protects parameters that already existed from every write; "
            "leave the `with` block first"
        )


def check_writable(name: str, memory: Memory) -> None:
    """Refuse a target that no kernel can write."""
    spec, storage = memory.spec, storage_of(memory)
    if spec.overlapping and spec.expanded_dims:
        raise RuntimeError(
            f"{name}: more than one element of the written-to tensor refers to a single memory location "
            "(it is expanded); clone() it first"
        )
    if storage.ties is not None and spec.on_host and not contents_of(storage)[0].flags.writeable:
        raise RuntimeError(
            f"{name}: the tensor is read-only, like the NumPy array or quantized weight behind it; "
            "clone() it first"
        )


def admit_write(memory: Memory, writer: str, own: Iterable[Any] = ()) -> bool:
    """Make memory safe to overwrite, which may move its storage. False means: drop this write.

    `own` are values that the writer itself saved; they are kept even in strict mode. If the storage has ties
    once the write has ended, call `finish_write`.
    """
    storage, mode = storage_of(memory), current_mode()
    if mode.protects is not None and is_protected(storage):
        return False
    if UNFINISHED and (storage.awaited or storage.ties is not None):
        finish_graphs()
    if storage.ties is not None:
        if storage.branched:
            _move_away(storage, writer)
        forget_derived(storage)
        for each in storage.relatives():
            _rescue_saved(each, writer, own)
            each.version += 1
    if storage.saved:
        # Filling a buffer from one end to the other overwrites nothing that was saved.
        start = memory.offset * memory.spec.itemsize
        if (
            memory is storage
            or mode.strict
            or storage.saved_from - memory.spec.reach < start < storage.saved_to
        ):
            _rescue_saved(storage, writer, own)
    storage.version += 1
    return True


def finish_write(memory: Memory, array: Array, spec: Spec) -> None:
    """`array` has been written in the name of `memory`. Meanwhile other threads may have read or moved it."""
    storage = storage_of(memory)
    forget_derived(storage)
    if type(memory) is Mirror:
        with _lock:
            mirror(array, spec, *memory.source.contents)
    elif storage.tie().moves:
        with _lock:
            target, layout = memory.contents
            if target is array or address_on(target, layout) == address_on(array, spec):
                return
            launch(copy_kernel(spec, layout)[1], [array, layout, target])
    else:
        return
    forget_derived(storage)


def _move_away(storage: Storage, writer: str) -> None:
    with _lock:
        if storage.branched:
            array, spec = storage.contents
            storage.contents = (
                copier(spec, spec, "copy")(array, f"{writer} writes a branch of a multi_out"),
                spec,
            )
            _leave_branches(storage)


def _rescue_saved(storage: Storage, writer: str, own: Iterable[Any]) -> None:
    listed = storage.saved
    if not listed:
        return
    strict = local.mode.strict
    copies: dict[Any, Memory] = {}
    with _lock:
        notice_pointer_writes(listed)
        for entry in listed.copy():
            alias = entry()
            if alias is not None and type(alias._ef_memory) in (Storage, View):
                memory = alias._ef_memory
                if strict and not any(alias is each for each in own):
                    remedy = "clone it before the write, or leave inplace_mode(strict=True)"
                    _lose(alias, f"by an inplace operation, {writer}; {remedy}")
                else:
                    region = memory.spec, memory.offset
                    if region not in copies:
                        copies[region] = duplicate(
                            memory, f"{writer} overwrites what {alias._ef_saver} saved"
                        )
                    attach(alias, copies[region])
            listed.discard(entry)  # only now, so that running out of memory leaves it protected
        if not listed:
            storage.saved_from, storage.saved_to = _EVERYTHING, 0
