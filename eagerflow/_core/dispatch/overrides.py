"""`__torch_function__`: asking function modes, and then the classes of a call's arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagerflow._core.machine import type_attribute
from eagerflow._core.mode import local, switched
from eagerflow._core.values.storage import Unstrided
from eagerflow._core.values.tensor import Tensor, on_memory


def _gives_plain_tensors(
    cls: type, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
) -> Any:
    with switched(subclasses_see=False):
        return func(*args, **(kwargs or {}))


# The `__torch_function__` of a class that takes no part, such as `Parameter`.
NO_HANDLER: Any = classmethod(_gives_plain_tensors)


def takes_part(kind: type) -> bool:
    """PyTorch's own tensors, which `_cdata` tells, expect PyTorch's functions."""
    handler = type_attribute(kind, "__torch_function__")
    return handler not in (None, NO_HANDLER) and kind is not Tensor and not hasattr(kind, "_cdata")


def _collect(values: Iterable[Any], found: dict[type, Any]) -> None:
    for value in values:
        if type(value) in (tuple, list):
            _collect((each for each in value if type(each) is not list), found)
        elif takes_part(type(value)):
            found.setdefault(type(value), value)


def _first_sparse(values: Iterable[Any], deeper: bool = True) -> list[Any]:
    """As one of no subclass. Only its class computes with it, so that is asked even when others are not."""
    for value in values:
        if isinstance(value, Tensor):
            if isinstance(value._ef_memory, Unstrided):
                return [on_memory(value._ef_memory)]
        elif deeper and type(value) in (tuple, list) and (found := _first_sparse(value, False)):
            return found
    return []


def has_sparse(arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> bool:
    return bool(_first_sparse((*arguments, *keywords.values()) if keywords else arguments))


def with_handlers(values: Iterable[Any]) -> list[Any]:
    """One value of each class that has a handler: from left to right, but a class before its ancestors."""
    if not local.mode.subclasses_see:
        return _first_sparse(values)
    found: dict[type, Any] = {}
    _collect(values, found)
    ordered = []
    while found:
        first = next(each for each in found if sum(issubclass(other, each) for other in found) == 1)
        ordered.append(found.pop(first))
    return ordered


def ask(
    function: Any,
    asked: list[Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    declines: bool = False,
) -> Any:
    """The first answer of the innermost mode, which is off meanwhile, and of the values that are `asked`.

    If there is none, an operator `declines`, so that its other operand gets a turn.
    """
    function = getattr(Tensor, function) if type(function) is str else function
    types, modes = tuple(map(type, asked)), local.mode.function_modes
    if modes:
        with switched(function_modes=modes[:-1]):
            result = modes[-1].__torch_function__(function, types, arguments, keywords)
        if result is not NotImplemented:
            return result
    for value in asked:
        result = value.__torch_function__(function, types, arguments, keywords)
        if result is not NotImplemented:
            return result
    if declines:
        return NotImplemented
    name = getattr(function, "__name__", repr(function))
    names = ", ".join(each.__name__ for each in (*map(type, modes[-1:]), *types))
    raise TypeError(f"{name}: no implementation found in __torch_function__ of {names}")


def ask_handlers(function: Any, arguments: Any, keywords: dict[str, Any], declines: bool = False) -> Any:
    return ask(function, with_handlers((*arguments, *keywords.values())), arguments, keywords, declines)
