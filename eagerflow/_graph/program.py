"""A graph that is worth preparing: tiled, with planned memory, and run by as few native calls as can be."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from eagerflow._backends.native import library
from eagerflow._core.launch import GIVEN, launch
from eagerflow._core.memory.pool import allocate
from eagerflow._core.threads import team_size
from eagerflow._core.values.storage import Storage
from eagerflow._graph.assembly import Assembly, Block
from eagerflow._graph.calls import Call, Place
from eagerflow._graph.passes import optimized
from eagerflow._graph.steps import Step, held, window


def _joined(blocks: list[Block]) -> list[Block]:
    """With each run of native blocks as one."""
    parts: list[Block] = []
    for block in blocks:
        if block.call is None and parts and parts[-1].call is None:
            parts[-1] = Block((), parts[-1].begin, block.end)
        else:
            parts.append(block)
    return parts


def _bases(program: Program, arena: Any, values: list[Any], sources: list[Any]) -> tuple[Any, ...]:
    """What one run brings to the table; see `Assembly`."""
    bases, numbers, order, reals = [arena], [], program.order, program.reals
    for slot in order:
        bases.append(values[slot])
    for base in reals:
        numbers.append(bases[base])
    bits = program.unpack(program.pack(*numbers))
    for at in range(len(reals)):
        bases[reals[at]] = bits[at]
    weights = program.prepared
    for base, prepared, slot, spec, offset in weights:
        source = sources[slot]
        form = prepared.at_hand(source) if offset < 0 and type(source) is Storage else None
        if form is None:
            form = prepared.kept_of(held(window(values[slot], spec, offset), source, spec, offset))
        bases[base] = 0 if form is None else form
    return tuple(bases)


class Program:
    """Serves every graph of one structure, on up to `threads` threads."""

    def __init__(self, steps: list[Step], values: list[Any], live: list[int], threads: int) -> None:
        self.threads, self.runs, self.refusals = threads, 0, 0
        self.inputs = {slot for slot, value in enumerate(values) if value is not None}
        values = values[:]
        steps = optimized(steps, values, live)
        made = Assembly(steps, self.inputs, live, len(values), threads)
        self.outputs, self.arena, self.offsets = made.outputs, made.arena, made.offsets
        self.blocks, self.parts = made.blocks, _joined(made.blocks)
        self.prepared = [(base, prepared, *place[:3]) for base, prepared, place in made.prepared]
        self.order, self.kept = [max(slot, 0) for slot, _ in made.bases], made.kept
        self.reals = [base for (_, is_real), base in made.bases.items() if is_real]
        self.pack = struct.Struct(f"{len(self.reals)}d").pack
        self.unpack = struct.Struct(f"{len(self.reals)}q").unpack
        self.native: Any = made.table and library.function("run_program").bound(made.table, *GIVEN[:4])

    def run(self, values: list[Any], sources: list[Any], watchers: Sequence[Any] = ()) -> bool:
        """Fill in the live values. False if a kernel gave up on what it saw, or memory ran out."""
        self.runs += 1
        if self.refusals * 4 > self.runs:
            return False
        try:
            if self._run(values, sources, watchers):
                return True
        except MemoryError:
            pass
        self.refusals += 1
        for slot in self.outputs:
            values[slot] = None
        return False

    def _run(self, values: list[Any], sources: list[Any], watchers: Sequence[Any]) -> bool:
        for slot, spec in self.outputs.items():
            values[slot] = allocate(spec)
        arena = allocate(self.arena)
        given, threads = _bases(self, arena, values, sources), min(team_size(), self.threads)
        for block in self.blocks if watchers else self.parts:
            start, position = perf_counter(), block.begin
            if block.call is not None:
                self._launch(block.call, values, sources, arena)
            while 0 <= position < block.end:
                position = self.native(position, block.end, given, threads)
            if position < 0:
                return False
            for watcher in watchers:
                watcher.ran_later(block.steps, block.is_tiled, start)
        return True

    def _launch(self, call: Call, values: list[Any], sources: list[Any], arena: Any) -> None:
        given = [*call.arguments, *call.outputs]
        for position, place in enumerate(given):
            if type(place) is Place:
                slot, spec, offset, _ = place
                if slot in self.offsets:
                    given[position] = window(arena, spec, self.offsets[slot] + max(offset, 0))
                else:
                    given[position] = window(values[slot], spec, offset)
                if position in call.held:
                    source = sources[slot] if slot in self.inputs else None
                    given[position] = held(given[position], source, spec, offset)
        launch(call.run, given)
