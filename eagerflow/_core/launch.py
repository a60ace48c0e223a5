"""The one place where kernels are called, and the jump into a native one."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from eagerflow._core.machine import (
    MOST_WORDS,
    array_address,
    bytes_address,
    copied_words,
    is_array,
    jump,
    low_bits,
    new_array,
    new_table,
    new_words,
    put_entry,
    put_integer,
    put_real,
)
from eagerflow._core.memory import pool
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Spec, contiguous_spec

# Entering np.errstate costs more than a small op; copying a context that has it set does not.
_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")

# The kinds of parameter that kernels/cpu/cpu.h tells apart. An operand is an array or a real number.
_REAL, _OPERAND, _INTEGER, _VOID = b"dolv"
_VALUE, _WHOLE, _ONWARD, _THREADS = range(4)
_BYTE = np.dtype(np.uint8)
_LEAST_INTEGER, _GREATEST_INTEGER = -(2**63), 2**63 - 1


class Given:
    """In the arguments of `Native.bound`, what stands for something that each call brings."""

    __slots__ = ("position", "role")

    def __init__(self, role: int, position: int) -> None:
        self.role, self.position = role, position


GIVEN = tuple([Given(_VALUE, position) for position in range(MOST_WORDS)])
# An int as an operand. One that int64 cannot hold is refused.
WHOLE = tuple([Given(_WHOLE, position) for position in range(MOST_WORDS)])
# The arrays from a position on, as a `List`.
ONWARD = tuple([Given(_ONWARD, position) for position in range(MOST_WORDS)])
THREADS = Given(_THREADS, 0)


class Scratch:
    """Memory for one call of a kernel: `shared` bytes, and `each` for up to `workers` of the `THREADS`."""

    __slots__ = ("each", "shared", "workers")

    def __init__(self, shared: int, each: int = 0, workers: int = 0) -> None:
        self.shared, self.each, self.workers = shared, each, workers

    def size(self, threads: int) -> int:
        return self.shared + self.each * min(threads, self.workers)

    def allocate(self, threads: int) -> Any:
        size = self.size(threads)
        if size < 4 * pool.MIN_POOLED_BYTES:  # malloc hands the same block back at once
            return new_array((size,), _BYTE, (1,))
        return pool.allocate(contiguous_spec((size,), uint8))


def _described(spec: Spec) -> bytes:
    """As the `Spec` of kernels/cpu/spec.h."""
    rank = spec.ndim
    table = new_table(3 + 2 * rank)
    put_entry(table, 0, 2 + 2 * rank)
    put_entry(table, 1, spec.is_number)
    put_entry(table, 2, low_bits(spec.dtype._dlpack) << 8 | spec.itemsize)
    for dim in range(rank):
        put_entry(table, 3 + dim, low_bits(spec.shape[dim]))
        put_entry(table, 3 + rank + dim, low_bits(spec.strides[dim]))
    return table


def _listed(value: Any, kept: list[Any]) -> bytes:
    """A spec, or a sequence as the `List` of kernels/cpu/entry.h. `kept` gets all that must stay alive."""
    if type(value) is Spec:
        table = _described(value)
    else:
        table = new_table(1 + len(value))
        put_entry(table, 0, len(value))
        for index, each in enumerate(value, 1):
            if type(each) is Spec:
                put_entry(table, index, bytes_address(_listed(each, kept)))
            else:
                put_entry(table, index, array_address(each) if is_array(each) else low_bits(each))
    kept.append(table)
    return table


class Native:
    """A function of kernels/. For a pointer it takes an array, bytes, a tuple, a spec, an address or None.

    `kinds` has a letter for its result and for each parameter.
    """

    __slots__ = (
        "brief",
        "function",
        "kept",
        "kinds",
        "name",
        "refuse",
        "room",
        "settled",
        "template",
        "unsettled",
        "words",
    )

    def __init__(self, name: str, function: int, kinds: bytes) -> None:
        self.name, self.function, self.kinds = name, function, kinds
        self.template: list[Any] | None = None
        self.kept: list[Any] = []  # what the template points to
        self.refuse: Any = None
        self.words, self.settled = new_words(), False
        self.unsettled = bytes(range(len(kinds) - 1))  # the parameters that `words` lacks
        self.room = 0  # for a planner: the bytes that it may write, at its first parameter
        self.brief = False  # so brief that it keeps the GIL, and one thread

    def bound(self, *template: Any, refuse: Any = None) -> Native:
        """A planner's `run` with no Python frame: these arguments, with each `Given` filled in.

        If the function returns other than 0, `refuse(result, *values)` is called.
        """
        self.check_count(len(template))
        result = Native(self.name, self.function, self.kinds)
        result.template, result.refuse = list(template), refuse
        for index, value in enumerate(template):
            if type(value) is tuple or type(value) is Spec:
                result.template[index] = _listed(value, result.kept)
        return result

    def check_count(self, count: int) -> None:
        if count + 1 != len(self.kinds):
            raise TypeError(f"{self.name}: the kernel takes {len(self.kinds) - 1} arguments, got {count}")

    def __call__(self, *values: Any) -> Any:
        if not self.room:
            return self.call(list(values))
        plan = new_table(self.room // 8)
        return plan[: self.call([plan, *values])]

    def call(self, values: list[Any]) -> Any:
        template, kinds, unsettled, kept = self.template, self.kinds, self.unsettled, None
        words = copied_words(self.words)
        if template is None:
            self.check_count(len(values))
        threads = 1 if self.brief or template is None else team_size()
        for index in unsettled:
            value, kind = values[index] if template is None else template[index], kinds[index + 1]
            if type(value) is Given:
                given = value
                if given.role == _VALUE:
                    value = values[given.position]
                elif given.role == _THREADS:
                    value = threads
                elif given.role == _ONWARD:
                    value = tuple(values[given.position :])
                else:
                    value, kind = values[given.position], _INTEGER
                    if not _LEAST_INTEGER <= value <= _GREATEST_INTEGER:
                        return launch(self.refuse, [1, *values])
            if kind == _INTEGER:
                put_integer(words, index, low_bits(value))
            elif value is None and kind != _REAL:
                put_integer(words, index, 0)
            elif type(value) is bytes:
                put_integer(words, index, bytes_address(value))
            elif kind != _REAL and is_array(value):
                put_integer(words, index, array_address(value))
            elif kind == _REAL or kind == _OPERAND:  # noqa: SIM109
                put_real(words, index, value)
            elif type(value) is Scratch:
                scratch, kept = value, [] if kept is None else kept
                kept.append(scratch.allocate(threads))
                put_integer(words, index, array_address(kept[-1]))
            elif type(value) is tuple or type(value) is Spec:
                kept = [] if kept is None else kept
                put_integer(words, index, bytes_address(_listed(value, kept)))
            else:
                put_integer(words, index, low_bits(value))
        if template is not None and not self.settled:
            self.words, self.settled = words, True
            self.unsettled = bytes([at for at in unsettled if type(template[at]) in (Given, Scratch)])
        result = jump(self.function, words, not self.brief)
        if kinds[0] == _VOID:
            return None
        return launch(self.refuse, [result, *values]) if result and self.refuse is not None else result


def launch(run: Any, values: list[Any]) -> Any:
    """Call a kernel, with NumPy's warnings off."""
    if type(run) is Native:
        native = run
        return native.call(values)
    return _silent.copy().run(run, *values)
