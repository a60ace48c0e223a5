"""What each thread has switched on, and the events that a profiler collects."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eagerflow._core.dtype import dtype
    from eagerflow._core.storage import Storage


class InPlace(enum.Enum):
    """What an op may do with its input's memory."""

    NONE = "always writes a new buffer"
    NON_RESTRICTING = "may overwrite an input"
    RESTRICTING = "shares its input's memory and writes nothing"

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, slots=True)
class Event:
    """One call of one op. Times are in microseconds."""

    name: str
    backend: str
    input_shapes: list[list[int]]
    start: float
    cpu_time: float
    inplace: InPlace
    reason: str
    allocated_bytes: int


class Mode:
    __slots__ = (
        "autocast", "events", "grad_enabled", "inference", "protects", "reuse", "strict", "watched",
        "watcher",
    )  # fmt: skip

    def __init__(self) -> None:
        self.grad_enabled = True
        self.inference = False
        self.reuse = True
        self.strict = False
        self.autocast: dtype | None = None  # the lower precision, while autocast is on
        self.events: list[Event] | None = None
        # The gate drops writes to each storage of which this says yes.
        self.protects: Callable[[Storage], bool] | None = None
        # Sees, and may replace, every op's arguments, and is told what it made: `utils.checkpoint`.
        self.watcher: Any = None
        # One flag for all that the short paths leave to the general one.
        self.watched = False

    def update(self, **changes: Any) -> dict[str, Any]:
        """Apply the changes and return what undoes them."""
        before = {name: getattr(self, name) for name in changes}
        for name, value in changes.items():
            setattr(self, name, value)
        self.watched = self.events is not None or self.watcher is not None or not self.reuse
        return before


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


local = _Local()


@contextmanager
def switched(**changes: Any) -> Iterator[None]:
    """Change this thread's mode for a block."""
    mode = local.mode
    before = mode.update(**changes)
    try:
        yield
    finally:
        mode.update(**before)
