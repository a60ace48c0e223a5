"""Automatic reuse: telling, by reference counts, that nobody else can see a tensor."""

from __future__ import annotations

import sys
from sys import getrefcount
from typing import Any, TypeVar

from eagerflow._core.memory.gate import savers
from eagerflow._core.mode import local
from eagerflow._core.values.storage import Storage, covers_storage
from eagerflow._core.values.tensor import Tensor

_T = TypeVar("_T")
GONE: Any = None


def move(value: _T, _emptied: Any) -> _T:
    """`f(move(x, x := GONE))` hands the caller's reference to `f`, which may then reuse the tensor."""
    return value


def _counts_can_be_trusted() -> bool:
    def named(value: object) -> int:
        return getrefcount(value)

    def starred(*values: object) -> int:
        return getrefcount(values[0])

    variable = object()
    counts = named(object()), starred(object()), named(variable), starred(variable)
    return counts == (2, 2, 3, 3) and getattr(sys, "_is_gil_enabled", lambda: True)()


# What getrefcount() says of an object with one holder. Nothing matches where counts cannot be trusted.
SOLE = 2 if _counts_can_be_trusted() else -1


def owns_memory(tensor: Tensor) -> bool:
    """Whether this tensor is the only way to its whole buffer."""
    if getrefcount(tensor._memory) != SOLE:
        return False
    memory = tensor._memory
    if type(memory) is Storage:
        if memory.ties is None:
            return True
    elif getrefcount(memory.storage) != SOLE or not covers_storage(memory):
        return False
    storage = memory.storage
    return not (storage.branched or storage.exported or storage.relatives())


def restriction(name: str, tensor: Tensor) -> str:
    """Why the argument `name` may not be overwritten, in plain words."""
    storage = tensor._memory.storage
    if names := savers(storage):
        return f"{name} is saved for backward by {', '.join(names)}"
    if storage.branched:
        return f"{name} shares its buffer with another branch of a multi_out"
    if storage.exported:
        return f"{name} is exported to NumPy"
    if storage.relatives():
        return f"{name} is part of a coalesced block"
    if not local.mode.reuse:
        return "reuse is turned off by inplace_mode"
    if SOLE < 0:
        return "this Python's reference counts cannot tell a temporary from a variable"
    del storage
    if not owns_memory(tensor):
        return f"{name} shares its memory with a view or an alias"
    return f"{name} is still held: by a variable, an operator or a module call"
