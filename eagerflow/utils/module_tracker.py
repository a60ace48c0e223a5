"""Which modules are running, in forward and in backward."""

from __future__ import annotations

import threading
import weakref
from contextlib import ExitStack
from functools import partial
from typing import Any

from eagerflow._core.handle import add_hook
from eagerflow._core.mode import Interpreter, switched
from eagerflow.nn.modules.module import Module, register_module_forward_hook, register_module_forward_pre_hook

__all__ = ["ModuleTracker"]


class _Marker(Interpreter):
    def __init__(self, tracker: ModuleTracker) -> None:
        self.tracker = tracker

    def recorded(self, node: Any, results: Any) -> None:
        add_hook(node._hooked().watchers, partial(self.tracker._resume, self.tracker._running))


class ModuleTracker:
    """Inside it, `parents` has "Global" and the names of the modules that run on this thread.

    The outermost module goes by the name of its class, and the others by their paths from it.
    In backward, these are the modules that made the running node.
    """

    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[Module, str] = weakref.WeakKeyDictionary()
        self._running: tuple[str, ...] = ()
        self._exits, self._thread, self.is_bw = ExitStack(), 0, False

    @property
    def parents(self) -> set[str]:
        return {"Global", *self._running}

    def _enter(self, module: Module, args: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if module not in self._names:
            for name, each in module.named_modules(prefix=type(module).__name__):
                self._names[each] = name
        self._running += (self._names[module],)

    def _leave(self, module: Module, args: Any, result: Any) -> None:
        if threading.get_ident() == self._thread:
            self._running = self._running[:-1]

    def _resume(self, running: tuple[str, ...], run: Any, gradient: Any) -> None:
        if threading.get_ident() == self._thread:
            run.endings.setdefault(self, partial(self._set, self._running, self.is_bw))
            self._set(running, True)

    def _set(self, running: tuple[str, ...], backward: bool) -> None:
        self._running, self.is_bw = running, backward

    def __enter__(self) -> ModuleTracker:
        self._thread = threading.get_ident()
        self._set((), False)
        self._exits.enter_context(register_module_forward_pre_hook(self._enter))
        self._exits.enter_context(register_module_forward_hook(self._leave, always_call=True))
        self._exits.enter_context(switched(**{f"tracker {id(self)}": _Marker(self)}))
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread = 0
        self._exits.close()
