"""Batch and group norm of float32, in the layout that the input has.

Where a variance strains that dtype the kernels return true, and the reference redoes the work.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.reference import normalization as reference
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.memory.pool import Array, address, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, float64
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
    layout = struct.pack("6q", size, channels, inner, planes, width, chunks)
    return working, layout, (2 + 3 * chunks) * width


def _arrange(input: Spec) -> tuple[Spec, bytes, Callable[[], Array]]:
    """As `_describe` for the whole batch, with what allocates the scratch memory."""
    working, layout, doubles = _describe(input, input.shape[0])
    return working, layout, allocator(input.like((doubles,), float64))


def _arrange_samples(input: Spec, groups: int) -> tuple[Spec, bytes, Callable[[int], Any]]:
    """As `_describe` for one sample, with what gives a team its `Samples` and its scratch's allocator."""
    working, layout, doubles = _describe(input, 1)
    batch, doubles = input.shape[0], doubles + _CACHE_LINE

    @lru_cache(8)
    def shared_out(threads: int) -> tuple[bytes, Callable[[], Array]]:
        workers = max(min(threads, batch, input.numel // _SMALLEST_CHUNK), 1)
        if input.numel // batch >= threads * _SMALLEST_CHUNK and batch % threads and batch < 4 * threads:
            workers = 1  # the team shares each sample more evenly
        samples = struct.pack("4q", batch, groups, workers, doubles)
        return samples, allocator(input.like((workers * doubles,), float64))

    return working, layout, shared_out


def optional_address(array: Array | None) -> int | None:
    return None if array is None else address(array)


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
    working, layout, allocate = _arrange(input)
    normalise, training = library.function("batch_norm"), running_mean is None

    def run(
        input: Array, weight: Any, bias: Any, mean: Any, variance: Any, eps: float, out: Array, *measured: Any
    ) -> None:
        scratch = allocate()
        if training:
            mean, variance = measured
        arrays = scratch, out, input, weight, bias, mean, variance
        if normalise(layout, *map(optional_address, arrays), eps, training, team_size()):
            reference.batch_norm(input, weight, bias, None, None, eps, out, *measured)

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
    working, layout, allocate = _arrange(input)
    differentiate = library.function("batch_norm_backward")

    def run(*arguments: Any) -> None:
        scratch = allocate()
        pointers = map(optional_address, arguments[-3:] + arguments[:5])
        if differentiate(layout, address(scratch), *pointers, eps, training, team_size()):
            reference.batch_norm_backward(*arguments)

    inputs = {
        "grad_output": working,
        "input": working,
        **row_major(weight=weight, mean=mean, variance=variance),
    }
    return Kernel(run, inputs, [grad_input and grad_input.resting(working.strides), *parameters])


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
    working, layout, shared_out = _arrange_samples(input, groups)
    normalise = library.function("group_norm")

    def run(
        input: Array, weight: Any, bias: Any, groups: int, eps: float, out: Array, *measured: Any
    ) -> None:
        samples, allocate = shared_out(threads := team_size())
        arrays = allocate(), out, input, weight, bias, *measured
        if normalise(layout, samples, *map(optional_address, arrays), eps, threads):
            input, out, weight, bias = _in_groups(groups, (input, out), (weight, bias))
            dims = tuple(range(2 - input.ndim, 0))
            statistics = (np.expand_dims(each, dims) for each in measured)
            redo_unwritten(input, weight, bias, dims, eps, out, *statistics)

    inputs = {"input": working, **row_major(weight=weight, bias=bias)}
    return Kernel(run, inputs, [output.resting(working.strides), *statistics])


@native.planner("group_norm_backward")
def _plan_groups_backward(
    grad_output: Spec, input: Spec, weight: Spec | None, mean: Spec, variance: Spec, *rest: Any
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    groups, eps, _, grad_input, *parameters = rest
    working, layout, shared_out = _arrange_samples(input, groups)
    differentiate = library.function("group_norm_backward")
    allocate_parts = allocator(input.like((input.shape[0], 2, input.shape[1])))

    def run(*arguments: Any) -> None:
        samples, allocate = shared_out(threads := team_size())
        arrays = allocate(), allocate_parts(), *arguments[-3:], *arguments[:5]
        if differentiate(layout, samples, *map(optional_address, arrays), eps, threads):
            images, vectors = (*arguments[:2], arguments[-3]), (arguments[2], *arguments[-2:])
            grad, input, grad_input, weight, *sums = _in_groups(groups, images, vectors)
            measured, shared = tuple(range(2, input.ndim)), (0, *range(3, input.ndim))
            reference.differentiate(grad, input, weight, None, eps, measured, shared, (grad_input, *sums))

    inputs = {
        "grad_output": working,
        "input": working,
        **row_major(weight=weight, mean=mean, variance=variance),
    }
    return Kernel(run, inputs, [grad_input and grad_input.resting(working.strides), *parameters])
