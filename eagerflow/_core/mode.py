"""What each thread has switched on: its flags, and its stack of interpreters."""

from __future__ import annotations

import enum
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from eagerflow._core.machine import thread_key

LIBRARY = os.path.dirname(sys.modules["eagerflow"].__file__ or "") + os.sep


class InPlace(enum.Enum):
    """What an op may do with its input's memory."""

    NONE = "always writes a new buffer"
    NON_RESTRICTING = "may overwrite an input"
    RESTRICTING = "shares its input's memory and writes nothing"

    def __repr__(self) -> str:
        return str(self)


class Interpreter:
    """Sees the ops that a thread calls while it is switched on. Those of a lower `rank` see a call first."""

    rank = 0
    can_wait = False  # whether kernels may run later than their calls, as in `compile`

    def process(self, call: Any) -> Any:
        """Give the result of a `bind.Call`."""
        return call.proceed()

    def recorded(self, node: Any, results: Any) -> Any:
        """A node has been put on the tape."""

    def launched(self, op: Any, plan: Any, arguments: Any, reused: int, start: float) -> Any:
        """A kernel that began at `start` has ended. It overwrote the argument `reused`, unless that is -1."""

    def copied(self, name: str, backend: str, source: Any, target: Any, reason: str, start: float) -> Any:
        """The core has copied an array from one spec to another, for its own needs."""


class Mode:
    """Change it through `update` or `switched`."""

    __slots__ = (
        "autocast", "capture", "changes", "default_device", "entered", "forks", "function_modes",
        "grad_enabled", "inference", "initialises", "interpreters", "non_blocking", "plain", "protects",
        "reuse", "strict", "subclasses_see",
    )  # fmt: skip

    def __init__(self) -> None:
        self.grad_enabled = True
        self.inference = False
        self.reuse = True
        self.strict = False
        self.default_device: Any = None  # of the factory functions; None for the CPU
        self.non_blocking = False  # whether copies to and from pinned memory may outlast their calls
        self.initialises = True  # False inside `skip_init`
        # Gives the generator that stands in for another on this thread: `fork_rng`.
        self.forks: Callable[[Any], Any] | None = None
        # The gate drops writes to each storage of which this says yes.
        self.protects: Callable[[Any], bool] | None = None
        self.capture: Any = None  # what takes kernels, to run them later: see `_graph/capture.py`
        self.function_modes: tuple[Any, ...] = ()  # the innermost last
        self.subclasses_see = True  # whether arguments' classes are asked for their `__torch_function__`
        self.entered: dict[str, Any] = {}  # the interpreters, by the names under which they were switched on
        self.interpreters: tuple[Interpreter, ...] = ()
        self.autocast: Any = None  # that interpreter, which compositions ask for too
        self.plain = True  # whether a function may be replaced by its shortcut
        self.changes = 0

    def current(self, name: str) -> Any:
        return getattr(self, name) if name in _FLAGS else self.entered.get(name)

    def update(self, **changes: Any) -> dict[str, Any]:
        """Apply the changes and return what undoes them. A name that is no flag's takes an interpreter."""
        before = {name: self.current(name) for name in changes}
        self.apply(changes)
        return before

    def apply(self, changes: dict[str, Any]) -> None:
        for name, value in changes.items():
            if name in _FLAGS:
                setattr(self, name, value)
            elif value is not self.entered.get(name):
                stack = [each for each in self.interpreters if each is not self.entered.get(name)]
                ordered = tuple(sorted(stack if value is None else [*stack, value], key=_RANK))
                entered = {
                    key: each for key, each in {**self.entered, name: value}.items() if each is not None
                }
                self.entered, self.interpreters = entered, ordered
        self.autocast = self.entered.get("autocast")
        self.plain = not (self.entered or self.function_modes or self.default_device or self.protects)
        self.changes += 1


_RANK = attrgetter("rank")
_FLAGS = {
    "capture", "default_device", "forks", "function_modes", "grad_enabled", "inference", "initialises",
    "non_blocking", "protects", "reuse", "strict", "subclasses_see",
}  # fmt: skip


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


local = _Local()
_latest, _latest_thread = local.mode, 0
_by_thread = threading.local.__module__ == "_thread"  # gevent puts one for each greenlet in its place


def current_mode() -> Mode:
    """`local.mode`, for the hot path."""
    global _latest, _latest_thread
    thread = thread_key() if _by_thread else 0
    if thread and thread == _latest_thread:
        return _latest
    mode = local.mode
    _latest, _latest_thread = mode, thread
    return mode


def forgo_shortcut() -> None:
    """Say that the running function chooses its ops by more than a key holds; see `dispatch/shortcuts.py`."""
    current_mode().apply({})


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the library."""
    forgo_shortcut()
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(LIBRARY):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class _SureExit:
    """An `__exit__` whose work is done even if Ctrl-C arrives before its first line, or in `__enter__`.

    A `with` statement fetches its exit before it enters, and drops it on every way out. So each fetch
    gives a new object, which undoes what was entered since then if it dies without having finished.
    """

    def __get__(self, switch: switched | None, owner: Any = None) -> Callable[..., None]:
        if switch is None:
            return self._leave_innermost
        mode = current_mode()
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
        mode, changes = current_mode(), self._changes
        self._undo.setdefault(mode, []).append({name: mode.current(name) for name in changes})
        mode.apply(changes)

    __exit__ = _SureExit()

    def _unwind(self, mode: Mode, depth: int, _dropped: object = None) -> None:
        entered = self._undo.get(mode, [])
        while len(entered) > depth:
            mode.apply(entered[-1])
            del entered[-1]
        if not entered:
            self._undo.pop(mode, None)
