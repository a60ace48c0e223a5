"""Norms and scaling of many tensors at once, as clipping and loss scaling need them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eagerflow._backends.cuda.compiler import FLOATS, THREADS, TYPE_CODES, blocks_for, flat, kernels, launcher
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec

_MEMBERS, _PORTION = 120, 32 * THREADS  # as in kernels/cuda/joint.cuh
_FIELDS = f"{4 * _MEMBERS}Q"
_ORDERS = {1: 1, 2: 2, math.inf: 0}


def _takes(specs: Sequence[Spec]) -> bool:
    return all(each.dense and each.dtype in FLOATS for each in specs)


def _batches(specs: Sequence[Spec]) -> Callable[..., Iterator[tuple[range, int, list[int]]]]:
    """What gives, for arrays, each launch's positions among them, its blocks, and its `Members`."""
    members = [(TYPE_CODES[each.dtype], each.numel, blocks_for(each.numel, _PORTION)) for each in specs]

    def batches(arrays: Sequence[Any], most: int = _MEMBERS) -> Iterator[tuple[range, int, list[int]]]:
        for first in range(0, len(arrays), most):
            types, sizes, blocks = zip(*members[first : first + most])
            ends = list(itertools.accumulate(blocks))
            fields = flat(zip(map(pointer, arrays[first : first + most]), types, sizes, ends))
            yield range(first, first + len(ends)), ends[-1], fields + [0] * (4 * _MEMBERS - len(fields))

    return batches


@kernels.planner("norm_of_each")
def _(p: float, *specs: Spec) -> Run | None:
    if p not in _ORDERS or not _takes(specs):
        return None
    batches = _batches(specs[:-1])
    begin, finish = (
        launcher("joint", f"{kind}Norms<{_ORDERS[p]}>", f"{_FIELDS}2Q") for kind in ("Partial", "Whole")
    )

    def run(p: float, *arrays: Any) -> None:
        for positions, blocks, members in batches(arrays[:-1]):
            parts = workspace(8 * blocks)
            fields = *members, pointer(parts), pointer(arrays[-1]) + float32.itemsize * positions.start
            begin(blocks, THREADS, *fields)
            finish(len(positions), THREADS, *fields)

    return run


@kernels.planner("confine_each")
def _(scale: Spec, low: Spec, high: Spec, *specs: Spec) -> Run | None:
    if not _takes(specs) or not (scale.is_number or scale.dtype is float32):
        return None
    batches, launch, is_number = (
        _batches(specs),
        launcher("joint", "Confine", f"{_FIELDS}Q3d"),
        scale.is_number,
    )

    def run(scale: Any, low: float, high: float, *arrays: Any) -> None:
        factor = (0, scale) if is_number else (pointer(scale), 1)
        repeats = len(set(map(pointer, arrays))) < len(arrays)  # two writes to one must not happen at once
        for _, blocks, members in batches(arrays, 1 if repeats else _MEMBERS):
            launch(blocks, THREADS, *members, *factor, low, high)

    return run
