"""A linear layer's weight gradient. oneDNN's product with a transposed left factor can be half as fast."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec

_SHORTEST_SIDE = 64  # of the result; a thinner one does not repay packing
_LEAST_WORK = 1 << 22  # multiply-adds


def _parts(rows: int, columns: int, threads: int) -> tuple[int, int]:
    """The split of the result among workers that leaves each the least to pack."""
    splits = [(down, threads // down) for down in range(1, threads + 1) if threads % down == 0]
    return min(splits, key=lambda split: rows / split[0] + columns / split[1])


@native.planner("linear_backward_weight")
def _linear_backward_weight(left: Spec, right: Spec, output: Spec) -> Kernel | None:
    rows, columns = output.shape
    depth = left.numel // rows
    if output.dtype is not float32 or library.isa() != "avx2":  # the one set on which it was measured to win
        return None
    if min(rows, columns) < _SHORTEST_SIDE or output.numel * depth < _LEAST_WORK:
        return None
    multiply, floats = library.function("gemm"), library.function("gemm_scratch_size")()

    @lru_cache(8)
    def prepared(threads: int) -> tuple[bytes, Any]:
        workers = min(threads, output.numel // _SHORTEST_SIDE**2 * 2)
        problem = struct.pack(
            "9q", rows, columns, depth, 1, rows, 1, columns, *_parts(rows, columns, workers)
        )
        return problem, allocator(output.like((workers * floats,)))

    def run(left: Array, right: Array, output: Array) -> None:
        threads = team_size()
        problem, allocate = prepared(threads)
        scratch = allocate()
        multiply(problem, address(scratch), address(output), address(left), address(right), None, threads)

    return Kernel(run, {"left": left.like(), "right": right.like()})
