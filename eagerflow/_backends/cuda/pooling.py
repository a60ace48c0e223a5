"""Max pooling with its choices, and the averages whose windows cuDNN cannot describe."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from eagerflow._backends.cuda.compiler import THREADS, blocks_for, index_type, kernels, launcher
from eagerflow._backends.cuda.elementwise import TYPES
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.pooling import Axis, Windows, pooling_names


def _loop(
    kernel: str, windows: Windows, leader: Spec, out: Spec, choices: Spec | None = None
) -> tuple[Callable[..., None], Callable[[Spec], Spec]]:
    """`loop(out, values, choices)`, and what lays out all three: channels-last if the leader is."""
    last = not leader.contiguous and leader.laid_out_as(leader.channels_last())
    axes = (Axis(1, 1, 1),) * (3 - len(windows)) + windows
    fields = [int(field) for axis in axes for field in (*axis, axis.widest)]
    index = index_type(max(out.numel, math.prod(axis.widest for axis in axes)))
    name = f"{kernel}<{index}, {TYPES[out.dtype]}, {'i32' if choices is None else TYPES[choices.dtype]}>"
    launch = launcher("pooling", name, "3Q", [out.numel, out.shape[1] if last else 1, *fields])
    blocks, arrange = blocks_for(out.numel), Spec.channels_last if last else Spec.row_major
    return lambda *arrays: launch(blocks, THREADS, *map(pointer, arrays)), arrange


@kernels.planner(*pooling_names("max_pool{}d", "adaptive_max_pool{}d"))
def _(input: Spec, windows: Windows, keep_choices: bool, out: Spec, choices: Spec | None) -> Kernel:
    loop, arrange = _loop("MaxPool", windows, input, out, choices)
    return Kernel(
        lambda input, windows, keep_choices, out, choices: loop(out, input, choices),
        {"input": arrange(input)},
        [arrange(out), choices and arrange(choices)],
    )


@kernels.planner("max_pool_backward")
def _(grad_output: Spec, choices: Spec, like: Spec, windows: Windows, out: Spec) -> Kernel:
    loop, arrange = _loop("MaxPoolBackward", windows, choices, out, choices)
    return Kernel(
        lambda grad, choices, like, windows, out: loop(out, grad, choices),
        {"grad_output": arrange(grad_output), "choices": arrange(choices)},
        [arrange(out)],
    )


@kernels.planner("max_pool_select")
def _(input: Spec, choices: Spec, windows: Windows, out: Spec) -> Kernel:
    loop, arrange = _loop("MaxPoolSelect", windows, choices, out, choices)
    return Kernel(
        lambda input, choices, windows, out: loop(out, input, choices),
        {"input": arrange(input), "choices": arrange(choices)},
        [arrange(out)],
    )


@kernels.planner("max_pool_indices")
def _(choices: Spec, windows: Windows, out: Spec) -> Kernel:
    loop, arrange = _loop("MaxPoolIndices", windows, choices, out, choices)
    return Kernel(
        lambda choices, windows, out: loop(out, None, choices), {"choices": arrange(choices)}, [arrange(out)]
    )


def _plan_average(kernel: str, parameter: str, given: Spec, *rest: Any) -> Kernel:
    *_, windows, out = rest
    loop, arrange = _loop(kernel, windows, given, out)
    return Kernel(
        lambda given, *rest: loop(rest[-1], given, None), {parameter: arrange(given)}, [arrange(out)]
    )


for _name in pooling_names("avg_pool{}d", "adaptive_avg_pool{}d"):
    kernels.planner(_name)(partial(_plan_average, "AveragePool", "input"))
    kernels.planner(f"{_name}_backward")(partial(_plan_average, "AveragePoolBackward", "grad_output"))
