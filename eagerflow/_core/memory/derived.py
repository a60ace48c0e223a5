"""Reordered or transformed weights, kept until their storage is next written.

Exported and pinned memory can be written without the gate's knowledge, so it is read again at each use.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from eagerflow._core.dispatch.backends import routine
from eagerflow._core.launch import Native, launch
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import CACHE_SIZE, Spec
from eagerflow._core.values.storage import Memory, Storage

_LIMIT_BYTES = 1 << 30
_MOST_GROWTH = 4  # of a derived form over its weight, padding aside
_FORMS_PER_STORAGE = 8
_kept_bytes: dict[int, int] = {}
_fingerprinter = lru_cache(CACHE_SIZE)(routine("fingerprint"))


def fingerprint(array: Array, spec: Spec) -> int:
    """A hash of a dense array on the CPU."""
    return int(_fingerprinter(spec)(array))


class Held:
    """A kernel's argument together with the memory that it came from."""

    __slots__ = ("_ef_memory", "array")

    def __init__(self, array: Array, memory: Memory) -> None:
        self.array, self._ef_memory = array, memory

    def derive(self, form: Hashable, make: Callable[[Array], Array]) -> Array:
        """`make(self.array)`, remembered under `form` from its second use on.

        A weight in training changes after one use, and so costs no memory here.
        """
        kept = self.derive_if_kept(form, make)
        return make(self.array) if kept is None else kept

    def derive_if_kept(self, form: Hashable, make: Callable[[Array], Array]) -> Array | None:
        """The same, but None where the result would serve one call alone."""
        array, memory = self.array, self._ef_memory
        storage, spec = memory.storage, memory.spec
        forms = storage.tie().derived  # the gate replaces this after each write and export
        key = form, type(memory), memory.offset, spec
        if key not in forms:
            if len(forms) >= _FORMS_PER_STORAGE:
                forms.clear()
            forms[key] = None, None
            return None
        kept: Array | None
        kept, made_from = forms.get(key) or (None, None)
        if kept is not None and made_from is None:
            return kept
        exposed = storage.exported or storage.pinned
        if exposed and not spec.dense:
            return None
        if kept is not None:
            if fingerprint(array, spec) != made_from:
                kept = None
            if kept is None or not exposed:
                forms[key] = kept, None
        elif not np.may_share_memory(array, memory.contents[0]):
            return None  # another thread has moved the storage since this call began, and may have written it
        elif sum(_kept_bytes.values()) + _MOST_GROWTH * array.nbytes <= _LIMIT_BYTES:
            made_from = fingerprint(array, spec) if exposed else None
            kept = make(array)
            if not exposed or fingerprint(array, spec) == made_from:
                forms[key] = kept, made_from
                _kept_bytes[id(kept)] = kept.nbytes
                weakref.finalize(kept, _kept_bytes.pop, id(kept), None)
        return kept


class Prepared:
    """A kernel whose argument at `position` is `Held`: `run` takes what `make` derives from it.

    While that is not kept, `otherwise` takes the argument as it is, and gives the same bits. If that is
    `cheap`, it also serves exported and pinned memory, whose fingerprint would cost more than it saves.
    """

    __slots__ = ("cheap", "form", "make", "otherwise", "position", "run")

    def __init__(
        self,
        run: Native,
        otherwise: Native,
        position: int,
        form: Hashable,
        make: Callable[[Array], Array],
        cheap: bool = False,
    ) -> None:
        self.run, self.otherwise, self.position, self.form, self.make = run, otherwise, position, form, make
        self.cheap = cheap

    def at_hand(self, storage: Storage) -> Array | None:
        """The form of a whole storage, if it is kept and needs no check. Far quicker than `kept_of`."""
        ties = storage.ties
        entry = ties and ties.derived.get((self.form, Storage, 0, storage.spec))
        return entry[0] if entry and entry[1] is None else None

    def kept_of(self, held: Held) -> Array | None:
        """What `run` takes in this call, or None if `otherwise` is to run."""
        storage = held._ef_memory.storage
        if self.cheap and (storage.exported or storage.pinned):
            return None
        return held.derive_if_kept(self.form, self.make)

    def __call__(self, *arguments: Any) -> Any:
        values, held = list(arguments), arguments[self.position]
        kept = self.kept_of(held)
        values[self.position] = held.array if kept is None else kept
        return launch(self.otherwise if kept is None else self.run, values)


def held_apart(spec: Spec, array: Array | None) -> Held | None:
    """An array that belongs to no tensor, for a kernel that expects to be able to keep forms of it."""
    return None if array is None else Held(array, Storage(array, spec))
