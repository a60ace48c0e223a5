"""Convolutions in one or two dimensions that have one filter for each channel."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.epilogues import Convolution, aligned_floats, bias_alone
from eagerflow._backends.native.rival import has_rival
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import GIVEN, THREADS, Native, Scratch
from eagerflow._core.memory.derived import Prepared
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import HALVES, float32
from eagerflow._core.values.spec import Ints, Spec

_FEWEST_CHANNELS = 8
_MOST_PARTS, _PART_ELEMENTS = 32, 32768


def _axis(
    input: int, output: int, kernel: int, stride: int, dilation: int, padding: Ints, step: int
) -> bytes:
    return library.record("depthwise", "Axis")(
        input=input, output=output, kernel=kernel, stride=stride, dilation=dilation, padding=padding[0],
        weight_stride=step,
    )  # fmt: skip


def _describe(
    input: Spec, weight: Spec, output: Spec, stride: Ints, padding: Any, dilation: Ints, groups: int
) -> tuple[bytes, int] | None:
    """The kernels' `Problem` and its number of partial sums, if they can take this convolution."""
    if not input.shape[1] == output.shape[1] == groups >= _FEWEST_CHANNELS:
        return None
    if input.dtype not in (float32, *HALVES) or not input.dtype is weight.dtype is output.dtype:
        return None
    if math.prod(weight.shape[2:]) > library.constant("DEPTHWISE_TAPS") or max(*stride, *dilation) >= 2**31:
        return None
    axes = zip(
        input.shape[2:], output.shape[2:], weight.shape[2:], stride, dilation, padding, weight.strides[2:]
    )
    rows, columns = [(1, 1, 1, 1, 1, (0, 0), 0), *axes][-2:]
    parts = max(min(output.numel // _PART_ELEMENTS, input.shape[0] * rows[1], _MOST_PARTS), 1)
    parts = 1 << parts.bit_length() - 1
    problem = library.record("depthwise", "Problem")(
        batch=input.shape[0], channels=groups, channel_stride=weight.strides[0], parts=parts,
        rows=_axis(*rows), columns=_axis(*columns),
    )  # fmt: skip
    return problem, parts


def _favours_onednn(weight: Spec, stride: Ints, padding: Any, dilation: Ints, groups: int) -> bool:
    """Large unstrided filters overlap much, which oneDNN's kernel exploits, except for the weight."""
    large = weight.ndim == 4 and math.prod(weight.shape[2:]) > 9 and max(*stride, *dilation) == 1
    return large and has_rival(weight)


def _convolving(problem: bytes, weight: Spec | None, transposed: bool, ending: tuple[Any, ...]) -> Native:
    """With no `weight` to pack, it takes a packed one."""
    scratch = weight and Scratch(4 * weight.numel + 64)
    return library.function("depthwise").bound(problem, scratch, *GIVEN[:2], transposed, *ending, THREADS)


def _forward_problem(input: Spec, weight: Spec, output: Spec, *geometry: Any) -> bytes | None:
    if not (described := _describe(input, weight, output, *geometry)):
        return None
    slides = library.constant("depthwise_slides", described[0])
    return described[0] if slides or not _favours_onednn(weight, *geometry) else None


@native.planner("conv1d", "conv2d")
def _forward(input: Spec, weight: Spec, bias: Spec | None, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    if not (problem := _forward_problem(input, weight, output, *geometry)):
        return None
    inputs = {"input": input.channels_last(), **({"bias": bias.like()} if bias else {})}
    run = _convolving(problem, weight, False, bias_alone(output, 7, GIVEN[2]))
    return Kernel(run, inputs, [output.channels_last()])


@native.planner("finished_conv1d", "finished_conv2d")
def _finished(*arguments: Any) -> Kernel | None:
    if (call := Convolution.of(*arguments)) is None or not (problem := _forward_problem(*call[:-1])):
        return None

    def pack(array: Array) -> Array:
        packed = aligned_floats(call.weight.numel)
        library.function("pack_depthwise")(problem, call.weight, packed, array)
        return packed

    packed, plain = (_convolving(problem, each, False, call.ending.arguments) for each in (None, call.weight))
    run = Prepared(packed, plain, 1, "taps", pack, cheap=True)
    return Kernel(run, {"input": call.input.channels_last(), **call.ending.inputs}, held=["weight"])


@native.planner("conv1d_backward_input", "conv2d_backward_input", "conv_transpose1d", "conv_transpose2d")
def _backward_input(input: Spec, weight: Spec, size: Ints, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    if _favours_onednn(weight, *geometry) or not (described := _describe(output, weight, input, *geometry)):
        return None
    run = _convolving(described[0], weight, True, bias_alone(output, 7, None))
    return Kernel(run, {"input": input.channels_last()}, [output.channels_last()])


@native.planner("conv1d_backward_weight", "conv2d_backward_weight")
def _backward_weight(grad: Spec, input: Spec, like: Spec, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    if (described := _describe(input, output, grad, *geometry)) is None:
        return None
    problem, parts = described
    run = library.function("depthwise_backward_weight").bound(
        problem, output, Scratch(4 * parts * output.numel), GIVEN[7], GIVEN[1], GIVEN[0], THREADS
    )
    return Kernel(run, {"grad_output": grad.channels_last(), "input": input.channels_last()})
