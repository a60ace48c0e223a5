"""A graph that is worth preparing: tiled, with planned memory, and run by as few native calls as can be."""

from __future__ import annotations

import itertools
import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from eagerflow._backends.native import library
from eagerflow._core.launch import GIVEN, Native, launch
from eagerflow._core.memory.derived import Prepared
from eagerflow._core.memory.pool import allocate
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import contiguous_spec
from eagerflow._core.values.storage import Storage
from eagerflow._graph import tables
from eagerflow._graph.arena import Use, arranged
from eagerflow._graph.calls import Call, Place, arguments_of, calls_of, outputs_of
from eagerflow._graph.passes import optimized
from eagerflow._graph.steps import Step, count_uses, held, window
from eagerflow._graph.tiles import Tiled, with_tiles

_BYTE = contiguous_spec((1,), uint8)


@dataclass(slots=True)
class _Block:
    """One call, or a pass over tiles. If it is native it lies in the table, from `begin` to `end`."""

    steps: Sequence[Step]  # that it does the work of
    call: Call | None = None
    tiled: Tiled | None = None
    scratches: list[Place] = field(default_factory=list)
    begin: int = 0
    end: int = 0


def _natives(call: Call) -> list[Native]:
    """For the table: nothing, the kernel, or one for a prepared weight and one for a plain one."""
    if len(call.arguments) > tables.MOST_LISTED:
        return []
    if type(call.run) is Prepared:
        return [call.run.run, call.run.otherwise]
    return [call.run] if type(call.run) is Native and not call.held else []


class Program:
    """Serves every graph of one structure, on up to `threads` threads."""

    def __init__(self, steps: list[Step], values: list[Any], live: list[int], threads: int) -> None:
        self.threads, self.runs, self.refusals = threads, 0, 0
        self.inputs = {slot for slot, value in enumerate(values) if value is not None}
        values = values[:]
        steps = optimized(steps, values, live)
        specs = {place.slot: place.spec for step in steps for place in outputs_of(step) if place}
        self.outputs = {slot: specs[slot] for slot in live}
        self.new_slots = itertools.count(len(values))
        self.blocks: list[_Block] = []
        for each in with_tiles(steps, count_uses(steps, live, len(values)), threads, self.new_slots):
            if isinstance(each, Tiled):
                self.blocks.append(_Block(each.steps, tiled=each))
            else:
                *conversions, call = calls_of(each.plan, arguments_of(each), outputs_of(each), self.new_slots)
                self.blocks += [*(_Block((), each) for each in conversions), _Block([each], call)]
        self.specs = specs
        self.bases: dict[tuple[int, bool], int] = {}  # by slot, and whether it is wanted as a real number
        self.prepared: list[tuple[int, Prepared, Place]] = []
        self.kept: list[Any] = []
        self._assemble()

    def _scratches(self, call: Call, threads: int) -> list[Place]:
        """The kernels of one call are alternatives, and share these."""
        needs = itertools.zip_longest(
            *[tables.scratch_sizes(each, threads) for each in _natives(call)], fillvalue=0
        )
        return [Place(next(self.new_slots), _BYTE.like((max(sizes),))) for sizes in needs]

    @staticmethod
    def _use(call: Call, scratches: list[Place], is_planned: Any) -> Use:
        writes = [*call.writes, *scratches]
        sizes = {each.slot: each.spec.nbytes for each in writes if is_planned(each.slot)}
        whole = [call.arguments[at].slot for at in call.reusable if call.arguments[at].offset < 0]
        return Use(
            [each.slot for each in call.reads], sizes, whole if whole and writes[0].slot in sizes else ()
        )

    def _assemble(self) -> None:
        uses, private = [], {}
        for index, block in enumerate(self.blocks):
            if block.call is not None:
                block.scratches = self._scratches(block.call, self.threads)
                uses.append(self._use(block.call, block.scratches, lambda slot: slot not in self.outputs))
            elif (tiled := block.tiled) is not None:
                private[index] = [
                    self._arranged_tile(tiled, each) for each in (tiled.calls, tiled.last_calls)
                ]
                room = max(each[2] for each in private[index])
                block.scratches = [Place(next(self.new_slots), _BYTE.like((self.threads, room)))]
                written = {each.slot for call in tiled.calls for each in call.writes} - tiled.private
                sizes = {
                    slot: self.specs[slot].nbytes for slot in sorted(written) if slot not in self.outputs
                }
                sizes[block.scratches[0].slot] = block.scratches[0].spec.nbytes
                uses.append(Use([each.slot for call in tiled.calls for each in call.reads], sizes))
        self.offsets, nbytes = arranged(uses)
        self.arena = _BYTE.like((nbytes,))
        words: list[int] = []
        for index, block in enumerate(self.blocks):
            block.begin = len(words)
            if block.tiled is not None:
                usual, last = (self._encoded_tile(*each[:2]) for each in private[index])
                room = block.scratches[0]
                header = block.tiled.count, self.offsets[room.slot], room.spec.shape[1]
                words += len(usual), len(last), *header, *usual, *last
            elif (
                block.call is not None
                and library.available()
                and (calls := self._encoded(block.call, block.scratches))
            ):
                words += len(calls), 0, 0, 0, 0, *calls
            block.end = len(words)
        self.table = array("q", words).tobytes()
        self.reals = [(base, slot) for (slot, is_real), base in self.bases.items() if is_real]
        self.order = [max(slot, 0) for slot, _ in self.bases]
        self.as_bits = struct.Struct(f"{len(self.reals)}d").pack, struct.Struct(f"{len(self.reals)}q").unpack
        self.native = library.function("run_program").bound(self.table, *GIVEN[:4]) if words else None
        self.parts: list[_Block] = []
        for block in self.blocks:
            if block.begin == block.end:
                self.parts.append(block)
            elif self.parts and self.parts[-1].begin < self.parts[-1].end:
                self.parts[-1].end = block.end
            else:
                self.parts.append(_Block((), begin=block.begin, end=block.end))

    def _arranged_tile(self, tiled: Tiled, calls: list[Call]) -> tuple[Any, dict[int, int], int]:
        paired = [(call, self._scratches(call, 1)) for call in calls]
        private = tiled.private | {each.slot for _, scratches in paired for each in scratches}
        return paired, *arranged([self._use(*each, private.__contains__) for each in paired])

    def _base(self, slot: int, is_real: bool = False) -> int:
        return self.bases.setdefault((slot, is_real), 1 + len(self.bases))

    def _locate(self, place: Place, is_real: bool) -> tuple[int, int]:
        start = max(place.offset, 0)
        if place.slot in self.offsets:
            return tables.ARENA, self.offsets[place.slot] + start
        return self._base(place.slot, is_real and place.spec.is_number), start

    def _encoded_tile(self, paired: list[tuple[Call, list[Place]]], private: dict[int, int]) -> list[int]:
        def locate(place: Place, is_real: bool) -> tuple[int, int]:
            return (
                (tables.PRIVATE, private[place.slot])
                if place.slot in private
                else self._locate(place, is_real)
            )

        words = []
        for call, scratches in paired:
            words += tables.encoded(call.run, [*call.arguments, *call.outputs], scratches, locate, self.kept)
        return words

    def _encoded(self, call: Call, scratches: list[Place]) -> list[int]:
        operands, natives = [*call.arguments, *call.outputs], _natives(call)
        if not natives:
            return []
        if len(natives) == 1 or operands[call.run.position].slot not in self.inputs:
            return tables.encoded(natives[-1], operands, scratches, self._locate, self.kept)
        weight, form = operands[call.run.position], Place(-1 - len(self.prepared), _BYTE)
        base = self._base(form.slot)
        self.prepared.append((base, call.run, weight))
        plain = tables.encoded(natives[1], operands, scratches, self._locate, self.kept, -base)
        operands[call.run.position] = form
        return plain + tables.encoded(natives[0], operands, scratches, self._locate, self.kept, base)

    def run(self, values: list[Any], sources: list[Any], watchers: Sequence[Any] = ()) -> bool:
        """Fill in the live values. False if a kernel gave up on what it saw: run the graph stepwise."""
        self.runs += 1
        if self.refusals * 4 > self.runs:
            return False
        for slot, spec in self.outputs.items():
            values[slot] = allocate(spec)
        arena = allocate(self.arena)
        bases = [arena, *map(values.__getitem__, self.order)]
        if self.reals:
            pack, unpack = self.as_bits
            for (base, _), bits in zip(self.reals, unpack(pack(*[values[slot] for _, slot in self.reals]))):
                bases[base] = bits
        for base, prepared, (slot, spec, offset, _) in self.prepared:
            source = sources[slot]
            form = prepared.at_hand(source) if offset < 0 and type(source) is Storage else None
            if form is None:
                form = prepared.kept_of(held(window(values[slot], spec, offset), source, spec, offset))
            bases[base] = 0 if form is None else form
        given, threads = tuple(bases), min(team_size(), self.threads)
        for block in self.blocks if watchers else self.parts:
            start, position = perf_counter(), block.begin
            if position == block.end and block.call is not None:
                self._launch(block.call, values, sources, arena)
            while 0 <= position < block.end:
                position = self.native(position, block.end, given, threads)  # type: ignore[misc]
            if position < 0:
                self.refusals += 1
                for slot in self.outputs:
                    values[slot] = None
                return False
            for watcher in watchers:
                watcher.ran_later(block.steps, block.tiled is not None, start)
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
