"""Eigenvalues and singular values: of small matrices side by side, of middling ones, and by NumPy's LAPACK.

NumPy would compute float32 in float64. What these kernels give up on goes to the reference, which says why.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import Otherwise
from eagerflow._backends.native.factorizations import for_reflections, plan_qr
from eagerflow._backends.native.matrices import Shapes, batch_of, layout, moved_last, real_planner
from eagerflow._backends.native.products import plan_product
from eagerflow._backends.reference.blas import openblas
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.memory import headroom
from eagerflow._core.memory.pool import Array, allocate
from eagerflow._core.values.dtype import float64
from eagerflow._core.values.spec import Spec

_LONGEST_ALONE = 512  # beyond this side, OpenBLAS's threads gain more than they lose to ours
_BY_STEPS = range(9, 449)  # the sides at which tridiagonal.cpp and bidiagonal.cpp beat LAPACK
_FEWEST_REDUCED = 1 << 13  # elements of a thin matrix that repay a QR factorization before its SVD
_MOST_CALLERS = 32  # OpenBLAS has only so many buffers


def _suits_rotations(input: Spec) -> bool:
    (shorter, longer), count = sorted(input.shape[-2:]), math.prod(input.shape[:-2])
    return count >= 4 and shorter <= (16 if library.constant("VECTOR_BYTES") >= 64 else 10) and longer <= 64


def _by_rotations(input: Spec, taken: Shapes, turned: bool) -> tuple[Any, ...]:
    batch, size = input.shape[:-2], min(input.shape[-2:])
    taken = [input.shape[-2:], (size + 1, size), *taken]
    first = batch_of(input, math.prod(batch), taken, True, 8 * size * math.prod(input.shape[-2:]))
    return *first, GIVEN[0], layout(input, batch, turned)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _by_lapack(name: str, input: Spec, query: list[Any], integers: int, taken: Shapes) -> Any:
    """A kernel's first arguments, if any. `query` are the routine's up to its work; None is an array."""
    if (lapack := openblas()) is None or headroom.check_limits():
        return None
    doubles, batch, (rows, columns) = input.dtype is float64, input.shape[:-2], input.shape[-2:]
    routine = getattr(lapack, f"scipy_{'sd'[doubles]}{name}_64_")
    answer, spare = (ctypes.c_double if doubles else ctypes.c_float)(), (ctypes.c_int64 * 8)()
    given = [ctypes.byref(ctypes.c_int64(each)) if type(each) is int else each or spare for each in query]
    ask, info = ctypes.byref(ctypes.c_int64(-1)), ctypes.byref(ctypes.c_int64())
    rest = {"syevd": (spare, ask, info), "gesdd": (spare, info), "geev": (info,)}[name]
    routine(*given, ctypes.byref(answer), ask, *rest, ctypes.c_size_t(1), ctypes.c_size_t(1))
    floats = int(answer.value * (1 + 1e-6)) + 1  # float32 may have rounded it down
    count, alone = math.prod(batch), min(rows, columns) <= _LONGEST_ALONE
    threads = lapack.scipy_openblas_get_num_threads64_, lapack.scipy_openblas_set_num_threads64_
    taken = [(columns, rows), (1, floats), (1, 2 * integers), *taken]
    work, share = 30 * rows * columns * min(rows, columns), -(-count // _MOST_CALLERS) if alone else count
    driver = *map(_address, (routine, *threads)), alone, floats, integers
    return *batch_of(input, count, taken, False, work, share), driver, GIVEN[0], layout(input, batch, True)


@real_planner("eigh")
def _eigh(input: Spec, with_vectors: bool, *outputs: Spec | None) -> Run | None:
    size, refuse = input.shape[-1], Otherwise("eigh", (input, with_vectors, *outputs))
    if _suits_rotations(input):
        first = _by_rotations(input, (), False)
        return library.function("eigh_in_lanes").bound(*first, *GIVEN[2:4], THREADS, refuse=refuse)
    if size in _BY_STEPS:
        batch = input.shape[:-2]
        taken = [
            (size + 5, size),
            (2, 2 * size + 2),
            *[(size, size), *for_reflections(input, size)] * with_vectors,
        ]
        first = *batch_of(input, math.prod(batch), taken), GIVEN[0], layout(input, batch, True)
        return library.function("eigh_by_steps").bound(*first, *GIVEN[2:4], THREADS, refuse=refuse)
    query = [b"V" if with_vectors else b"N", b"L", size, None, size, None]
    first = _by_lapack("syevd", input, query, 3 + 5 * size, ())
    return first and library.function("eigh").bound(*first, *GIVEN[2:4], THREADS, refuse=refuse)


def _svd_of_triangle(input: Spec, mode: str, values: Spec) -> Run | None:
    """For a thin matrix: that of its R, whose vectors Q then lengthens."""
    wide = input.shape[-2] < input.shape[-1]
    tall = moved_last(input, input.ndim - 2) if wide else input
    q, r = tall.like(), tall.like((*values.shape, values.shape[-1]))
    turned = [moved_last(each, each.ndim - 2) if wide else each for each in (q, r)]
    inner = None if mode == "values" else r
    if (decompose := _svd(turned[1], mode, values, inner, inner)) is None:
        return None
    factor = plan_qr(tall, "reduced", inner and q, r)
    lengthen = plan_product(*((r, turned[0]) if wide else (q, r)), None, (*GIVEN[:2], None, GIVEN[2]))

    def run(input: Array, mode: str, values: Array, left: Array | None, right: Array | None) -> None:
        basis, triangle, short = inner and allocate(q), allocate(r), inner and allocate(r)
        factor(input, None, basis, triangle)
        decompose(
            triangle.mT if wide else triangle, mode, values, *((left, short) if wide else (short, right))
        )
        if inner:
            lengthen(*((short, basis, right) if wide else (basis, short, left)))

    return run


@real_planner("svd")
def _svd(input: Spec, mode: str, values: Spec, left: Spec | None, right: Spec | None) -> Run | None:
    (rows, columns), refuse = input.shape[-2:], Otherwise("svd", (input, mode, values, left, right))
    size, length = sorted((rows, columns))
    count = length if mode == "full" else size
    if _suits_rotations(input):
        first = _by_rotations(input, [(length + 1, size), (length, count)], rows >= columns)
        return library.function("svd_in_lanes").bound(
            *first, rows >= columns, count, *GIVEN[2:5], THREADS, refuse=refuse
        )
    if mode != "full" and length >= 2 * size and rows * columns >= _FEWEST_REDUCED:
        return _svd_of_triangle(input, mode, values)
    if size in _BY_STEPS and count <= _BY_STEPS[-1]:
        batch, tall = input.shape[:-2], input.like((length, size))
        vectors = [(count, length), (length, count), *for_reflections(tall, count)] * (mode != "values")
        taken = [(length + 5, size), (3, length), (2, 2 * size + 2), *vectors]
        first = *batch_of(input, math.prod(batch), taken), GIVEN[0], layout(input, batch, rows < columns)
        return library.function("svd_by_steps").bound(
            *first, rows >= columns, count, *GIVEN[2:5], THREADS, refuse=refuse
        )
    job = {"values": b"N", "thin": b"S", "full": b"A"}[mode]
    query = [job, rows, columns, None, rows, None, None, rows, None, columns]
    taken = [each.shape[:-3:-1] for each in (left, right) if each is not None]
    first = _by_lapack("gesdd", input, query, 8 * size, taken)
    return first and library.function("svd").bound(
        *first, mode == "full", *GIVEN[2:5], THREADS, refuse=refuse
    )


@real_planner("eig")
def _eig(input: Spec, with_vectors: bool, *outputs: Spec | None) -> Run | None:
    size, refuse = input.shape[-1], Otherwise("eig", (input, with_vectors, *outputs))
    query = [b"N", b"V" if with_vectors else b"N", size, None, size, None, None, None, size, None, size]
    first = _by_lapack("geev", input, query, 0, [(2 + size * with_vectors, size)])
    return first and library.function("eig").bound(*first, *GIVEN[2:4], THREADS, refuse=refuse)
