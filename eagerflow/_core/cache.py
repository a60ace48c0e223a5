"""The table behind every plan and spec."""

from __future__ import annotations

from typing import Any


class Recent:
    """A mapping that keeps what was used lately: at least `size` entries, and at most twice as many."""

    __slots__ = ("old", "size", "young")

    def __init__(self, size: int) -> None:
        self.size = size
        self.young: dict[Any, Any] = {}
        self.old: dict[Any, Any] = {}

    def get(self, key: Any) -> Any:
        value = self.young.get(key)
        if value is None and self.old:
            value = self.old.get(key)
            if value is not None:
                self.put(key, value)
        return value

    def put(self, key: Any, value: Any) -> None:
        if len(self.young) >= self.size:
            self.old, self.young = self.young, {}
        self.young[key] = value

    def clear(self) -> None:
        self.old, self.young = {}, {}

    def __len__(self) -> int:
        return len(self.young.keys() | self.old.keys())
