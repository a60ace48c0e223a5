"""The gate that every write and export passes, and the saved values that it keeps safe."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

from eagerflow._core.dispatch import copier
from eagerflow._core.mode import local
from eagerflow._core.storage import Memory, Storage, View
from eagerflow._core.tape import Node
from eagerflow._core.tensor import Tensor, new

_EVERYTHING, _NOTHING = (0, math.inf), (math.inf, 0)
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Overwritten:
    """Takes the place of a saved value's memory in strict mode; any use of it raises."""

    def __init__(self, saver: str, writer: str, shape: tuple[int, ...]) -> None:
        self.message = (
            f"a tensor of shape {shape} that {saver} saved for backward has been modified by an inplace "
            f"operation, {writer}; clone it before the write, or leave inplace_mode(strict=True)"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(self.message)


def save(tensor: Tensor, saver: str, node: Node | None) -> Tensor:
    """The tape's alias of a value. It moves to a copy before anything overwrites that value."""
    alias = new(Tensor)
    alias._node, alias._base, alias._saver = node, None, saver
    attach(alias, tensor._memory)
    return alias


def attach(alias: Tensor, memory: Memory) -> None:
    """Point a saved alias at memory, and list it there."""
    storage = memory if type(memory) is Storage else memory.storage
    if storage.ties is not None and storage.exported:
        memory = duplicate(memory, f"{alias._saver} saves memory that is exported")
        storage = memory.storage
    alias._memory = memory
    listed = storage.saved
    if listed is None:
        listed = set()
        if storage.saved is None:  # no call between the test and the store, so no other thread either
            storage.saved, storage.hull = listed, _NOTHING
        listed = storage.saved
    listed.add(weakref.ref(alias, listed.discard))
    if type(memory) is View:
        start, end = memory.extent
        low, high = storage.hull  # a call from here to the store would let another thread in
        storage.hull = start if start < low else low, end if end > high else high  # noqa: FURB136
    else:
        storage.hull = _EVERYTHING


def savers(storage: Storage) -> list[str]:
    aliases = (entry() for entry in list(storage.saved or ()))
    return sorted({alias._saver for alias in aliases if alias is not None})


def duplicate(memory: Memory, reason: str) -> Memory:
    """A copy of just these elements; an expanded dimension stays expanded."""
    array, spec = memory.contents
    if not spec.overlapping or 0 not in spec.strides:
        target = spec if spec.dense else spec.compact()
        return Storage(copier(spec, target, "copy")(array, reason), target)
    sizes = tuple(size if stride else 1 for size, stride in zip(spec.shape, spec.strides, strict=True))
    distinct = duplicate(View(memory.storage, spec.window(sizes, spec.strides), memory.offset), reason)
    strides = tuple(kept if old else 0 for old, kept in zip(spec.strides, distinct.spec.strides, strict=True))
    return View(distinct.storage, spec.window(spec.shape, strides), 0)


def make_plain(storage: Storage) -> None:
    """Bring a resting storage, and the branches on its buffer, to the layout that its user sees."""
    contents = storage.contents
    array, spec = contents
    if spec.strides != spec.shown:
        reordered = copier(spec, storage.spec)(array, "a view or export needs the plain layout")
        with _lock:
            if storage.contents is contents:
                for each in list((storage.ties and storage.ties.branches) or (storage,)):
                    each.contents = reordered, each.spec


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
    if local.mode.protects is not None and any(is_protected(each._memory.storage) for each in tensors):
        raise RuntimeError(
            f"{name}: an open ParameterScope protects parameters that already existed from every write; "
            "leave the `with` block first"
        )


def admit_write(memory: Memory, writer: str, own: Iterable[Any] = ()) -> bool:
    """Make memory safe to overwrite, which may move its storage. False means: drop this write.

    `own` are values that the writer itself saved; they are kept even in strict mode.
    """
    storage, mode = memory if type(memory) is Storage else memory.storage, local.mode
    if mode.protects is not None and is_protected(storage):
        return False
    if storage.ties is not None:
        if storage.branched:
            _move_away(storage, writer)
        for each in (storage, *storage.relatives()):
            each.tie().derived = {}
            if each is not storage:
                _rescue_saved(each, writer, own)
                each.version += 1
    if storage.saved:
        # Filling a buffer from one end to the other overwrites nothing that was saved.
        start, end = memory.extent if type(memory) is View and not mode.strict else _EVERYTHING
        if start < storage.hull[1] and storage.hull[0] < end:
            _rescue_saved(storage, writer, own)
    storage.version += 1
    return True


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
        for entry in listed.copy():
            alias = entry()
            if alias is not None and type(alias._memory) in (Storage, View):
                memory = alias._memory
                if strict and not any(alias is each for each in own):
                    alias._memory = Overwritten(alias._saver, writer, memory.spec.shape)
                else:
                    region = memory.spec, memory.offset
                    if region not in copies:
                        copies[region] = duplicate(memory, f"{writer} overwrites what {alias._saver} saved")
                    attach(alias, copies[region])
            listed.discard(entry)  # only now, so that running out of memory leaves it protected
        if not listed:
            storage.hull = _NOTHING
