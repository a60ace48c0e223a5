"""The table behind every plan and spec."""

from __future__ import annotations

from typing import Any

from eagerflow._core.machine import COMPILED, identity_hash, same_objects


class Recent:
    """A mapping that keeps what was used lately: at least `size` entries, and at most twice as many."""

    __slots__ = ("front", "old", "size", "young")

    def __init__(self, size: int) -> None:
        self.size = size
        self.young: dict[Any, Any] = {}
        self.old: dict[Any, Any] = {}
        self.front: Any = None  # some young keys, each followed by its value

    def get(self, key: Any) -> Any:
        value = self.young.get(key)
        if value is None and self.old:
            value = self.old.get(key)
            if value is not None:
                self.put(key, value)
        return value

    def find(self, parts: list[Any]) -> Any:
        """`get(tuple(parts))`. Compiled, it hashes no tuple for the very objects of a recent call."""
        if not COMPILED:
            return self.get(tuple(parts))
        front, slot = self.front, 2 * (identity_hash(parts) & 63)
        if front is not None and front[slot] is not None and same_objects(front[slot], parts):
            return front[slot + 1]
        key = tuple(parts)
        value = self.get(key)
        if value is not None:
            if self.front is None:
                self.front = [None] * 128
            self.front[slot : slot + 2] = [key, value]
        return value

    def put(self, key: Any, value: Any) -> None:
        if len(self.young) >= self.size:
            self.front, self.old, self.young = None, self.young, {}
        self.young[key] = value

    def clear(self) -> None:
        self.front, self.old, self.young = None, {}, {}

    def __len__(self) -> int:
        return len(self.young.keys() | self.old.keys())
