"""The way from a public function to its ops: past function modes and subclasses, perhaps by a shortcut."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from eagerflow._core.cache import Recent
from eagerflow._core.dispatch import overrides
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import OPERAND_TYPES, KernelOp
from eagerflow._core.dispatch.registry import Op
from eagerflow._core.dispatch.shortcuts import Shortcut, Trace, key_of
from eagerflow._core.dispatch.writes import call_into
from eagerflow._core.machine import binding, roomy_list, type_attribute
from eagerflow._core.memory.reuse import call_lending, end_loans, lend
from eagerflow._core.mode import Mode, current_mode, switched
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.storage import Mirror
from eagerflow._core.values.tensor import Tensor, TensorCore

_PLAIN, _NO_HANDLER = Tensor, overrides.NO_HANDLER
CALLS_BEFORE_A_TRACE = _CALLS_BEFORE_A_TRACE = 5  # which costs about as much as they lose
_UNTRACEABLE = -1
_parameters_of = functools.cache(lambda function: inspect.signature(function).parameters)
# Whether a call would only give back its first argument. It may say no when in doubt.
Idle: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], bool]


def has_handler(value: Any) -> bool:
    """Whether a value, or an item of a list or tuple, has a `__torch_function__` that wants to be called."""
    kind = type(value)
    if kind is _PLAIN or kind is int or kind is float or kind is bool or value is None:
        return False
    if kind is tuple or kind is list:
        for each in value:
            if type(each) is float:  # data, perhaps a great deal
                break
            if type(each) is tuple:  # and no deeper, since compiled recursion has no limit
                for item in each:
                    if type(item) is not tuple and type(item) is not list and has_handler(item):
                        return True
            elif type(each) is not list and has_handler(each):
                return True
        return False
    handler = type_attribute(kind, "__torch_function__")
    return handler is not None and handler is not _NO_HANDLER and overrides.takes_part(kind)


def is_overridden(arguments: tuple[Any, ...], keywords: dict[str, Any] | None, mode: Mode) -> bool:
    if mode.function_modes:
        return True
    for value in arguments:
        if has_handler(value):
            return mode.subclasses_see or overrides.has_sparse(arguments, keywords)
    if keywords:
        for value in keywords.values():
            if has_handler(value):
                return mode.subclasses_see or overrides.has_sparse(arguments, keywords)
    return False


def _respelled(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """With NumPy's spellings of `dim` and `keepdim` replaced, where the function has those parameters."""
    parameters, respelled = _parameters_of(function), dict(keywords)
    for spelling, parameter in ("axis", "dim"), ("keepdims", "keepdim"):
        if spelling in respelled and parameter in parameters and parameter not in respelled:
            respelled[parameter] = respelled.pop(spelling)
    return respelled


@binding(False)
class Entry:
    """One function of the API, or the function of an op.

    `op` is what `body` binds when it is given just that op's arguments. `known_as` is the function as
    handlers know it (or a method's name), or None if they do not; function modes alone do, unless it
    `asks_classes`. It `lends` its arguments if they come from a Python frame of its own.
    """

    __slots__ = ("arity", "asks_classes", "body", "known_as", "lends", "op", "shortcuts")

    def __init__(
        self, body: Callable[..., Any], op: Op | None, shortcuts: Recent | None, lends: bool
    ) -> None:
        self.body, self.op, self.shortcuts, self.lends = body, op, shortcuts, lends
        self.known_as: Any = None
        self.asks_classes = True
        self.arity = len(op.parameters) if isinstance(op, KernelOp) and op.variadic is None else -1

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
        mode = current_mode()
        if self.known_as is not None and is_overridden(arguments, keywords, mode):
            if self.asks_classes:
                return overrides.ask_handlers(self.known_as, arguments, keywords or {})
            if mode.function_modes:
                return overrides.ask(self.known_as, [], arguments, keywords or {})
        if self.op is not None and (self.arity < 0 or len(arguments) == self.arity):
            if not keywords:
                return self.go(arguments, None, None, 1)
            if len(keywords) == 1 and "out" in keywords and type(self.op) is KernelOp:
                out = keywords["out"]
                return (
                    self.go(arguments, None, None, 1)
                    if out is None
                    else call_into(self.op, out, list(arguments))
                )
        if self.shortcuts is None or not mode.plain:
            cast = mode.autocast and mode.autocast.as_one_op(self.body, arguments, keywords)
            return cast() if cast else self.run_body(arguments, keywords)
        tensors = roomy_list()
        key = key_of(arguments, keywords, tensors, mode)
        found = _UNTRACEABLE if key is None else self.shortcuts.find(key)
        if type(found) is Shortcut:
            if keywords:
                return self.go(arguments + tuple(keywords.values()), found, tensors, 2)
            return self.go(arguments, found, tensors, 1)
        if found is None:
            sign = hash(tuple(key))  # so that keys which never come again are not kept
            calls = self.shortcuts.get(sign) or 0
            if calls >= _CALLS_BEFORE_A_TRACE:
                return self.trace(tuple(key), arguments, keywords, tensors, mode)
            self.shortcuts.put(sign, calls + 1)
        del tensors[:]
        return self.run_body(arguments, keywords)

    def go(self, arguments: tuple[Any, ...], shortcut: Shortcut | None, tensors: Any, held: int) -> Any:
        """Each of the arguments is `held` this often by the call, apart from `tensors`."""
        lent = lend(arguments, held, held - (tensors is None)) if self.lends else 0
        try:
            return bind(self.op, list(arguments)) if shortcut is None else shortcut.follow(tensors)  # type: ignore[arg-type]
        finally:
            end_loans(arguments, lent)

    def run_body(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
        if keywords and ("axis" in keywords or "keepdims" in keywords):
            keywords = _respelled(self.body, keywords)
        if self.lends:
            return call_lending(self.body, arguments, keywords)
        return self.body(*arguments, **keywords) if keywords else self.body(*arguments)

    def trace(
        self, key: Any, arguments: tuple[Any, ...], keywords: Any, tensors: list[Any], mode: Mode
    ) -> Any:
        trace = Trace(tensors, mode)
        del tensors[:]
        with switched(trace=trace):
            result = self.run_body(arguments, keywords)
            shortcut = trace.shortcut(result)
        self.shortcuts.put(key, shortcut or _UNTRACEABLE)  # type: ignore[union-attr]
        return result


def frameless(entry: Entry) -> Callable[..., Any]:
    """A function that reuses nothing, since where it is compiled it cannot tell a temporary."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        return _enter(entry, arguments, keywords)

    return function


def frameless_unless(idle: Idle, entry: Entry) -> Callable[..., Any]:
    """`frameless`, for what often has nothing to do."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        return arguments[0] if idle(arguments, keywords) else _enter(entry, arguments, keywords)

    return function


def _is_ordinary(value: Any) -> bool:
    """Whether it is a tensor that nobody watches, and whose memory holds what it shows."""
    return (
        isinstance(value, TensorCore)
        and not has_handler(value)
        and not current_mode().function_modes
        and type(value._ef_memory) is not Mirror
    )


def for_dtypes(holds: Callable[[dtypes.dtype], bool]) -> Idle:
    """Idle for a lone tensor of some dtypes."""
    chosen = frozenset(filter(holds, dtypes.ALL))

    def idle(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        alone = len(arguments) == 1 and not keywords and _is_ordinary(arguments[0])
        return alone and arguments[0]._ef_memory.spec.dtype in chosen

    return idle


def if_contiguous(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    alone = len(arguments) == 1 and not keywords and _is_ordinary(arguments[0])
    return alone and arguments[0]._ef_memory.spec.contiguous


def if_on_host(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    alone = len(arguments) == 1 and not keywords and _is_ordinary(arguments[0])
    return alone and arguments[0]._ef_memory.spec.on_host


def if_so_already(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Idle where all that follows a tensor is its own dtype or device."""
    if not arguments or not _is_ordinary(arguments[0]):
        return False
    spec = arguments[0]._ef_memory.spec
    for at in range(1, len(arguments)):
        if arguments[at] is not spec.dtype and arguments[at] is not spec.device:
            return False
    for name, value in keywords.items():
        if not ((name == "dtype" and value is spec.dtype) or (name == "device" and value is spec.device)):
            return False
    return True


def unary(entry: Entry) -> Callable[..., Any]:
    """`frameless`, for what takes nothing but its tensor."""

    def method(self: Any) -> Any:
        return _enter(entry, (self,), None)

    return method


def without_keywords(entry: Entry) -> Callable[..., Any]:
    """`frameless`, for what only Python's syntax calls."""

    def method(*arguments: Any) -> Any:
        return _enter(entry, arguments, None)

    return method


def _enter(entry: Entry, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
    """A closure's variables cannot be given types for the compiled build, but parameters can."""
    return entry.call(arguments, keywords)


def binary_operator(entry: Entry, reflected: bool, known_as: str) -> Callable[..., Any]:
    """It declines types that it does not know, and reuses neither operand."""

    def operator(self: Any, other: Any) -> Any:
        return _operate(entry, reflected, known_as, self, other)

    return operator


def _operate(entry: Entry, reflected: bool, known_as: str, own: Any, other: Any) -> Any:
    plain = type(own) is _PLAIN and (type(other) is _PLAIN or type(other) is float or type(other) is int)
    if not plain or current_mode().function_modes:
        if not isinstance(other, OPERAND_TYPES) and not has_handler(other):
            return NotImplemented
        if is_overridden((own, other), None, current_mode()):
            return overrides.ask_handlers(known_as, (own, other), {}, declines=True)
    if entry.op is None:
        return entry.call((other, own) if reflected else (own, other), None)
    return bind(entry.op, [other, own] if reflected else [own, other])
