"""Where a tensor's memory is."""

from __future__ import annotations

import enum
import re
from typing import Any

_TYPES = ("cpu", "cuda", "mps", "xpu", "meta")


class device:
    """A device type with an optional index, such as `device("cpu")` or `device("cuda", 0)`."""

    __module__ = "eagerflow"
    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        text = f"cuda:{type}" if isinstance(type, int) else str(type)
        match = re.fullmatch(r"([a-z]+)(?::([0-9]+))?", text if index is None else f"{text}:{index}")
        if match is None or match[1] not in _TYPES:
            raise RuntimeError(
                f"device: expected one of {', '.join(_TYPES)} and an optional index, got {text!r}"
            )
        self.type = match[1]
        self.index = None if match[2] is None else int(match[2])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> device:
        """Make new tensors on this device for a block; it must be the CPU."""
        return as_device(self)

    def __exit__(self, *exception: object) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)


CPU = device("cpu")


class OutOfMemoryError(RuntimeError):
    """An accelerator's memory is full. The host's raises MemoryError."""

    __module__ = "eagerflow"


class layout(enum.Enum):
    """How a tensor's elements are stored. Every tensor is strided; `sparse_coo` is there to compare with."""

    strided = enum.auto()
    sparse_coo = enum.auto()

    def __repr__(self) -> str:
        return f"eagerflow.{self.name}"

    __str__ = __repr__


def check_layout(name: str, value: layout | None) -> None:
    if value is not None and value is not layout.strided:
        error = NotImplementedError if isinstance(value, layout) else TypeError
        raise error(f"{name}: the only layout is eagerflow.strided, got {value!r}")


def as_device(value: str | int | device | None) -> device:
    """A user's `device=` argument, which must name a device that can hold tensors."""
    if value is None or value is CPU or device(value).type == "cpu":
        return CPU
    raise RuntimeError(f"device '{device(value)}' is not available: eagerflow runs on 'cpu' only")
