"""From a graph's steps to a program's table, with every temporary given its place."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eagerflow._core.launch import Native
from eagerflow._core.memory.derived import Prepared
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Spec, contiguous_spec
from eagerflow._graph import tables
from eagerflow._graph.arena import Use, arranged
from eagerflow._graph.bands import with_bands
from eagerflow._graph.calls import Call, Place, arguments_of, calls_of, outputs_of
from eagerflow._graph.steps import Step, count_uses
from eagerflow._graph.tiles import Tiled, with_tiles


class Block(NamedTuple):
    """What does the work of some `steps`: the table from `begin` to `end`, or else a `call` from Python."""

    steps: Sequence[Step]
    begin: int
    end: int
    is_tiled: bool = False
    call: Call | None = None


@dataclass(slots=True)
class _Work:
    """A block to be: what it does with memory, and what gives its words once that is laid out."""

    steps: Sequence[Step]
    use: Use
    words: Callable[[], list[int]]
    call: Call | None = None


def _bytes(*shape: int) -> Spec:
    return contiguous_spec(shape, uint8)


def _natives(call: Call) -> list[Native]:
    """For the table: nothing, the kernel, or one for a prepared weight and one for a plain one."""
    if type(call.run) is Prepared:
        return [call.run.run, call.run.otherwise]
    return [call.run] if tables.fits(call) else []


def _use(call: Call, scratches: list[Place], unplanned: Container[int]) -> Use:
    writes = [*call.writes, *scratches]
    sizes = {
        each.slot: max(each.offset, 0) + each.spec.nbytes for each in writes if each.slot not in unplanned
    }
    whole = [call.arguments[at].slot for at in call.reusable if call.arguments[at].offset < 0]
    return Use([each.slot for each in call.reads], sizes, whole if whole and writes[0].slot in sizes else ())


class Assembly:
    """A run brings the arena, and then each of the `bases`: a slot, and whether it is wanted as a real.

    A base with a negative slot is the form of a weight in `prepared`. `kept` has what the table points to.
    """

    def __init__(self, steps: list[Step], inputs: set[int], live: list[int], size: int, threads: int) -> None:
        self._inputs, self._threads, self._new_slots = inputs, threads, itertools.count(size)
        self._specs = {place.slot: place.spec for step in steps for place in outputs_of(step) if place}
        self.outputs = {slot: self._specs[slot] for slot in live}
        self.bases: dict[tuple[int, bool], int] = {}
        self.prepared: list[tuple[int, Prepared, Place]] = []
        self.kept: list[Any] = []
        self._forms: dict[tuple[Any, Place], Place] = {}
        works, grouping = [], (count_uses(steps, live, size), threads, self._new_slots)
        for each in with_bands(with_tiles(steps, *grouping), *grouping):
            if isinstance(each, Tiled):
                works.append(self._of_tiles(each))
            else:
                *conversions, call = calls_of(
                    each.plan, arguments_of(each), outputs_of(each), self._new_slots
                )
                works += [*(self._of_call((), each) for each in conversions), self._of_call([each], call)]
        self.offsets, nbytes = arranged([each.use for each in works])
        self.arena, words = _bytes(nbytes), array("q")
        self.blocks: list[Block] = []
        for work in works:
            begin = len(words)
            words.extend(work.words())
            from_python = work.call if len(words) == begin else None
            self.blocks.append(Block(work.steps, begin, len(words), work.call is None, from_python))
        self.table = words.tobytes()

    def _scratches(self, call: Call, threads: int) -> list[Place]:
        """The kernels of one call are alternatives, and share these."""
        needs = [tables.scratch_sizes(each, threads) for each in _natives(call)]
        largest = map(max, itertools.zip_longest(*needs, fillvalue=0))
        return [Place(next(self._new_slots), _bytes(size)) for size in largest]

    def _base(self, slot: int, is_real: bool = False) -> int:
        return self.bases.setdefault((slot, is_real), 1 + len(self.bases))

    def _locate(self, place: Place, is_real: bool) -> tuple[int, int]:
        start = max(place.offset, 0)
        if place.slot in self.offsets:
            return tables.ARENA, self.offsets[place.slot] + start
        return self._base(place.slot, is_real and place.spec.is_number), start

    def _form(self, run: Prepared, weight: Place) -> Place:
        if (run.form, weight) not in self._forms:
            form = self._forms[run.form, weight] = Place(-1 - len(self.prepared), _bytes(1))
            self.prepared.append((self._base(form.slot), run, weight))
        return self._forms[run.form, weight]

    def _encoded(self, call: Call, scratches: list[Place], locate: tables.Locate) -> list[int]:
        natives, operands = _natives(call), [*call.arguments, *call.outputs]

        def encoded(native: Native, guard: int = 0) -> list[int]:
            return tables.encoded(native, operands, scratches, locate, self.kept, guard)

        if len(natives) < 2 or operands[call.run.position].slot not in self._inputs:
            return encoded(natives[-1])
        form = self._form(call.run, operands[call.run.position])
        plain = encoded(natives[1], -self._base(form.slot))
        operands[call.run.position] = form
        return plain + encoded(natives[0], self._base(form.slot))

    def _of_call(self, steps: Sequence[Step], call: Call) -> _Work:
        scratches = self._scratches(call, self._threads)

        def words() -> list[int]:
            return tables.block([self._encoded(call, scratches, self._locate)]) if _natives(call) else []

        return _Work(steps, _use(call, scratches, self.outputs), words, call)

    def _of_tiles(self, tiled: Tiled) -> _Work:
        lists, needs = zip(*(self._of_tile(calls, tiled) for calls in (*tiled.turns, tiled.last_calls)))
        room, own = max(needs), next(self._new_slots)
        sizes = {
            slot: self._specs[slot].nbytes for slot in sorted(tiled.escaping) if slot not in self.outputs
        }
        reads = [each.slot for calls in tiled.turns for call in calls for each in call.reads]

        def words() -> list[int]:
            return tables.block([each() for each in lists], tiled.count, self.offsets[own], room)

        return _Work(tiled.steps, Use(reads, {**sizes, own: self._threads * room}), words)

    def _of_tile(self, calls: list[Call], tiled: Tiled) -> tuple[Callable[[], list[int]], int]:
        """What gives its words, and the bytes that a thread needs to itself."""
        paired = [(call, self._scratches(call, 1)) for call in calls]
        private, size = arranged([_use(call, scratches, tiled.escaping) for call, scratches in paired])

        def locate(place: Place, is_real: bool) -> tuple[int, int]:
            if place.slot in private:
                return tables.PRIVATE, private[place.slot] + max(place.offset, 0)
            return self._locate(place, is_real)

        return lambda: [word for pair in paired for word in self._encoded(*pair, locate)], size
