"""Chains of elementwise ops and row reductions, as one pass over tiles that stay in the cache.

A tile is a slice of one axis. Each op is planned again for that slice, so it runs its ordinary kernel.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.values.spec import Spec
from eagerflow._graph.calls import Call, Place, arguments_of, calls_of, copying, outputs_of
from eagerflow._graph.steps import Step
from eagerflow._graph.tables import fits

_TILE_BYTES = 32 << 10  # of the largest operand
_LARGEST_SLICE = 256 << 10
_SHORTEST_RUN = 256  # of adjacent bytes
_MOST_STEPS = 64


@dataclass(slots=True)
class Tiled:
    """`count` tiles, which take the lists of calls in turn. Places move by their strides after each round.

    The last tile may be thinner, and then has calls of its own.
    """

    steps: list[Step]
    count: int
    turns: list[list[Call]]
    last_calls: list[Call]
    escaping: set[int]  # the results that are read later; the others exist for one tile at a time


def _coupled(step: Step) -> set[int] | None:
    """The dimensions along which an output depends on other elements, or None if it cannot be tiled."""
    op, arguments, rank = step.op, step.plan.arguments, step.plan.spec.ndim
    if op.kind is Kind.POINTWISE or op.name == "copy":
        return set()
    if op.kind is Kind.REDUCTION and op.parameters[1:3] == ["dims", "keepdim"]:
        return set(arguments[1]) if arguments[2] and arguments[1] else None
    if op.name in ("layer_norm", "rms_norm"):
        return set(range(rank - len(arguments[-2]), rank))
    if op.name in ("softmax", "log_softmax", "cat"):
        return {arguments[op.parameters.index("dim")] % max(rank, 1)}
    return None


def _axes(step: Step) -> dict[tuple[int, int], int]:
    """The bytes of a slice, by each axis that could be tiled: its place from the end, and its size."""
    made = step.plan.spec
    if made is None or (coupled := _coupled(step)) is None:
        return {}
    specs = [each for each in (made, *step.plan.arguments) if type(each) is Spec]
    if not all(each.numel for each in specs):
        return {}
    largest, axes = max(specs, key=lambda each: each.nbytes), {}
    for dim, size in enumerate(made.shape):
        axis = dim - made.ndim
        if size > 1 and dim not in coupled and largest.ndim >= -axis and largest.shape[axis] == size:
            nbytes = largest.nbytes // size
            run = max(1, _TILE_BYTES // nbytes) * largest.byte_strides[axis]
            if nbytes <= _LARGEST_SLICE and (run >= _SHORTEST_RUN or not run):
                axes[axis, size] = nbytes
    return axes


def _groups(steps: list[Step]) -> Iterator[tuple[list[Step], dict[tuple[int, int], int]]]:
    """Runs of steps with an axis in common. One that needs nothing of the open run goes ahead of it."""
    group: list[Step] = []
    axes: dict[tuple[int, int], int] = {}
    made: set[int] = set()
    for step in steps:
        own = _axes(step)
        inner = [offset for slot, offset in zip(step.slots, step.offsets) if slot in made]
        shared = {axis: max(nbytes, axes[axis]) for axis, nbytes in own.items() if axis in axes}
        if not (shared and len(group) < _MOST_STEPS and all(offset < 0 for offset in inner)):
            is_large = any(nbytes * size > 2 * _TILE_BYTES for (_, size), nbytes in own.items())
            if group and (inner or is_large):
                yield group, axes
                group, axes, made = [], {}, set()
            if not is_large:
                yield [step], {}
                continue
            shared = own
        group.append(step)
        axes = shared
        made.update(range(step.first, step.first + len(step.plan.outputs)))
    if group:
        yield group, axes


def _sliced(place: Place, axis: int, size: int, thickness: int, step: int) -> Place:
    """Of a tile that is `thickness` thick, where tiles are `step` apart. What is broadcast stays whole."""
    spec = place.spec
    if spec.ndim < -axis or spec.shape[axis] != size:
        return place
    shape = list(spec.shape)
    shape[axis] = thickness
    part = spec.window(tuple(shape), spec.strides)
    return Place(place.slot, part, max(place.offset, 0), step * spec.byte_strides[axis])


class _Tile:
    """The calls for one tile. `inside` has what the group has made so far, by its slot in the graph."""

    def __init__(self, cut: tuple[int, int, int, int], escaping: set[int], new_slots: Iterator[int]) -> None:
        self.cut, self.escaping, self.new_slots = cut, escaping, new_slots
        self.inside: dict[int, Place] = {}
        self.calls: list[Call] = []

    def argument(self, value: Any) -> Any:
        if type(value) is Place:
            return self.inside.get(value.slot) or _sliced(value, *self.cut)
        return _sliced(Place(0, value), *self.cut).spec.compact() if type(value) is Spec else value

    def add(self, step: Step, read: set[int]) -> bool:
        arguments = [self.argument(each) for each in arguments_of(step)]
        signature = [each.spec if type(each) is Place else each for each in arguments]
        wanted = [each and _sliced(each, *self.cut) for each in outputs_of(step)]
        plan = step.op.plan(signature, None)
        assert wanted[0] is not None
        if step.op.kind is Kind.POINTWISE and step.first in self.escaping:
            plan = step.op.plan(signature, wanted[0].spec)
        elif step.op.name == "copy" and step.first in self.escaping:
            arguments[1] = signature[1] = wanted[0].spec
            plan = step.op.plan(signature, wanted[0].spec)
        if plan.run is None:
            return False
        outputs: list[Place | None] = []
        copies = []
        for place, spec in zip(wanted, plan.outputs, strict=True):
            output = spec and Place(next(self.new_slots), spec)
            if place is not None and place.slot in read:
                if not place.stride or (spec.shape, spec.dtype) != (place.spec.shape, place.spec.dtype):
                    return False
                if place.slot in self.escaping and spec.laid_out_as(place.spec):
                    output = place._replace(spec=spec)
                elif place.slot in self.escaping:
                    copies.append(copying(output, place))
                self.inside[place.slot] = output
            outputs.append(output)
        calls = [*calls_of(plan, arguments, outputs, self.new_slots), *copies]
        self.calls += calls
        return all(map(fits, calls))


def _tiled(
    group: list[Step],
    axes: dict[tuple[int, int], int],
    uses: list[int],
    threads: int,
    new_slots: Iterator[int],
) -> Tiled | None:
    made = [slot for step in group for slot in range(step.first, step.first + len(step.plan.outputs))]
    inner = Counter(slot for step in group for slot in step.slots)
    if not any(inner[slot] for slot in made):
        return None
    # The outermost axis whose slices fit, or else the one with the thinnest.
    strides = max((step.plan.spec for step in group), key=lambda each: each.nbytes).strides
    axis, size = min(axes, key=lambda each: (max(axes[each], _TILE_BYTES), -strides[each[0]]))
    count = -(-size * axes[axis, size] // _TILE_BYTES)
    thickness = -(-size // (count + -count % threads))
    if strides[axis] == 1:
        thickness += -thickness % 64  # whole vectors, and no cache line for two threads
    count = -(-size // thickness)
    if count < threads:
        return None
    read, escaping = (
        {slot for slot in made if uses[slot]},
        {slot for slot in made if uses[slot] > inner[slot]},
    )
    tiles = [
        _Tile((axis, size, each, thickness), escaping, new_slots) for each in (thickness, size % thickness)
    ]
    if not all(tile.add(step, read) for tile in tiles if tile.cut[2] for step in group):
        return None
    return Tiled(group, count, [tiles[0].calls], tiles[1].calls, escaping)


def with_tiles(steps: list[Step], uses: list[int], threads: int, new_slots: Iterator[int]) -> list[Any]:
    """Each chain as a `Tiled`, among the other steps."""
    result: list[Any] = []
    for group, axes in _groups(steps):
        tiled = _tiled(group, axes, uses, threads, new_slots) if len(group) > 1 else None
        result += group if tiled is None else [tiled]
    return result
