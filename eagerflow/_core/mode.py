"""What each thread has switched on, and the events that a profiler collects."""

from __future__ import annotations

import enum
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eagerflow._core.values.device import device
    from eagerflow._core.values.dtype import dtype
    from eagerflow._core.values.storage import Storage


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

    @property
    def cpu_time_total(self) -> float:
        """Events never nest, so this and `self_cpu_time_total` are `cpu_time`."""
        return self.cpu_time

    self_cpu_time_total = cpu_time_total


class Mode:
    __slots__ = (
        "anomaly", "autocast", "default_device", "events", "forks", "grad_enabled", "inference",
        "initialises", "non_blocking", "protects", "reuse", "strict", "watched", "watcher",
    )  # fmt: skip

    def __init__(self) -> None:
        self.grad_enabled = True
        self.inference = False
        self.reuse = True
        self.strict = False
        self.autocast: dict[str, dtype] | None = None  # each device type's lower precision, if any has one
        self.default_device: device | None = None  # of the factory functions; None for the CPU
        self.non_blocking = False  # whether copies to and from pinned memory may outlast their calls
        self.events: list[Event] | None = None
        self.initialises = True  # False inside `skip_init`
        # Gives the generator that stands in for another on this thread: `fork_rng`.
        self.forks: Callable[[Any], Any] | None = None
        # The gate drops writes to each storage of which this says yes.
        self.protects: Callable[[Storage], bool] | None = None
        # Sees, and may replace, every op's arguments, and is told what it made: `utils.checkpoint`.
        self.watcher: Any = None
        # Called with each recorded node and its results: `autograd.detect_anomaly`.
        self.anomaly: Any = None
        # One flag for all that the short paths leave to the general one.
        self.watched = False

    def update(self, **changes: Any) -> dict[str, Any]:
        """Apply the changes and return what undoes them."""
        before = {name: getattr(self, name) for name in changes}
        for name, value in changes.items():
            setattr(self, name, value)
        self.watched = not (
            self.reuse and self.events is None and self.watcher is None and self.anomaly is None
        )
        return before


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


local = _Local()


class _SureExit:
    """An `__exit__` whose work is done even if Ctrl-C arrives before its first line, or in `__enter__`.

    A `with` statement fetches its exit before it enters, and drops it on every way out. So each fetch
    gives a new object, which undoes what was entered since then if it dies without having finished.
    """

    def __get__(self, switch: switched | None, owner: Any = None) -> Callable[..., None]:
        if switch is None:
            return self._leave_innermost
        mode = local.mode
        alarm: list[Any] = []
        leave = partial(self._leave, switch, mode, alarm)
        alarm.append(weakref.ref(leave, partial(switch._unwind, mode, len(switch._undo.get(mode, ())))))
        return leave

    @staticmethod
    def _leave(switch: switched, mode: Mode, alarm: list[Any], *exception: object) -> None:
        switch._unwind(mode, len(switch._undo[mode]) - 1)
        alarm.clear()

    def _leave_innermost(self, switch: switched, *exception: object) -> None:
        self._leave(switch, local.mode, [])


class switched:
    """Change this thread's mode for a block. One object may be entered again, and by many threads."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._undo: dict[Mode, list[dict[str, Any]]] = {}

    def __enter__(self) -> None:
        mode = local.mode
        self._undo.setdefault(mode, []).append({name: getattr(mode, name) for name in self._changes})
        mode.update(**self._changes)

    __exit__ = _SureExit()

    def _unwind(self, mode: Mode, depth: int, _dropped: object = None) -> None:
        entered = self._undo.get(mode, [])
        while len(entered) > depth:
            mode.update(**entered[-1])
            del entered[-1]
        if not entered:
            self._undo.pop(mode, None)
