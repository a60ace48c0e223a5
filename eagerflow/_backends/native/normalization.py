"""Batch and group norm of float32, in the layout that the input has.

Where a variance strains that dtype the kernels return true, and the reference redoes the work.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.reference import normalization as reference
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec

_SHORTEST_PLANE = 32
_SHORTEST_ROW = 256
_WIDEST_VECTOR = 16
_SMALLEST_CHUNK = 16384
_MOST_CHUNKS = 64
_CACHE_LINE = 8  # doubles


def _describe(input: Spec, batch: int) -> tuple[Spec, bytes, int]:
    """The layout to work in, the kernel's `Layout` for `batch` samples, and its doubles of scratch memory."""
    channels, size = input.shape[1], batch * math.prod(input.shape[1:])
    last = input.channels_last()
    working = last if input.laid_out_as(last) else input.row_major()
    inner = 1 if working is last else math.prod(input.shape[2:])
    planes = inner >= _SHORTEST_PLANE
    if planes:
        width, most = channels, min(batch, _MOST_CHUNKS // channels)
    else:
        period = channels * inner
        step = math.lcm(period, _WIDEST_VECTOR) if period < _SHORTEST_ROW else period
        width = min(step * -(-_SHORTEST_ROW // step), size)
        most = min(size // (32 * width), _MOST_CHUNKS)
    chunks = 1 << max(min(most, size // _SMALLEST_CHUNK), 1).bit_length() - 1
    layout = library.record("norm", "Layout")(
        size=size, channels=channels, inner=inner, planes=planes, width=width, chunks=chunks
    )
    return working, layout, library.constant("norm_scratch_doubles", layout)


def _arrange(input: Spec) -> tuple[Spec, bytes, Scratch]:
    """As `_describe` for the whole batch."""
    working, layout, doubles = _describe(input, input.shape[0])
    return working, layout, Scratch(8 * doubles)


def _arrange_samples(input: Spec, groups: int) -> tuple[Spec, tuple[bytes, bytes, Scratch]]:
    """As `_describe` for one sample. The kernel's `Samples` follow its `Layout`."""
    working, layout, doubles = _describe(input, 1)
    workers, doubles = max(min(input.shape[0], input.numel // _SMALLEST_CHUNK), 1), doubles + _CACHE_LINE
    samples = library.record("norm", "Samples")(
        count=input.shape[0], groups=groups, most_workers=workers, scratch_doubles=doubles
    )
    return working, (layout, samples, Scratch(0, 8 * doubles, workers))


def redo_unwritten(input: Array, weight: Any, bias: Any, dims: Ints, eps: float, *outputs: Array) -> None:
    """Normalise over the last `dims` wherever a kernel has left a negative variance."""
    left = (outputs[-1] < 0).reshape(input.shape[: dims[0]])
    parts = [each[left] for each in outputs]
    weight, bias = (
        None if each is None else np.broadcast_to(each, input.shape)[left] for each in (weight, bias)
    )
    reference.normalise(input[left], weight, bias, dims, eps, *parts)
    for whole, part in zip(outputs, parts):
        whole[left] = part


def _in_groups(groups: int, images: Sequence[Any], vectors: Sequence[Any]) -> list[Any]:
    """Views with the channels as (groups, members), which broadcast together."""
    batch, _, *space = images[0].shape
    shapes = [(batch, groups, -1, *space)] * len(images) + [(groups, -1, *[1] * len(space))] * len(vectors)
    return [each if each is None else each.reshape(shape) for each, shape in zip((*images, *vectors), shapes)]


@native.planner("batch_norm")
def _plan_forward(
    input: Spec,
    weight: Spec | None,
    bias: Spec | None,
    running_mean: Spec | None,
    running_var: Spec | None,
    eps: float,
    output: Spec,
    *statistics: Spec | None,
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    (working, *problem), training = _arrange(input), running_mean is None
    run = library.function("batch_norm").bound(
        *problem, GIVEN[6], *GIVEN[:3], *(GIVEN[7:9] if training else GIVEN[3:5]), eps, training, THREADS,
        refuse=lambda _, *arguments: reference.batch_norm(*arguments),
    )  # fmt: skip
    vectors = row_major(weight=weight, bias=bias, running_mean=running_mean, running_var=running_var)
    return Kernel(run, {"input": working, **vectors}, [output.resting(working.strides), *statistics])


@native.planner("batch_norm_backward")
def _plan_backward(
    grad_output: Spec,
    input: Spec,
    weight: Spec | None,
    mean: Spec,
    variance: Spec,
    eps: float,
    training: bool,
    wanted: tuple[bool, ...],
    grad_input: Spec | None,
    *parameters: Spec | None,
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    working, *problem = _arrange(input)
    run = library.function("batch_norm_backward").bound(
        *problem, *GIVEN[8:11], *GIVEN[:5], eps, training, THREADS,
        refuse=lambda _, *arguments: reference.batch_norm_backward(*arguments),
    )  # fmt: skip
    inputs = {
        "grad_output": working,
        "input": working,
        **row_major(weight=weight, mean=mean, variance=variance),
    }
    return Kernel(run, inputs, [grad_input and grad_input.resting(working.strides), *parameters])


def _redo_groups(
    _: int, input: Array, weight: Any, bias: Any, groups: int, eps: float, out: Array, *measured: Array
) -> None:
    input, out, weight, bias = _in_groups(groups, (input, out), (weight, bias))
    dims = tuple(range(2 - input.ndim, 0))
    redo_unwritten(input, weight, bias, dims, eps, out, *(np.expand_dims(each, dims) for each in measured))


@native.planner("group_norm")
def _plan_groups(
    input: Spec,
    weight: Spec | None,
    bias: Spec | None,
    groups: int,
    eps: float,
    output: Spec,
    *statistics: Spec,
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    working, problem = _arrange_samples(input, groups)
    run = library.function("group_norm").bound(
        *problem, GIVEN[5], *GIVEN[:3], *GIVEN[6:8], eps, THREADS, refuse=_redo_groups
    )
    inputs = {"input": working, **row_major(weight=weight, bias=bias)}
    return Kernel(run, inputs, [output.resting(working.strides), *statistics])


def _redo_groups_backward(_: int, grad: Array, input: Array, weight: Any, *rest: Any) -> None:
    groups, eps, _, grad_input, *parameters = rest[2:]
    grad, input, grad_input, weight, *sums = _in_groups(
        groups, (grad, input, grad_input), (weight, *parameters)
    )
    measured, shared = tuple(range(2, input.ndim)), (0, *range(3, input.ndim))
    reference.differentiate(grad, input, weight, None, eps, measured, shared, (grad_input, *sums))


@native.planner("group_norm_backward")
def _plan_groups_backward(
    grad_output: Spec, input: Spec, weight: Spec | None, mean: Spec, variance: Spec, *rest: Any
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    groups, eps, _, grad_input, *parameters = rest
    working, problem = _arrange_samples(input, groups)
    parts = Scratch(4 * 2 * input.shape[0] * input.shape[1])
    run = library.function("group_norm_backward").bound(
        *problem, parts, *GIVEN[8:11], *GIVEN[:5], eps, THREADS, refuse=_redo_groups_backward
    )
    inputs = {
        "grad_output": working,
        "input": working,
        **row_major(weight=weight, mean=mean, variance=variance),
    }
    return Kernel(run, inputs, [grad_input and grad_input.resting(working.strides), *parameters])
