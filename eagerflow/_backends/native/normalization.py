"""Batch normalisation of float32, in the layout that the input has, and layer norm of long rows."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.sums import LONGEST_FLOAT_SUM
from eagerflow._core.dispatch import Kernel
from eagerflow._core.dtype import float32, float64
from eagerflow._core.pool import Array, address, allocator
from eagerflow._core.spec import Ints, Spec
from eagerflow._core.threads import team_size

_SHORTEST_PLANE = 32
_SHORTEST_ROW = 256
_WIDEST_VECTOR = 16
_SMALLEST_CHUNK = 16384
_MOST_CHUNKS = 64


def _arrange(input: Spec) -> tuple[Spec, bytes, Callable[[], Array]]:
    """The layout to work in, the kernel's `Layout` for it, and what allocates its scratch memory."""
    batch, channels = input.shape[:2]
    last = input.channels_last()
    working = last if input.laid_out_as(last) else input.row_major()
    inner = 1 if working is last else math.prod(input.shape[2:])
    planes = inner >= _SHORTEST_PLANE
    if planes:
        width, most = channels, min(batch, _MOST_CHUNKS // channels)
    else:
        period = channels * inner
        step = math.lcm(period, _WIDEST_VECTOR) if period < _SHORTEST_ROW else period
        width = min(step * -(-_SHORTEST_ROW // step), input.numel)
        most = min(input.numel // (32 * width), _MOST_CHUNKS)
    chunks = 1 << max(min(most, input.numel // _SMALLEST_CHUNK), 1).bit_length() - 1
    layout = struct.pack("6q", input.numel, channels, inner, planes, width, chunks)
    return working, layout, allocator(input.like(((2 + 3 * chunks) * width,), float64))


def _vectors(**specs: Spec | None) -> dict[str, Spec]:
    return {name: spec.like() for name, spec in specs.items() if spec is not None}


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

    vectors = _vectors(weight=weight, bias=bias, running_mean=running_mean, running_var=running_var)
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
        **_vectors(weight=weight, mean=mean, variance=variance),
    }
    return Kernel(run, inputs, [grad_input and grad_input.resting(working.strides), *parameters])


@native.planner("layer_norm")
def _plan_long_rows(
    input: Spec, weight: Spec | None, bias: Spec | None, shape: Ints, eps: float, *outputs: Spec
) -> Kernel | None:
    """Rows too long for oneDNN's sums, as group norm makes them, become the channels of one image."""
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
