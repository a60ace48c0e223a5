"""The one place where kernels are called, and the jump into a native one."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from eagerflow._core.machine import (
    MOST_WORDS,
    array_address,
    bytes_address,
    is_array,
    jump,
    low_bits,
    new_words,
    put_integer,
    put_real,
)
from eagerflow._core.threads import team_size

# Entering np.errstate costs more than a small op; copying a context that has it set does not.
_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")

# The kinds of parameter that kernels/cpu/cpu.h tells apart. An operand is an array or a real number.
_REAL, _OPERAND, _INTEGER, _VOID = b"dolv"


class Given:
    """In the arguments of `Native.bound`, what stands for the value at this position of each call."""

    __slots__ = ("position",)

    def __init__(self, position: int) -> None:
        self.position = position


GIVEN = tuple([Given(position) for position in range(MOST_WORDS)])
THREADS = Given(-1)


class Native:
    """A function of kernels/. For a pointer it takes an array, bytes, an address or None.

    `kinds` has a letter for its result and for each parameter.
    """

    __slots__ = ("brief", "function", "kinds", "name", "refuse", "template")

    def __init__(self, name: str, function: int, kinds: bytes) -> None:
        self.name, self.function, self.kinds = name, function, kinds
        self.template: tuple[Any, ...] | None = None
        self.refuse: Any = None
        self.brief = False  # so brief that it keeps the GIL, and one thread

    def bound(self, *template: Any, refuse: Any = None) -> Native:
        """A planner's `run` with no Python frame: these arguments, `GIVEN[i]` and `THREADS` filled in.

        If the function returns other than 0, `refuse(result, *values)` is called.
        """
        self.check_count(len(template))
        result = Native(self.name, self.function, self.kinds)
        result.template, result.refuse = template, refuse
        return result

    def check_count(self, count: int) -> None:
        if count + 1 != len(self.kinds):
            raise TypeError(f"{self.name}: the kernel takes {len(self.kinds) - 1} arguments, got {count}")

    def __call__(self, *values: Any) -> Any:
        return self.call(list(values))

    def call(self, values: list[Any]) -> Any:
        template, kinds, words = self.template, self.kinds, new_words()
        if template is None:
            self.check_count(len(values))
        for index in range(len(kinds) - 1):
            value, kind = values[index] if template is None else template[index], kinds[index + 1]
            if type(value) is Given:
                given = value
                value = values[given.position] if given.position >= 0 else 1 if self.brief else team_size()
            if kind == _INTEGER:
                put_integer(words, index, low_bits(value))
            elif kind != _REAL and is_array(value):
                put_integer(words, index, array_address(value))
            elif kind == _REAL or kind == _OPERAND:  # noqa: SIM109
                put_real(words, index, value)
            elif type(value) is bytes:
                put_integer(words, index, bytes_address(value))
            elif value is not None:
                put_integer(words, index, low_bits(value))
        result = jump(self.function, words, not self.brief)
        if kinds[0] == _VOID:
            return None
        return self.refuse(result, *values) if result and self.refuse is not None else result


def launch(run: Any, values: list[Any]) -> Any:
    """Call a kernel, with NumPy's warnings off."""
    if type(run) is Native:
        native = run
        return native.call(values)
    return _silent.copy().run(run, *values)
