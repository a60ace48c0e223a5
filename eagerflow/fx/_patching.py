"""Replacing functions, for the length of a trace, by ones that record their calls."""

from __future__ import annotations

import builtins
import functools
import sys
import threading
from collections.abc import Callable, Container
from contextlib import ExitStack
from typing import Any, ClassVar

from eagerflow._core.locks import new_lock
from eagerflow.fx._codegen import LEAVES
from eagerflow.fx._nests import leaves_of
from eagerflow.fx.proxy import Proxy

_WRAPPED: dict[tuple[int, str], dict[str, Any]] = {}  # the globals in which a name is wrapped
ONE_TRACE = new_lock()


def wrap(fn_or_name: Any) -> Any:
    """Make calls of a function, by this module's name for it, single nodes. Use it at the top level."""
    name = fn_or_name if isinstance(fn_or_name, str) else getattr(fn_or_name, "__name__", None)
    if name is None:
        raise TypeError(f"wrap: expected a function or its name, got {type(fn_or_name).__name__}")
    frame = sys._getframe(1)
    if frame.f_code.co_name != "<module>":
        raise NotImplementedError("wrap must be called at the top level of a module")
    _WRAPPED[id(frame.f_globals), name] = frame.f_globals
    return fn_or_name


def _recording(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if proxies := leaves_of((args, kwargs), Proxy):
            return proxies[0].tracer.create_proxy("call_function", function, args, kwargs)
        return function(*args, **kwargs)

    recorded._ef_records = True  # type: ignore[attr-defined]
    return recorded


class Patcher(ExitStack):
    """Undoes its patches at the end of a `with` block. Hold `ONE_TRACE` around that."""

    threads: ClassVar[list[int]] = []  # that of each open block

    def __enter__(self) -> Any:
        self.threads.append(threading.get_ident())
        self.callback(self.threads.pop)
        self.visited: set[int] = set()
        return self

    def patch_method(self, cls: type, name: str, method: Any, deduplicate: bool = True) -> None:
        """Give this thread another method; with `deduplicate`, only if the class has no patch yet."""
        before, thread = getattr(cls, name), threading.get_ident()
        if deduplicate and hasattr(before, "_ef_records"):
            return

        def chosen(*args: Any, **kwargs: Any) -> Any:
            return (method if threading.get_ident() == thread else before)(*args, **kwargs)

        chosen._ef_records = True  # type: ignore[attr-defined]
        if name in vars(cls):
            self.callback(setattr, cls, name, before)
        else:
            self.callback(delattr, cls, name)
        setattr(cls, name, chosen)

    def record(self, namespace: dict[str, Any], name: str) -> None:
        """Make calls of a global or a built-in single nodes."""
        function: Any = namespace.get(name, getattr(builtins, name, None))
        if callable(function) and not hasattr(function, "_ef_records"):
            if name in namespace:
                self.callback(namespace.__setitem__, name, function)
            else:
                self.callback(namespace.pop, name)
            namespace[name] = _recording(function)

    def record_wrapped(self) -> None:
        for (_, name), namespace in list(_WRAPPED.items()):
            self.record(namespace, name)

    def record_among(self, namespace: dict[str, Any], ids: Container[int]) -> None:
        """`record` for the public names of the functions with these ids, and for generated code's leaves."""
        if id(namespace) not in self.visited:
            self.visited.add(id(namespace))
            chosen = [name for name, value in namespace.items() if id(value) in ids and name[:1] != "_"]
            for name in (*chosen, *namespace.get(LEAVES, ())):
                self.record(namespace, name)
