"""LU, Cholesky and QR, and the systems that they solve."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from eagerflow._backends import linalg_errors
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import Otherwise
from eagerflow._backends.native.matrices import Shapes, batch_of, layout, real_planner, suits_lanes
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.spec import Spec

_REFLECTIONS = 32  # that householder.cpp applies as one


def _refusal(name: str, check: bool, message: str) -> Callable[..., None] | None:
    """For an op whose last output is LAPACK's `info`."""
    return (lambda *values: linalg_errors.check_info(name, values[-1], message)) if check else None


def _on_each(input: Spec, *further: tuple[int, ...], turned: bool = False) -> tuple[Any, ...]:
    """The first arguments of a kernel that works on a copy of each matrix, and in some `further` ones."""
    batch, shape = input.shape[:-2], input.shape[-2:]
    count = math.prod(batch)
    in_lanes = suits_lanes(count, *shape)
    return *batch_of(input, count, [shape, *further], in_lanes), GIVEN[0], layout(input, batch, turned)


def _on_systems(matrix: Spec, values: Spec, out: Spec, factors: bool) -> tuple[Any, ...]:
    """The same for matrices and their right-hand sides. One matrix takes those of a whole batch at once."""
    batch, (size, columns) = out.shape[:-2], out.shape[-2:]
    count, shared = math.prod(batch), 1
    if matrix.numel == size * size:
        count, shared = 1, count
    in_lanes = shared == 1 and suits_lanes(count, size, columns)
    taken = [(size, columns * shared), *[(size, size), (1, size)] * (factors or in_lanes)]
    first = batch_of(out, count, taken, in_lanes, size * size * (size * factors + columns + 8))
    return *first, GIVEN[0], layout(matrix, batch), GIVEN[1], layout(values, batch), shared


@real_planner("lu")
def _lu(input: Spec, check: bool, *outputs: Spec) -> Run:
    refuse = _refusal("lu_factor", check, linalg_errors.ZERO_PIVOT)
    first = _on_each(input, (1, min(input.shape[-2:])))
    return library.function("lu").bound(*first, *GIVEN[2:5], THREADS, refuse=refuse)


@real_planner("solve")
def _solve(matrix: Spec, values: Spec, check: bool, out: Spec, info: Spec) -> Run:
    first, places = _on_systems(matrix, values, out, True), layout(info, out.shape[:-2], rank=0)
    refuse = _refusal("solve", check, linalg_errors.SINGULAR)
    return library.function("solve").bound(*first, *GIVEN[3:5], places, THREADS, refuse=refuse)


@real_planner("invert")
def _invert(input: Spec, check: bool, out: Spec, info: Spec) -> Run:
    first = _on_each(input, out.shape[-2:], (1, out.shape[-1]))
    refuse = _refusal("inv", check, linalg_errors.SINGULAR)
    return library.function("invert").bound(*first, *GIVEN[2:4], THREADS, refuse=refuse)


@real_planner("slogdet")
def _slogdet(input: Spec, *outputs: Spec) -> Run:
    return library.function("slogdet").bound(*_on_each(input, (1, input.shape[-1])), *GIVEN[1:4], THREADS)


@real_planner("cholesky")
def _cholesky(input: Spec, check: bool, out: Spec, info: Spec) -> Run:
    refuse = _refusal("cholesky", check, linalg_errors.INDEFINITE)
    first = _on_each(input, turned=True)
    return library.function("cholesky").bound(*first, *GIVEN[2:4], THREADS, refuse=refuse)


@real_planner("solve_triangular")
def _solve_triangular(matrix: Spec, values: Spec, upper: bool, unit: bool, out: Spec) -> Run:
    first = _on_systems(matrix, values, out, False)
    return library.function("solve_triangular").bound(*first, GIVEN[4], not upper, upper, unit, THREADS)


@real_planner("cholesky_solve")
def _cholesky_solve(lower: Spec, values: Spec, out: Spec) -> Run:
    first = _on_systems(lower, values, out, False)
    return library.function("solve_triangular").bound(*first, GIVEN[2], True, True, False, THREADS)


@real_planner("cholesky_inverse")
def _cholesky_inverse(lower: Spec, out: Spec) -> Run:
    first, refuse = _on_each(lower, out.shape[-2:]), Otherwise("cholesky_inverse", (lower, out))
    return library.function("cholesky_inverse").bound(*first, GIVEN[1], THREADS, refuse=refuse)


def _with_pivots(matrices: Spec, pivots: Spec | None, batch: tuple[int, ...]) -> tuple[Any, ...]:
    rows, columns = matrices.shape[-2:]
    first = batch_of(matrices, math.prod(batch), [(1, 2 * rows)], work=rows * columns)
    places = None if pivots is None else layout(pivots, batch, rank=1)
    return *first, GIVEN[0], layout(matrices, batch), GIVEN[1], places


@real_planner("swap_rows")
def _swap_rows(values: Spec, pivots: Spec, undo: bool, out: Spec) -> Run:
    first, refuse = (
        _with_pivots(values, pivots, out.shape[:-2]),
        Otherwise("swap_rows", (values, pivots, undo, out)),
    )
    return library.function("swap_rows").bound(*first, undo, GIVEN[3], THREADS, refuse=refuse)


@real_planner("lu_unpack")
def _lu_unpack(packed: Spec, pivots: Spec | None, *rest: Any) -> Run:
    first, refuse = (
        _with_pivots(packed, pivots, packed.shape[:-2]),
        Otherwise("lu_unpack", (packed, pivots, *rest)),
    )
    return library.function("lu_unpack").bound(*first, GIVEN[5], *GIVEN[3:5], THREADS, refuse=refuse)


def for_reflections(vectors: Spec, columns: int) -> Shapes:
    """The scales, and what applies a block of reflections to a matrix with this many columns."""
    rows, count = vectors.shape[-2], min(vectors.shape[-2:])
    block = min(count, _REFLECTIONS)
    return (1, count), (rows, block), (block, block), (block, max(columns, vectors.shape[-1]))


@real_planner("qr")
def plan_qr(input: Spec, mode: str, q: Spec | None, r: Spec) -> Run:
    inner = r.shape[-2]
    first = _on_each(input, (input.shape[-2] * (q is not None), inner), *for_reflections(input, inner))
    return library.function("qr").bound(*first, inner, *GIVEN[2:4], THREADS)


@real_planner("geqrf")
def _geqrf(input: Spec, *outputs: Spec) -> Run:
    return library.function("geqrf").bound(*_on_each(input, *for_reflections(input, 0)), *GIVEN[1:3], THREADS)


@real_planner("reflect")
def _reflect(vectors: Spec, scales: Spec, values: Spec | None, transpose: bool, out: Spec) -> Run:
    batch, shape = out.shape[:-2], out.shape[-2:]
    in_lanes = suits_lanes(count := math.prod(batch), *shape, vectors.shape[-1])
    taken = [shape, *[vectors.shape[-2:]] * in_lanes, *for_reflections(vectors, shape[1])]
    return library.function("reflect").bound(
        *batch_of(out, count, taken, in_lanes), GIVEN[0], layout(vectors, batch),
        GIVEN[1], layout(scales, batch, rank=1), GIVEN[2], values and layout(values, batch),
        transpose, GIVEN[4], THREADS,
    )  # fmt: skip


@real_planner("least_squares")
def _least_squares(matrix: Spec, values: Spec, tolerance: float, out: Spec, rank: Spec) -> Run:
    batch, (size, rows), columns = out.shape[:-2], sorted(matrix.shape[-2:]), out.shape[-1]
    taken = [
        (rows, size),
        (rows, columns),
        (2 * size, size),
        *for_reflections(matrix.like((rows, size)), columns),
    ]
    first, wide = (
        batch_of(out, rank.numel, taken, suits_lanes(rank.numel, rows, size, columns)),
        rows > matrix.shape[-2],
    )
    return library.function("least_squares").bound(
        *first, GIVEN[0], layout(matrix, batch, wide), wide, GIVEN[1], layout(values, batch), tolerance,
        *GIVEN[3:5], THREADS, refuse=Otherwise("least_squares", (matrix, values, tolerance, out, rank)),
    )  # fmt: skip
