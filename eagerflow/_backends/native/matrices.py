"""How a batch of matrices is described to kernels/cpu/linalg/batch.h."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from eagerflow._backends.native.backend import native
from eagerflow._core.launch import Scratch
from eagerflow._core.values.dtype import float64
from eagerflow._core.values.spec import Ints, Spec

_GRAIN = 1 << 15  # multiply-adds, in a factorization's short loops, that repay waking another thread
_VECTOR_BYTES = 16, 32, 64
_Planner = TypeVar("_Planner", bound=Callable[..., Any])
Shapes = Sequence[tuple[int, ...]]


def moved_last(spec: Spec, dim: int) -> Spec:
    shape, strides = ((*each[:dim], *each[dim + 1 :], each[dim]) for each in (spec.shape, spec.strides))
    return spec.window(shape, strides)


def as_rows(spec: Spec) -> Spec | None:
    """One matrix with the same last dimension, if the others' strides allow."""
    _, columns, _, across, *dims = layout(spec, spec.shape[:-1], rank=1)
    return spec.window((dims[0], columns), (dims[1], across)) if len(dims) == 2 else None


def layout(spec: Spec, batch: Ints, turned: bool = False, rank: int = 2) -> Ints:
    """Of the last `rank` dimensions as a matrix, or of its transpose; the others broadcast to `batch`."""
    own = spec.ndim - rank
    sizes, strides = (1, 1, *spec.shape[own:])[-2:], (1, 1, *spec.strides[own:])[-2:]
    steps = [stride if size > 1 else 0 for size, stride in zip(spec.shape[:own], spec.strides)]
    dims: list[int] = []
    for size, step in zip(batch[::-1], steps[::-1] + [0] * len(batch)):
        if dims and dims[-2] * dims[-1] == step:
            dims[-2] *= size
        elif size > 1:
            dims += size, step
    order = -1 if turned else 1
    return *sizes[::order], *strides[::order], *(dims or (1, 0))


def suits_lanes(count: int, *sizes: int) -> bool:
    """Whether matrices with these sides are better worked on side by side."""
    return max(sizes) <= (8 if count < 4 else 16) or (count >= 8 and min(sizes) <= 4 and max(sizes) <= 64)


def batch_of(
    like: Spec, count: int, taken: Shapes, in_lanes: bool = False, work: int = 0, least_share: int = 1
) -> tuple[Ints, Scratch]:
    """A kernel's first two arguments. `taken` are the matrices that it works in, for which it has room.

    `work` is that of one matrix, by default as for a factorization. A thread gets `least_share` or more.
    """

    def row_bytes(columns: int) -> int:
        if in_lanes:
            return columns * _VECTOR_BYTES[-1]
        return max((math.ceil(columns * like.itemsize / width) | 1) * width for width in _VECTOR_BYTES)

    room = -(-sum(rows * row_bytes(columns) for rows, columns in taken) // 64) * 64
    work = work or sum(rows * columns * (min(rows, columns) + 4) for rows, columns in taken)
    grain = max(least_share, _GRAIN // max(work, 1))
    described = in_lanes, like.dtype is float64, count, grain, room
    return described, Scratch(64, room, max(1, count // grain))


def real_planner(name: str) -> Callable[[_Planner], _Planner]:
    """`native.planner`, for a kernel that leaves complex matrices to the reference."""

    def register(plan: _Planner) -> _Planner:
        @native.planner(name)
        @functools.wraps(plan)
        def _(first: Spec, *rest: Any) -> Any:
            return None if first.dtype.is_complex else plan(first, *rest)

        return plan

    return register
