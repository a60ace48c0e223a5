"""The operators that `eagerflow.library` has defined, as `ops.namespace.name`."""

from __future__ import annotations

from eagerflow.library._operator import PACKETS, Packet

__all__: list[str] = []


class _Namespace:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Packet:
        if (qualified := f"{self.__name__}::{name}") not in PACKETS:
            raise AttributeError(
                f"eagerflow lacks the operator {qualified}: `ops` holds only what `library` defines in Python"
            )
        return PACKETS[qualified]

    def __dir__(self) -> list[str]:
        return [each.__name__ for name, each in PACKETS.items() if name.startswith(f"{self.__name__}::")]


def __getattr__(name: str) -> _Namespace:
    if name.startswith("__") or name == "load_library":
        raise AttributeError(f"eagerflow.ops lacks {name!r}")
    return _Namespace(name)
