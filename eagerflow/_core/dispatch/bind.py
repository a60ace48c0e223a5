"""`bind`: the one way to call an op, and the place where a thread's interpreters see it."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch import registry
from eagerflow._core.dispatch.registry import Op
from eagerflow._core.mode import Mode, current_mode

_COMPOSE = registry.COMPOSE


def bind(op: Op, arguments: list[Any]) -> Any:
    """Call an op. The list is used up, and a tensor that only it holds may be overwritten."""
    mode = current_mode()
    if mode.interpreters:
        return Call(op, arguments, mode).proceed()
    result = op.run(arguments, mode)
    return op.composed(*arguments) if result is _COMPOSE else result  # type: ignore[misc]


class Call:
    """One call of an op, on its way through the interpreters. Each may change `arguments` in place."""

    __slots__ = ("arguments", "depth", "mode", "op", "stack", "stood_in")

    def __init__(self, op: Op, arguments: list[Any], mode: Mode) -> None:
        self.op, self.arguments, self.mode, self.stack, self.depth = op, arguments, mode, mode.interpreters, 0
        self.stood_in: dict[int, Any] | None = None

    def stand_in(self, position: int, value: Any) -> None:
        """Replace an argument for this op alone. A composition gets the original, and its ops come by."""
        if self.stood_in is None:
            self.stood_in = {}
        self.stood_in.setdefault(position, self.arguments[position])
        self.arguments[position] = value

    def proceed(self) -> Any:
        """Hand the call to the next interpreter, whose own ops only those after it see; or else run it."""
        mode, depth = self.mode, self.depth
        before = mode.interpreters
        self.depth = depth + 1
        try:
            if depth < len(self.stack):
                interpreter, mode.interpreters = self.stack[depth], self.stack[depth + 1 :]
                return interpreter.process(self)
            mode.interpreters = self.stack
            result = self.op.run(self.arguments, mode)
            if result is not _COMPOSE:
                return result
            for position, original in (self.stood_in or {}).items():
                self.arguments[position] = original
            return self.op.composed(*self.arguments)  # type: ignore[misc]
        finally:
            mode.interpreters = before
