"""Sums of products that are too long for float32: a kernel runs on pieces, which are added in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from eagerflow._core.dispatch.backends import Kernel, Run, choose, copier
from eagerflow._core.memory.derived import held_apart
from eagerflow._core.memory.pool import Array, allocator
from eagerflow._core.threads import get_num_threads
from eagerflow._core.values.device import CPU
from eagerflow._core.values.dtype import HALVES, complex64, float32
from eagerflow._core.values.spec import Spec

_HALF_ALLOWANCE = 4  # half precision's own rounding hides the drift of a longer sum
Box = tuple[slice, ...]


class Piece(NamedTuple):
    """By position: the box that it takes of some arguments, and what stands in for others."""

    boxes: Mapping[int, Box]
    replaced: Mapping[int, Any] = {}
    target: Box = ()  # the part of the output that it adds to


class LongSum(NamedTuple):
    """Functions of a kernel's arguments."""

    length: Callable[..., float]  # of the sum, where 1 is the most that a kernel gets whole
    pieces: Callable[..., Iterable[Piece]]  # first takes the number of threads


def kernel_for(op: Any, name: str, arguments: Sequence[Any], fast: bool = False) -> tuple[str, Kernel] | None:
    """As `choose`. A long sum in half precision has no kernel, so that it runs in float32."""
    if op.long_sum is None or (output := arguments[-1]).device is not CPU:
        return choose(name, arguments, fast)
    length = op.long_sum.length(*arguments)
    if fast and arguments[0].dtype in HALVES and length > _HALF_ALLOWANCE:
        return None
    if fast or length <= 1 or output.dtype not in (float32, complex64):
        return choose(name, arguments, fast)
    steps = lru_cache(4)(partial(_steps, op, name, arguments))
    wide = np.complex128 if output.dtype is complex64 else np.float64

    def run(*values: Any) -> None:
        total = np.zeros(output.shape, wide)
        for piece, _, compute in steps(get_num_threads()):
            given = list(values[:-1])
            for at, box in piece.boxes.items():
                given[at] = given[at][box]
            for at, value in piece.replaced.items():
                given[at] = value
            total[piece.target] += compute(given)
        values[-1][...] = total

    planned = steps(get_num_threads())
    return (planned[0][1], Kernel(run)) if planned else choose(name, arguments)


def _within(spec: Spec, box: Box) -> Spec:
    sizes = [len(range(size)[part]) for size, part in zip(spec.shape, box)]
    return spec.window((*sizes, *spec.shape[len(box) :]), spec.strides)


def _steps(op: Any, name: str, arguments: Sequence[Any], threads: int) -> list[tuple[Piece, str, Run]]:
    assert op.long_sum is not None
    computer, steps = lru_cache(None)(partial(_computer, op, name)), []
    for piece in op.long_sum.pieces(threads, *arguments):
        specs = {at: _within(arguments[at], box) for at, box in piece.boxes.items()} | dict(piece.replaced)
        inputs = (specs.get(at, each) for at, each in enumerate(arguments[:-1]))
        steps.append((piece, *computer(*inputs, _within(arguments[-1], piece.target).compact())))
    return steps


def _computer(op: Any, name: str, *specs: Any) -> tuple[str, Run]:
    """The backend for one piece, and what gives the result of a list of its arguments."""
    chosen = choose(name, specs)
    assert chosen is not None
    backend, kernel = chosen
    layouts = {op.parameters.index(parameter): layout for parameter, layout in kernel.inputs.items()}
    conversions: list[tuple[int, Run]] = [
        (at, copier(specs[at], each)) for at, each in layouts.items() if not specs[at].laid_out_as(each)
    ]
    for at in map(op.parameters.index, kernel.held):
        conversions.append((at, partial(held_apart, layouts.get(at, specs[at]))))
    allocate = allocator((kernel.outputs or specs[-1:])[0])

    def compute(values: list[Any]) -> Array:
        for at, convert in conversions:
            values[at] = convert(values[at])
        kernel.run(*values, result := allocate())
        return result

    return backend, compute
