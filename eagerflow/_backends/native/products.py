"""Products in float64 or with a vector, the matrix exponential, cross products and distances."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.matrices import (
    as_rows,
    batch_of,
    layout,
    moved_last,
    real_planner,
    suits_lanes,
)
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.dtype import float32, float64
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape

_REALS = float32, float64
_TINY = 100  # multiply-adds
_LARGE = 1 << 20  # vectors of them
# Distances are summed in the operands' dtype, from a copy with 64 points of padding. Longer points drift, and
# the copy of a few of them dwarfs the job.
_LONGEST_POINT, _FEW_PAIRS = 1 << 15, 16


def plan_product(left: Spec, right: Spec, bias: Ints | None, given: tuple[Any, ...]) -> Run:
    """Of two batches of matrices. `given` are the factors, the bias and the output."""
    batch = broadcast_shape("matmul", left.shape[:-2], right.shape[:-2])
    if bias is None and left.dtype is float64 and math.prod(left.shape[-2:]) * right.shape[-1] <= _TINY:
        return library.function("multiply_tiny").bound(
            math.prod(batch), given[0], layout(left, batch), given[1], layout(right, batch), given[3], THREADS
        )
    work = math.prod(left.shape[-2:]) * (right.shape[-1] + 8) // 16 + 64
    count = math.prod(batch)
    in_turn = count < 16 and work > _LARGE  # each then has all the threads
    first = batch_of(left, count, (), work=work, least_share=count if in_turn else 1)
    return library.function("multiply").bound(
        *first,
        given[0],
        layout(left, batch),
        given[1],
        layout(right, batch),
        given[2],
        bias,
        given[3],
        THREADS,
    )


@native.planner("matmul")
def _matmul(input: Spec, other: Spec, output: Spec) -> Run | None:
    if output.dtype is not float64 and (output.dtype is not float32 or other.ndim > 1):
        return None
    right = other if other.ndim > 1 else other.window((*other.shape, 1), (*other.strides, 1))
    left = (as_rows(input) if right.ndim == 2 or input.ndim == 1 else None) or input
    return plan_product(left, right, None, (*GIVEN[:2], None, GIVEN[2]))


@native.planner("linear")
def _linear(input: Spec, weight: Spec, bias: Spec | None, output: Spec) -> Run | None:
    if output.dtype is not float64 or weight.ndim != 2 or (bias is not None and bias.ndim > 1):
        return None
    added = None if bias is None else (1, 1, 0, bias.strides[0] if bias.numel > 1 else 0, 1, 0)
    return plan_product(as_rows(input) or input, moved_last(weight, 0), added, GIVEN[:4])


@native.planner("linear_backward_weight")
def _summed_outer(left: Spec, right: Spec, output: Spec) -> Kernel | None:
    if output.dtype is not float64:
        return None
    copied = {name: each.like() for name, each in (("left", left), ("right", right)) if as_rows(each) is None}
    first, second = (
        as_rows(each) or each.like((each.numel // each.shape[-1], each.shape[-1])) for each in (left, right)
    )
    return Kernel(plan_product(moved_last(first, 0), second, None, (*GIVEN[:2], None, GIVEN[2])), copied)


@real_planner("matrix_exp")
def _matrix_exp(input: Spec, direction: Spec | None, out: Spec) -> Run:
    batch, size = out.shape[:-2], out.shape[-1]
    count, taken = math.prod(batch), [(size, size)] * (6 if direction is None else 12)
    in_lanes = suits_lanes(count, size if count > 2 else 2 * size)
    return library.function("matrix_exp").bound(
        *batch_of(out, count, taken, in_lanes), GIVEN[0], layout(input, batch),
        GIVEN[1], direction and layout(direction, batch), GIVEN[2], THREADS,
    )  # fmt: skip


@native.planner("cross")
def _cross(input: Spec, other: Spec, dim: int, out: Spec) -> Run | None:
    if out.dtype not in _REALS:
        return None
    specs = [moved_last(each, dim) for each in (input, other, out)]
    if input.shape == other.shape and all(rows := [as_rows(each) for each in specs]):
        specs = [each for each in rows if each is not None]
    specs = [each if each.ndim > 1 else each.window((1, 3), (0, *each.strides)) for each in specs]
    batch, count = specs[2].shape[:-2], specs[2].shape[-2]
    places = [layout(each, batch) for each in specs]
    places = [(count, 3, each[2] * (each[0] > 1), *each[3:]) for each in places]
    first = batch_of(out, math.prod(batch), (), work=4 * count + 16)
    return library.function("cross").bound(
        *first, GIVEN[0], places[0], GIVEN[1], places[1], GIVEN[3], places[2], THREADS
    )


def _between(first: Spec, second: Spec | None, batch: Ints, lines: int) -> tuple[Any, ...]:
    """The arguments that describe two sets of points, of which the second is by default the first."""
    points = second or first
    count, length = points.shape[-2:]
    work = first.shape[-2] * count * (length + 4) // 8
    return (
        *batch_of(first, math.prod(batch), [(length, count + 64), (lines, count)], work=work),
        GIVEN[0], layout(first, batch), GIVEN[second is not None], layout(points, batch),
    )  # fmt: skip


@native.planner("distances")
def _distances(first: Spec, second: Spec | None, p: float, out: Spec) -> Run | None:
    if p not in (1, 2) or out.dtype not in _REALS or first.shape[-1] > _LONGEST_POINT:
        return None
    operands = _between(first, second, out.shape[:-2], 0)
    return library.function("distances").bound(*operands, second is None, p == 2, GIVEN[3], THREADS)


@native.planner("distances_backward")
def _distances_backward(
    first: Spec, second: Spec | None, grad: Spec, found: Spec, p: float, out: Spec
) -> Run | None:
    if out.dtype not in _REALS or (first.shape[-1] > _LONGEST_POINT and found.numel <= _FEW_PAIRS):
        return None
    batch, rank = out.shape[:-2], 1 if second is None else 2
    return library.function("distances_backward").bound(
        *_between(first, second, batch, 32), GIVEN[2], layout(grad, batch, rank=rank),
        GIVEN[3], layout(found, batch, rank=rank), second is None, p == 2, GIVEN[5], THREADS,
    )  # fmt: skip
