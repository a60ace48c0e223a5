"""Pooling of float32, channels-last: every maximum, and the averages that oneDNN has no primitive for."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.sums import has_long_sums
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, int32, int64
from eagerflow._core.values.spec import Spec
from eagerflow._geometry import loops
from eagerflow._geometry.pooling import Axis, Windows, pooling_names

_MAX_LINES = 1024  # as in kernels/cpu/nn/pooling.cpp
_MOST_KEPT_POSITIONS = 2048


def _packed(batch: int, channels: int, windows: Windows, backward: bool) -> bytes:
    """The kernel's `Layout`, followed by its table."""
    axes = (Axis(1, 1),) * (3 - len(windows)) + windows
    fields, tables, rows = [], [], 0
    for index, axis in enumerate(axes):
        unit = math.prod(inner.widest for inner in axes[index + 1 :])
        fields += [axis.size, axis.windows, axis.dilation, unit, rows, rows + axis.windows]
        tables.append(np.stack([*axis.spans(), axis.divisors()], 1))
        if backward:
            tables.append(np.stack([*axis.readers(), np.zeros(axis.size, np.int64)], 1))
        rows += axis.windows + backward * axis.size
    header = struct.pack("21q", batch, channels, math.prod(axis.widest for axis in axes), *fields)
    return header + np.concatenate(tables, dtype=np.int64).tobytes()


def _layout(input: Spec, windows: Windows, backward: bool) -> Callable[[], bytes] | None:
    """What gives the kernel's `Layout`, or None if the kernel cannot do the work."""
    lines = math.prod(int(axis.readers()[1].max()) if backward else axis.widest for axis in windows[:-1])
    if input.dtype is not float32 or lines > _MAX_LINES or (backward and has_long_sums(windows, True)):
        return None
    pack = partial(_packed, input.shape[0], input.shape[1], windows, backward)
    if sum(axis.size * backward + axis.windows for axis in windows) > _MOST_KEPT_POSITIONS:
        return pack  # cached plans would hoard the tables of long signals
    packed = pack()
    return lambda: packed


def _is_global(windows: Windows) -> bool:
    return all(axis.windows == 1 and not axis.kernel for axis in windows)


def _is_for_onednn(windows: Windows) -> bool:
    return all(axis.has_usual_divisor for axis in windows)


@native.planner(*pooling_names("max_pool{}d", "adaptive_max_pool{}d"))
def _plan_max(input: Spec, windows: Windows, keep: bool, output: Spec, choices: Spec | None) -> Kernel | None:
    layout = _layout(input, windows, False)
    if layout is None or (choices is not None and choices.dtype is int64):
        return None
    pool, wide = library.function("max_pool"), choices is not None and choices.dtype is int32

    def run(input: Array, windows: Windows, keep: bool, out: Array, choices: Any) -> None:
        pool(layout(), address(out), address(input), address(choices) if keep else None, wide, team_size())

    outputs = [output.channels_last(), choices and choices.channels_last()]
    return Kernel(run, {"input": input.channels_last()}, outputs)


@native.planner("max_pool_backward")
def _plan_max_backward(
    grad: Spec, choices: Spec, like: Spec, windows: Windows, output: Spec
) -> Kernel | None:
    layout = _layout(like, windows, True)
    if layout is None or choices.dtype is int64:
        return None
    unpool, wide = library.function("max_pool_backward"), choices.dtype is int32

    def run(grad: Array, choices: Array, like: Spec, windows: Windows, out: Array) -> None:
        unpool(layout(), address(out), address(grad), address(choices), wide, team_size())

    inputs = {"grad_output": grad.channels_last(), "choices": choices.channels_last()}
    return Kernel(run, inputs, [output.channels_last()])


@native.planner(*pooling_names("adaptive_avg_pool{}d"))
def _plan_global_average(input: Spec, windows: Windows, output: Spec) -> Run | None:
    """One window is a reduction, which reads any layout."""
    if input.dtype is not float32 or not _is_global(windows):
        return None
    dims, divisor = range(2, input.ndim), input.numel // output.numel
    layout = loops.reduction_layout(input.shape, output.strides, input.strides, dims, divisor)
    add_up = library.function("sum")
    return lambda input, windows, out: add_up(layout, address(out), address(input), team_size())


def _averaging(name: str, layout: Callable[[], bytes], inputs: dict[str, Spec], output: Spec) -> Kernel:
    pool = library.function(name)

    def run(*arguments: Any) -> None:
        pool(layout(), address(arguments[-1]), address(arguments[0]), team_size())

    return Kernel(run, inputs, [output.channels_last()])


@native.planner(*pooling_names("avg_pool{}d", "adaptive_avg_pool{}d"))
def _plan_average(input: Spec, windows: Windows, output: Spec) -> Kernel | None:
    if _is_for_onednn(windows) or has_long_sums(windows, False):
        return None
    if (layout := _layout(input, windows, False)) is None:
        return None
    return _averaging("avg_pool", layout, {"input": input.channels_last()}, output)


@native.planner(*pooling_names("avg_pool{}d_backward", "adaptive_avg_pool{}d_backward"))
def _plan_average_backward(grad: Spec, like: Spec, windows: Windows, output: Spec) -> Kernel | None:
    if _is_global(windows) and not output.laid_out_as(output.channels_last()):
        return None  # NumPy's broadcast keeps the input's layout
    if _is_for_onednn(windows) or (layout := _layout(like, windows, True)) is None:
        return None
    return _averaging("avg_pool_backward", layout, {"grad_output": grad.channels_last()}, output)
