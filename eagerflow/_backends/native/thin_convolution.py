"""The input gradient, or transposed convolution, that makes an image of few channels."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec

_MOST_CHANNELS = 6
_FEWEST_OUT_CHANNELS = 16
_WINDOWS = range(8, 1024)  # elements; a smaller one leaves vectors empty, and a larger one leaves the cache
_LEAST_WORK = 1 << 18  # multiply-adds that repay a thread


@native.planner("conv2d_backward_input", "conv_transpose2d")
def _(
    input: Spec,
    weight: Spec,
    size: Ints,
    stride: Ints,
    padding: Any,
    dilation: Ints,
    groups: int,
    output: Spec,
) -> Kernel | None:
    if output.dtype is not float32 or library.isa() == "baseline" or groups != 1 or dilation != (1, 1):
        return None
    out_channels, channels, *kernel = weight.shape
    window, before = weight.numel // out_channels, [pair[0] for pair in padding]
    if channels > _MOST_CHANNELS or out_channels < _FEWEST_OUT_CHANNELS or window not in _WINDOWS:
        return None
    if not all(0 <= pad < side and step <= side for pad, step, side in zip(before, stride, kernel)):
        return None
    differentiate = library.function("thin_convolution_backward")
    shapes = output.shape[0], *output.shape[2:], channels, *input.shape[2:], out_channels

    @lru_cache(8)
    def prepared(threads: int) -> tuple[bytes, Any]:
        workers = max(min(threads, input.numel * window // _LEAST_WORK), 1)
        problem = struct.pack("18q", *shapes, *kernel, *stride, *before, *weight.strides, workers)
        floats = library.function("thin_convolution_scratch_size")(problem)
        return problem, allocator(output.like((floats,)))

    def run(grad: Array, weight: Array, *rest: Any) -> None:
        threads = team_size()
        problem, allocate = prepared(threads)
        scratch = allocate()
        differentiate(problem, address(scratch), address(rest[-1]), address(grad), address(weight), threads)

    return Kernel(run, {"input": input.channels_last()}, [output.channels_last()])
