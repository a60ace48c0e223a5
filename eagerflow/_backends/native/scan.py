"""Running sums and ranking of float32."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Spec, strides_in_order

_FEWEST = 256  # NumPy is quicker below this many elements
_POSITION = 2**32 - 1  # the bits of a key that hold it


@native.planner("cumsum")
def _plan_cumsum(input: Spec, dim: int, backwards: bool, out: Spec) -> Kernel | None:
    if input.dtype is not float32 or out.dtype is not float32 or input.numel < _FEWEST:
        return None
    add_up = library.function("cumsum")
    sizes = math.prod(input.shape[:dim]), input.shape[dim], math.prod(input.shape[dim + 1 :])

    def run(input: Array, dim: int, backwards: bool, out: Array) -> None:
        add_up(address(out), address(input), *sizes, backwards, team_size())

    return Kernel(run, {"input": input.row_major()}, [out.row_major()])


@native.planner("argsort")
def _plan_argsort(input: Spec, dim: int, descending: bool, count: int | None, out: Spec) -> Kernel | None:
    """NumPy's stable sort of floats is several times slower than its vector sort of integers."""
    if input.dtype is not float32 or input.numel < _FEWEST or input.shape[dim] > _POSITION:
        return None
    order = (*range(dim), *range(dim + 1, input.ndim), dim)
    size, kept, make_keys = input.shape[dim], out.shape[dim], library.function("rank_keys")
    allocate = allocator(input.like([input.shape[each] for each in order], int64))

    def run(input: Array, dim: int, descending: bool, count: int | None, out: Array) -> None:
        keys = allocate().view(np.uint64)
        make_keys(address(keys), address(input), input.size // size, size, descending, team_size())
        if 2 * kept <= size:
            keys.partition(kept - 1)
            keys = keys[..., :kept]
        keys.sort()
        np.bitwise_and(keys[..., :kept].view(np.int64), _POSITION, out=out.transpose(order))

    return Kernel(run, {"input": input.resting(strides_in_order(input.shape, order))})
