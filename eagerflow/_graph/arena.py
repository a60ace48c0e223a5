"""Where in one block of memory each short-lived buffer of a program lies."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_ALIGNMENT = 64


class Use(NamedTuple):
    """What one call does with slots. It writes so many bytes of each, and may take over a `reusable`."""

    reads: Sequence[int]
    sizes: Mapping[int, int]
    reusable: Sequence[int] = ()


def arranged(uses: Sequence[Use]) -> tuple[dict[int, int], int]:
    """Each written slot's offset, and the bytes in all. It takes the lowest gap, likeliest to be cached."""
    last = {slot: index for index, use in enumerate(uses) for slot in (*use.sizes, *use.reads)}
    largest = dict(sorted(each for use in uses for each in use.sizes.items()))  # one may be written in parts
    offsets: dict[int, int] = {}
    taken: list[tuple[int, int]] = []  # from and to, in order
    total = 0
    for index, use in enumerate(uses):
        dying = {slot for slot in use.reads if last[slot] == index and slot in offsets}
        donors = [slot for slot in use.reusable if slot in dying and use.reads.count(slot) == 1]
        for slot in use.sizes:
            if donors:
                dying.remove(donors[0])
                offsets[slot], donors = offsets[donors[0]], []
            elif slot not in offsets:
                size = largest[slot]
                size, start, position = size + -size % _ALIGNMENT or _ALIGNMENT, 0, 0
                while position < len(taken) and taken[position][0] - start < size:
                    start, position = taken[position][1], position + 1
                taken.insert(position, (start, start + size))
                offsets[slot], total = start, max(total, start + size)
            if last[slot] == index:
                dying.add(slot)
        for slot in dying:
            del taken[bisect_left(taken, (offsets[slot], 0))]
    return offsets, total
