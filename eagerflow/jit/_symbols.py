"""Sizes, and numbers computed from them, as a model sees them during a trace."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and_",
    "or_",
    "xor",
]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
UNARY: list[Callable[..., Any]] = [
    operator.neg,
    operator.pos,
    operator.invert,
    operator.abs,
    math.floor,
    math.ceil,
    math.trunc,
    round,
]


class Symbol:
    """A number with the node that computes it. Whatever Python learns of its value becomes a guard.

    It is no subclass of `int`, which `range` and the like would read without asking, but passes for one.
    """

    __slots__ = ("node", "recorder", "value")

    def __init__(self, recorder: Any, node: Any, value: Any) -> None:
        self.recorder, self.node, self.value = recorder, node, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pinned(self) -> Any:
        return self.recorder.pin(self)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return (
            int(self.recorder.compute(math.trunc, self).pinned()) if self.recorder.is_on else int(self.value)
        )

    def __float__(self) -> float:
        return float(self.pinned())

    def __bool__(self) -> bool:
        return bool(self.recorder.compare(operator.ne, self, 0))

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return getattr(self.pinned(), name)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __deepcopy__(self, memo: Any = None) -> Symbol:
        return self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.pinned(),)

    def __repr__(self) -> str:
        return _Text(repr(self.value), self)

    def __format__(self, spec: str) -> str:
        return _Text(format(self.value, spec), self)


class _Text(str):
    """A symbol in words. That decides nothing in a message, but does as a key."""

    symbol: Symbol

    def __new__(cls, text: str, symbol: Symbol) -> _Text:
        self = super().__new__(cls, text)
        self.symbol = symbol
        return self

    def __hash__(self) -> int:
        self.symbol.pinned()
        return super().__hash__()

    def __eq__(self, other: object) -> bool:
        self.symbol.pinned()
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, (super().__str__(),)


def value_of(number: Any) -> Any:
    return number.value if type(number) is Symbol else number


def _binary(function: Callable[..., Any], reflected: bool = False, compares: bool = False) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        other = other.item() if isinstance(other, (np.integer, np.floating)) else other
        if not isinstance(other, (int, float)):
            return (
                function(self.pinned(), other)
                if isinstance(other, complex) and not reflected
                else NotImplemented
            )
        operands = (other, self) if reflected else (self, other)
        return (self.recorder.compare if compares else self.recorder.compute)(function, *operands)

    return method


def _unary(function: Callable[..., Any]) -> Any:
    return lambda self, *digits: self.recorder.compute(function, self, *digits)


for _name in ARITHMETIC:
    setattr(Symbol, f"__{_name.rstrip('_')}__", _binary(getattr(operator, _name)))
    setattr(Symbol, f"__r{_name.rstrip('_')}__", _binary(getattr(operator, _name), reflected=True))
for _name in COMPARISONS:
    setattr(Symbol, f"__{_name}__", _binary(getattr(operator, _name), compares=True))
for _function in UNARY:
    setattr(Symbol, f"__{_function.__name__}__", _unary(_function))
