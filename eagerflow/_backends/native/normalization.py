"""Batch and group norm of float32, in the layout that the input has, and layer norm of long rows."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.sums import LONGEST_FLOAT_SUM
from eagerflow._core.dispatch import Kernel, row_major
from eagerflow._core.dtype import float32, float64
from eagerflow._core.pool import Array, address, allocator
from eagerflow._core.spec import Ints, Spec
from eagerflow._core.threads import team_size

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


def _optional(array: Array | None) -> int | None:
    return None if array is None else address(array)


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
    normalise, training = library.function("batch_norm", "ppppppppfii"), running_mean is None

    def run(
        input: Array, weight: Any, bias: Any, mean: Any, variance: Any, eps: float, out: Array, *measured: Any
    ) -> None:
        scratch = allocate()
        if training:
            mean, variance = measured
        normalise(
            layout, address(scratch), address(out), address(input), _optional(weight), _optional(bias),
            address(mean), address(variance), eps, training, team_size(),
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
    working, layout, allocate = _arrange(input)
    differentiate = library.function("batch_norm_backward", "ppppppppppfii")

    def run(*arguments: Any) -> None:
        scratch = allocate()
        pointers = map(_optional, arguments[-3:] + arguments[:5])
        differentiate(layout, address(scratch), *pointers, eps, training, team_size())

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
    normalise = library.function("group_norm", "pppppppppfi")

    def run(
        input: Array, weight: Any, bias: Any, groups: int, eps: float, out: Array, *measured: Any
    ) -> None:
        samples, allocate = shared_out(threads := team_size())
        arrays = allocate(), out, input, weight, bias, *measured
        normalise(layout, samples, *map(_optional, arrays), eps, threads)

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
    differentiate = library.function("group_norm_backward", "ppppppppppppfi")
    allocate_parts = allocator(input.like((input.shape[0], 2, input.shape[1])))

    def run(*arguments: Any) -> None:
        samples, allocate = shared_out(threads := team_size())
        arrays = allocate(), allocate_parts(), *arguments[-3:], *arguments[:5]
        differentiate(layout, samples, *map(_optional, arrays), eps, threads)

    inputs = {
        "grad_output": working,
        "input": working,
        **row_major(weight=weight, mean=mean, variance=variance),
    }
    return Kernel(run, inputs, [grad_input and grad_input.resting(working.strides), *parameters])


@native.planner("layer_norm")
def _plan_long_rows(
    input: Spec, weight: Spec | None, bias: Spec | None, shape: Ints, eps: float, *outputs: Spec
) -> Kernel | None:
    """Rows too long for oneDNN's sums become the channels of one image."""
    length = math.prod(shape)
    if input.dtype is not float32 or length <= LONGEST_FLOAT_SUM:
        return None
    _, layout, allocate = _arrange(input.like((1, input.numel // length, length)))
    normalise = library.function("batch_norm", "ppppppppfii")

    def run(
        input: Array, weight: Any, bias: Any, shape: Ints, eps: float, out: Array, *measured: Array
    ) -> None:
        scratch = allocate()
        normalise(
            layout, address(scratch), address(out), address(input), None, None, *map(address, measured),
            eps, True, team_size(),
        )  # fmt: skip
        if weight is not None:
            out *= weight
        if bias is not None:
            out += bias

    return Kernel(run, {"input": input.row_major()})
