"""Pooling of float32, channels-last: every maximum, and the averages that oneDNN has no primitive for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.reduce import reduction
from eagerflow._backends.sums import has_long_sums
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.dtype import float32, int32, int64
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.pooling import Axis, Windows, pooling_names

_MOST_KEPT_POSITIONS = 2048
_MOST_FOR_ANY_AVERAGE = 8192  # elements; up to here the work is done before oneDNN has started


def _packed(batch: int, channels: int, windows: Windows, backward: bool) -> bytes:
    """The kernel's `Layout`, followed by its table."""
    axes = (Axis(1, 1),) * (3 - len(windows)) + windows
    packed, tables, rows, spans = [], [], 0, library.record("pooling", "Span").array
    for index, axis in enumerate(axes):
        unit = math.prod(inner.widest for inner in axes[index + 1 :])
        fields = {"size": axis.size, "windows": axis.windows, "dilation": axis.dilation, "unit": unit}
        packed.append(library.record("pooling", "Axis")(**fields, spans=rows, readers=rows + axis.windows))
        first, count = axis.spans()
        tables.append(spans(first=first, count=count, divisor=axis.divisors()))
        if backward:
            first, count = axis.readers()
            tables.append(spans(first=first, count=count, divisor=np.zeros(axis.size, np.int64)))
        rows += axis.windows + backward * axis.size
    header = library.record("pooling", "Layout")(
        batch=batch, channels=channels, taps=math.prod(axis.widest for axis in axes),
        deep=packed[0], high=packed[1], wide=packed[2],
    )  # fmt: skip
    return b"".join([header, *tables])


def _pooling(name: str, input: Spec, windows: Windows, *template: Any) -> Run | None:
    """A kernel that takes a `Layout`, the template and the threads, or None if it cannot do the work."""
    backward = name.endswith("backward")
    lines = math.prod(int(axis.readers()[1].max()) if backward else axis.widest for axis in windows[:-1])
    if input.dtype is not float32 or lines > library.constant("POOLING_LINES"):
        return None
    if backward and has_long_sums(windows, True):
        return None
    kernel = library.function(name)

    def bound() -> Run:
        return kernel.bound(_packed(input.shape[0], input.shape[1], windows, backward), *template, THREADS)

    if sum(axis.size * backward + axis.windows for axis in windows) > _MOST_KEPT_POSITIONS:
        return lambda *values: bound()(*values)  # cached plans would hoard the tables of long signals
    return bound()


def _is_global(windows: Windows) -> bool:
    return all(axis.windows == 1 and not axis.kernel for axis in windows)


def _is_for_onednn(input: Spec, windows: Windows) -> bool:
    return input.numel > _MOST_FOR_ANY_AVERAGE and all(axis.has_usual_divisor for axis in windows)


@native.planner(*pooling_names("max_pool{}d", "adaptive_max_pool{}d"))
def _plan_max(input: Spec, windows: Windows, keep: bool, output: Spec, choices: Spec | None) -> Kernel | None:
    if choices is not None and choices.dtype is int64:
        return None
    wide = choices is not None and choices.dtype is int32
    if (run := _pooling("max_pool", input, windows, GIVEN[3], GIVEN[0], GIVEN[4], wide)) is None:
        return None
    outputs = [output.channels_last(), choices and choices.channels_last()]
    return Kernel(run, {"input": input.channels_last()}, outputs)


@native.planner("max_pool_backward")
def _plan_max_backward(
    grad: Spec, choices: Spec, like: Spec, windows: Windows, output: Spec
) -> Kernel | None:
    if choices.dtype is int64:
        return None
    if (
        run := _pooling("max_pool_backward", like, windows, GIVEN[4], *GIVEN[:2], choices.dtype is int32)
    ) is None:
        return None
    inputs = {"grad_output": grad.channels_last(), "choices": choices.channels_last()}
    return Kernel(run, inputs, [output.channels_last()])


@native.planner(*pooling_names("adaptive_avg_pool{}d"))
def _plan_global_average(input: Spec, windows: Windows, output: Spec) -> Run | None:
    """One window is a reduction, which reads any layout."""
    if input.dtype is not float32 or not _is_global(windows):
        return None
    return reduction("mean", input, tuple(range(2, input.ndim)), output, GIVEN[2])


@native.planner(*pooling_names("avg_pool{}d", "adaptive_avg_pool{}d"))
def _plan_average(input: Spec, windows: Windows, output: Spec) -> Kernel | None:
    if _is_for_onednn(input, windows) or has_long_sums(windows, False):
        return None
    run = _pooling("avg_pool", input, windows, GIVEN[2], GIVEN[0])
    return None if run is None else Kernel(run, {"input": input.channels_last()}, [output.channels_last()])


@native.planner(*pooling_names("avg_pool{}d_backward", "adaptive_avg_pool{}d_backward"))
def _plan_average_backward(grad: Spec, like: Spec, windows: Windows, output: Spec) -> Kernel | None:
    if _is_global(windows) and not output.laid_out_as(output.channels_last()):
        return None  # NumPy's broadcast keeps the input's layout
    if _is_for_onednn(like, windows):
        return None
    run = _pooling("avg_pool_backward", like, windows, GIVEN[3], GIVEN[0])
    return (
        None if run is None else Kernel(run, {"grad_output": grad.channels_last()}, [output.channels_last()])
    )
