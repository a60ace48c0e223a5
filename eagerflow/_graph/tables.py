"""Native calls as the words that kernels/cpu/program.cpp reads."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

from eagerflow._core.launch import GIVEN, ONWARD, THREADS, Given, Native, Scratch
from eagerflow._core.machine import array_address, bytes_address, is_array
from eagerflow._graph.calls import Call, Place

# The bases that the kernel knows. Those that a run brings are numbered from 0, which is the arena.
TEAM, OWN_WORDS, PRIVATE, ARENA = -3, -2, -1, 0
_MOST_LISTED = 200  # arrays in a call's `List`, for which the kernel has room
_REAL, _OPERAND, _VOID = b"dov"
_BITS, _DOUBLE = struct.Struct("q"), struct.Struct("d")
Locate = Callable[[Place, bool], tuple[int, int]]


def _word(value: Any, kind: int) -> int:
    if value is None:
        return 0
    if type(value) is bytes:
        return bytes_address(value)
    if is_array(value):
        return array_address(value)
    if kind in (_REAL, _OPERAND):
        return int(_BITS.unpack(_DOUBLE.pack(value))[0])
    return (value.__index__() + 2**63) % 2**64 - 2**63


def fits(call: Call) -> bool:
    """Whether a table can hold it, as one native call."""
    return type(call.run) is Native and not call.held and len(call.arguments) <= _MOST_LISTED


def template_of(native: Native) -> Sequence[Any]:
    return native.template or GIVEN[: len(native.kinds) - 1]


def scratch_sizes(native: Native, threads: int) -> list[int]:
    team = 1 if native.brief else threads
    return [each.size(team) for each in template_of(native) if type(each) is Scratch]


def encoded(
    native: Native,
    operands: list[Any],
    scratches: list[Place],
    locate: Locate,
    kept: list[Any],
    guard: int = 0,
) -> list[int]:
    """`locate(place, is_real)` gives a base and an offset. `kept` gets all that the words point to."""
    template, spare = template_of(native), iter(scratches)
    filled = [operands[each.position] if _is_value(each) else each for each in template]
    bound = native.bound(*[None if type(each) is Place else each for each in filled])
    kept += native, bound
    words: list[int] = [0] * len(template)
    patches: list[int] = []

    def point(index: int, place: Place, is_real: bool = False) -> None:
        base, words[index] = locate(place, is_real)
        patches.extend((index, base, place.stride))

    for index, (value, kind) in enumerate(zip(filled, native.kinds[1:], strict=True)):
        if type(value) is Place:
            is_whole = template[index].role != GIVEN[0].role
            point(index, value, kind in (_REAL, _OPERAND) and not is_whole)
        elif type(value) is Scratch:
            point(index, next(spare))
        elif value is THREADS and native.brief:
            words[index] = 1
        elif value is THREADS:
            patches.extend((index, TEAM, 0))
        elif type(value) is Given:
            words[index] = 8 * len(words)
            patches.extend((index, OWN_WORDS, 0))
            words.append(len(operands) - value.position)
            for each in operands[value.position :]:
                words.append(0)
                point(len(words) - 1, each)
        else:
            words[index] = _word(bound.template[index], kind)  # type: ignore[index]
    refuses = native.refuse is not None and native.kinds[0] != _VOID
    return [native.function, len(words), len(patches) // 3, guard, refuses, *words, *patches]


def block(lists: Sequence[list[int]], tiles: int = 0, start: int = 0, room: int = 0) -> list[int]:
    """A `Block`, and its lists of calls. With `tiles`, the last list is the thin tile's, or empty."""
    bounds = accumulate(map(len, lists), initial=len(lists) + 1)
    return [len(lists), tiles, start, room, *bounds, *chain.from_iterable(lists)]


def _is_value(entry: Any) -> bool:
    return type(entry) is Given and entry is not THREADS and entry.role != ONWARD[0].role
