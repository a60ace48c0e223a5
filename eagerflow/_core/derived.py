"""Reordered or transformed weights, kept until their storage is next written."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

from eagerflow._core.pool import Array
from eagerflow._core.storage import Memory

_LIMIT_BYTES = 1 << 30
_MOST_GROWTH = 4  # of a derived form over its weight, padding aside
_FORMS_PER_STORAGE = 8
_kept_bytes: dict[int, int] = {}


class Held:
    """A kernel's argument together with the memory that it came from."""

    __slots__ = ("_memory", "array")

    def __init__(self, array: Array, memory: Memory) -> None:
        self.array, self._memory = array, memory

    def derive(self, form: Hashable, make: Callable[[Array], Array]) -> Array:
        """`make(self.array)`, remembered under `form` from its second use on.

        A weight in training changes after one use, and so costs no memory here.
        """
        kept = self.derive_if_kept(form, make)
        return make(self.array) if kept is None else kept

    def derive_if_kept(self, form: Hashable, make: Callable[[Array], Array]) -> Array | None:
        """The same, but None where the result would serve one call alone."""
        memory = self._memory
        storage = memory.storage
        forms = storage.tie().derived  # the gate replaces this at each write and export
        key = form, memory.offset, memory.spec.shape, memory.spec.strides
        kept: Array | None = forms.get(key)
        if kept is not None:
            return kept
        if key not in forms:
            if len(forms) >= _FORMS_PER_STORAGE:
                forms.clear()
            forms[key] = None
        elif (
            not storage.exported
            and sum(_kept_bytes.values()) + _MOST_GROWTH * self.array.nbytes <= _LIMIT_BYTES
        ):
            kept = forms[key] = make(self.array)
            _kept_bytes[id(kept)] = kept.nbytes
            weakref.finalize(kept, _kept_bytes.pop, id(kept), None)
        return kept
