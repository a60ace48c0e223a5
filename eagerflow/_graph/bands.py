"""Chains of light convolutions, run a band of rows at a time, so that their results stay in the cache.

A tile is one thread's share of one image. Each band takes over the rows that it has in common with the one
before, so only the top of a share is computed twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from eagerflow._core.memory.derived import Prepared
from eagerflow._core.values.spec import Spec
from eagerflow._graph.calls import Call, Place, arguments_of, calls_of, copying
from eagerflow._graph.steps import Step
from eagerflow._graph.tiles import Tiled
from eagerflow._ops.nn.epilogues import finished_conv2d

_OP = finished_conv2d.op
_OTHER, _STRIDE, _PADDING, _DILATION, _LAYOUT = map(
    _OP.parameters.index, ("other", "stride", "padding", "dilation", "layout")
)
_KERNELS = ("paneled", "depthwise")  # whose bits do not depend on how many rows they are given
_LEAST_BYTES = 512 << 10  # of a result that is worth keeping in the cache
_LEAST_IMAGE_BYTES = 128 << 10
_WEIGHT_BYTES = 256 << 10  # of a chain, all of which each band reads
_BAND_BYTES = 256 << 10  # of the largest result
_COMMON_BYTES = 1 << 20  # of the rows that a chain's bands hand on
_MOST_STEPS, _FEWEST_PIXELS, _MOST_BANDS, _MOST_REPEATED = 8, 96, 64, 0.1


def _kernel(step: Any) -> str | None:
    run = step.plan.kernel if type(step) is Step and step.op is _OP else None
    return run.run.name if type(run) is Prepared and run.run.name in _KERNELS else None


def _reach(step: Step) -> int:
    """The rows of the input that one row of the output reads."""
    return int((step.plan.arguments[1].shape[2] - 1) * step.plan.arguments[_DILATION][0] + 1)


def _needed(step: Step, rows: range) -> tuple[range, tuple[int, int]]:
    """The rows of the input that some of the output read, and the padding above and below them."""
    arguments = step.plan.arguments
    stride, top, height = arguments[_STRIDE][0], arguments[_PADDING][0][0], arguments[0].shape[2]
    start, stop = rows.start * stride - top, (rows.stop - 1) * stride - top + _reach(step)
    return range(max(start, 0), min(stop, height)), (max(-start, 0), max(stop - height, 0))


def _fits_the_cache(chain: list[Step]) -> bool:
    weights = sum(step.plan.arguments[1].nbytes for step in chain)
    common = sum((_reach(step) - 1) * step.plan.arguments[0].byte_strides[2] for step in chain[1:])
    return len(chain) <= _MOST_STEPS and weights <= _WEIGHT_BYTES and common <= _COMMON_BYTES


def _chains(steps: list[Any], uses: list[int]) -> list[list[Step]]:
    """Each step but the last of one gives a large result, which only the next reads."""
    ending_in: dict[int, list[Step]] = {}
    for step in steps:
        if not _kernel(step) or max(step.plan.arguments[_PADDING][0]) >= _reach(step):
            continue
        (input, *_), slot = step.plan.arguments, step.slots[0]
        chain = [*ending_in.get(slot, ()), step]
        if (
            uses[slot] == 1
            and step.offsets[0] < 0
            and input.nbytes >= max(_LEAST_BYTES, _LEAST_IMAGE_BYTES * input.shape[0])
            and _fits_the_cache(chain)
        ):
            ending_in.pop(slot, None)
        else:
            chain = [step]
        ending_in[step.first] = chain
    return [chain for chain in ending_in.values() if len(chain) > 1]


def _band_of(spec: Spec, rows: int) -> Spec:
    return spec.like((1, spec.shape[1], rows, spec.shape[3])).channels_last()


def _cut(place: Place, rows: range, top: int = 0) -> Place:
    """Some rows of each image, in a place that begins at the row `top`."""
    spec = place.spec
    part = spec.window((1, spec.shape[1], len(rows), spec.shape[3]), spec.strides)
    offset = max(place.offset, 0) + (rows.start - top) * spec.byte_strides[2]
    return Place(place.slot, part, offset, spec.byte_strides[0] if spec.shape[0] > 1 else 0)


class _Share:
    """The calls for one tile. `held` has the latest band of each result but the last, and its rows."""

    def __init__(self, chain: list[Step], new_slots: Iterator[int]) -> None:
        self.chain, self.new_slots = chain, new_slots
        self.held: dict[int, tuple[Place, range]] = {}
        self.calls: list[Call] = []
        self.is_sound, self.work = True, 0

    def compute(self, index: int, rows: range, target: Place) -> None:
        step = self.chain[index]
        arguments, (needed, padding) = arguments_of(step), _needed(step, rows)
        arguments[0] = self.band(index - 1, needed) if index else _cut(arguments[0], needed)
        arguments[_OTHER] = arguments[_OTHER] and _cut(arguments[_OTHER], rows)
        arguments[_PADDING] = padding, arguments[_PADDING][1]
        arguments[_LAYOUT] = _band_of(step.plan.spec, len(rows))
        plan = _OP.plan([each.spec if type(each) is Place else each for each in arguments], None)
        if type(plan.kernel) is Prepared and plan.kernel.run.name == _kernel(step):
            self.calls += calls_of(plan, arguments, [target._replace(spec=plan.spec)], self.new_slots)
        else:
            self.is_sound = False
        self.work += len(rows) * _work_of_row(step)

    def band(self, index: int, rows: range) -> Place:
        place = Place(next(self.new_slots), _band_of(self.chain[index].plan.spec, len(rows)))
        before, had = self.held.get(index, (place, range(0)))
        common = range(rows.start, max(had.stop, rows.start))
        if common:
            self.calls.append(copying(_cut(before, common, had.start), _cut(place, common, rows.start)))
        if new := range(common.stop, rows.stop):
            self.compute(index, new, _cut(place, new, rows.start))
        self.held[index] = place, rows
        return place


def _work_of_row(step: Step) -> int:
    return int(step.plan.spec.shape[3] * step.plan.arguments[1].numel)


def _evenly(rows: range, parts: int) -> list[range]:
    return [rows[len(rows) * part // parts : len(rows) * (part + 1) // parts] for part in range(parts)]


def _banded(chain: list[Step], threads: int, new_slots: Iterator[int]) -> Tiled | None:
    result = Place(chain[-1].first, chain[-1].plan.spec)
    batch, _, height, width = result.spec.shape
    parts = 1 if batch >= 4 * threads else threads // math.gcd(batch, threads)
    if parts > height:
        return None
    row_bytes = max(step.plan.spec.nbytes for step in chain) // (batch * height)
    thickness = max(_BAND_BYTES // row_bytes, -(-_FEWEST_PIXELS // width), -(-height // _MOST_BANDS))
    shares = [_Share(chain, new_slots) for _ in range(parts)]
    for share, rows in zip(shares, _evenly(range(height), parts)):
        for band in _evenly(rows, -(-len(rows) // thickness)):
            share.compute(len(chain) - 1, band, _cut(result, band))
            if not share.is_sound:
                return None
    work = sum(step.plan.spec.shape[2] * _work_of_row(step) for step in chain)
    if sum(share.work for share in shares) > (1 + _MOST_REPEATED) * work:
        return None
    return Tiled(chain, batch * parts, [share.calls for share in shares], [], {result.slot})


def with_bands(steps: list[Any], uses: list[int], threads: int, new_slots: Iterator[int]) -> list[Any]:
    """Each chain as a `Tiled`, in the place of its last step."""
    instead: dict[int, list[Tiled]] = {}
    for chain in _chains(steps, uses):
        if tiled := _banded(chain, threads, new_slots):
            instead |= {id(step): [tiled] if step is chain[-1] else [] for step in chain}
    return [each for step in steps for each in instead.get(id(step), [step])]
