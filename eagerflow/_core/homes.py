"""The module that a class belongs to. While eagerflow stands in, `__module__` names PyTorch's instead."""

from __future__ import annotations

from typing import Any

_HOMES: dict[type, str] = {}


def home_of(definition: Any) -> str:
    """`__module__`, as it was before any `move`."""
    moved = _HOMES.get(definition) if isinstance(definition, type) else None
    return moved or getattr(definition, "__module__", None) or ""


def is_built_in(definition: Any) -> bool:
    return home_of(definition).partition(".")[0] == "eagerflow"


def move(cls: type, module: str) -> None:
    line = vars(cls).get("__firstlineno__")  # `inspect` needs it since 3.13, which drops it on a move
    _HOMES[cls], cls.__module__ = home_of(cls), module
    if line is not None:
        cls.__firstlineno__ = line  # type: ignore[attr-defined]
