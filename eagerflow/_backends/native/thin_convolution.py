"""The input gradient, or transposed convolution, that makes an image of few channels."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import Scratch
from eagerflow._core.memory.pool import Array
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
    if (
        output.dtype is not float32
        or groups != 1
        or dilation != (1, 1)
        or not library.can("fuse_multiply_add")
    ):
        return None
    out_channels, channels, *kernel = weight.shape
    window, before = weight.numel // out_channels, [pair[0] for pair in padding]
    if channels > _MOST_CHANNELS or out_channels < _FEWEST_OUT_CHANNELS or window not in _WINDOWS:
        return None
    if not all(0 <= pad < side and step <= side for pad, step, side in zip(before, stride, kernel)):
        return None
    differentiate = library.function("thin_convolution_backward")
    fields = {
        **dict(zip(("batch", "channels", "height", "width"), output.shape)),
        **dict(zip(("out_channels", "out_height", "out_width"), input.shape[1:])),
        **dict(
            zip(("rows", "columns", "row_step", "column_step", "top", "left"), (*kernel, *stride, *before))
        ),
        **dict(zip(("out_stride", "in_stride", "row_stride", "column_stride"), weight.strides)),
    }

    @lru_cache(8)
    def prepared(threads: int) -> tuple[bytes, Scratch]:
        workers = max(min(threads, input.numel * window // _LEAST_WORK), 1)
        problem = library.record("thin_convolution", "Problem")(**fields, workers=workers)
        return problem, Scratch(4 * library.constant("thin_convolution_scratch_size", problem))

    def run(grad: Array, weight: Array, *rest: Any) -> None:
        threads = team_size()
        differentiate(*prepared(threads), rest[-1], grad, weight, threads)

    return Kernel(run, {"input": input.channels_last()}, [output.channels_last()])
