"""Products that are done before oneDNN would have started, those of few rows, and one at which it is slow."""

from __future__ import annotations

from functools import lru_cache, partial

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.memory.pool import Array
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import bfloat16, float32
from eagerflow._core.values.spec import Spec

_SHORTEST_SIDE = 64  # of the result; a thinner one does not repay packing
_THINNEST_STREAMED = 16  # of the weight
_LEAST_WORK = 1 << 22  # multiply-adds


def _small_product(planner: str, left: Spec, right: Spec, output: Spec) -> Run | None:
    plan = library.planner(planner)(output, left, right)
    return library.function("product").bound(plan, GIVEN[2], *GIVEN[:2], None, THREADS) if plan else None


native.planner("matmul")(partial(_small_product, "matmul"))
native.planner("linear_backward_weight")(partial(_small_product, "summed_outer"))


@native.planner("linear")
def _small_linear(input: Spec, weight: Spec, bias: Spec | None, output: Spec) -> Run | None:
    plan = library.planner("linear")(output, input, weight, bias)
    return library.function("product").bound(plan, GIVEN[3], *GIVEN[:3], THREADS) if plan else None


def _streamed(input: Spec, weight: Spec, bias: Spec | None, output: Spec, turned: bool) -> Run | None:
    if weight.ndim != 2 or min(weight.shape) < _THINNEST_STREAMED:
        return None
    depth = input.shape[-1]
    rows = input.numel // depth
    if rows > _most_streamed_rows(weight, turned):
        return None
    if not (plan := library.planner("streamed")(output, input, weight, bias, turned)):
        return None
    each = 4 * (rows + 1) * library.constant("STREAMED_PANEL")
    scratch = Scratch(64 + 4 * rows * (depth + 16), each, output.shape[-1])
    given = (GIVEN[2], *GIVEN[:2], None) if turned else (GIVEN[3], *GIVEN[:3])
    return library.function("streamed").bound(plan, scratch, *given, THREADS)


def _most_streamed_rows(weight: Spec, turned: bool) -> int:
    """Beyond them oneDNN is faster, or else it pays to widen the whole weight for it."""
    by_dots, widest = weight.strides[not turned] == 1, library.isa() == "avx512"
    if weight.dtype is float32:
        return (20 if widest else 32) if by_dots else 0
    if weight.dtype is bfloat16 and widest and library.constant("MULTIPLIES_BFLOAT16"):
        return 8 if by_dots else 6
    return 48 if by_dots else 16


@native.planner("linear")
def _streamed_linear(input: Spec, weight: Spec, bias: Spec | None, output: Spec) -> Run | None:
    return _streamed(input, weight, bias, output, False)


@native.planner("matmul")
def _streamed_matmul(input: Spec, other: Spec, output: Spec) -> Run | None:
    return _streamed(input, other, None, output, True)


def _parts(rows: int, columns: int, threads: int) -> tuple[int, int]:
    """The split of the result among workers that leaves each the least to pack."""
    splits = [(down, threads // down) for down in range(1, threads + 1) if threads % down == 0]
    return min(splits, key=lambda split: rows / split[0] + columns / split[1])


@native.planner("linear_backward_weight")
def _linear_backward_weight(left: Spec, right: Spec, output: Spec) -> Kernel | None:
    """oneDNN's product with a transposed left factor can be half as fast."""
    rows, columns = output.shape
    depth = left.numel // rows
    if output.dtype is not float32 or library.isa() != "avx2":  # the one set on which it was measured to win
        return None
    if min(rows, columns) < _SHORTEST_SIDE or output.numel * depth < _LEAST_WORK:
        return None
    multiply, floats = library.function("gemm"), library.constant("GEMM_WORKER_FLOATS")
    factor = library.record("gemm", "Factor")

    @lru_cache(8)
    def prepared(threads: int) -> tuple[bytes, Scratch]:
        workers = min(threads, output.numel // _SHORTEST_SIDE**2 * 2)
        down, across = _parts(rows, columns, workers)
        problem = library.record("gemm", "Problem")(
            rows=rows, columns=columns, depth=depth, row_parts=down, column_parts=across,
            left=factor(line_step=1, depth_step=rows), right=factor(line_step=1, depth_step=columns),
        )  # fmt: skip
        return problem, Scratch(4 * workers * floats)

    def run(left: Array, right: Array, output: Array) -> None:
        threads = team_size()
        multiply(*prepared(threads), output, left, right, None, threads)

    return Kernel(run, {"left": left.like(), "right": right.like()})
