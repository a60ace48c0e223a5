"""The classes and functions that the user lets a file call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

# Each is an object, or a pair of an object and the dotted name under which files know it.
_added: list[Any] = []
_lent: dict[object, list[Any]] = {}


def _named(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
        return entry[1], entry[0]
    if not hasattr(entry, "__qualname__"):
        raise TypeError(
            f"safe_globals: expected a class, a function or (object, name), got {type(entry).__name__}"
        )
    return f"{entry.__module__}.{entry.__qualname__}", entry


def _checked(entries: Iterable[Any]) -> list[Any]:
    return [entry for entry in entries if _named(entry)]


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` build instances of these classes, and call these functions, with what a file says."""
    _added.extend(entry for entry in _checked(safe_globals) if entry not in _added)


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` and the open `safe_globals` blocks allow."""
    return [*_added, *(entry for entries in list(_lent.values()) for entry in entries)]


def clear_safe_globals() -> None:
    """Forget everything that `add_safe_globals` allowed."""
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    block = object()
    _lent[block] = _checked(safe_globals)
    try:
        yield
    finally:
        del _lent[block]


def allowed_by_name() -> dict[str, Any]:
    return dict(map(_named, get_safe_globals()))
