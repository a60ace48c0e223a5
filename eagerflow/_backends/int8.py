"""The kernels of the int8 layers, around a backend's convolution of uint8 levels with an int8 weight.

That is called with the levels, the held weight, a scale and a bias for each channel, and the output. Both
images are channels-last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eagerflow._core.dispatch.backends import Kernel, Run, routine
from eagerflow._core.memory.derived import Held
from eagerflow._core.memory.pool import Array, allocator
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Spec

_quantize_levels = routine("quantize_levels")
_quantize_rows, _dequantize_rows = routine("quantize_rows"), routine("dequantize_rows")


def linear(
    plan: Callable[..., Run | None],
    input: Spec,
    weight: Spec,
    scale: Spec,
    sums: Spec,
    bias: Spec | None,
    output: Spec,
) -> Kernel | None:
    """`plan` takes a convolution's input, weight and output, whether it has a bias, and its geometry."""
    features, width = weight.shape
    rows = input.numel // width
    filters = weight.window((*weight.shape, 1), (*weight.strides, 1))
    pointwise = (1,), ((0, 0),), (1,), 1
    product = plan(input.like((1, width, rows)), filters, output.like((1, features, rows)), False, *pointwise)
    if product is None:
        return None
    quantize, dequantize = _quantize_rows(), _dequantize_rows()
    new_levels, new_grids = allocator(input.like((rows, width), uint8)), allocator(input.like((rows, 2)))

    def run(input: Array, weight: Held, scale: Array, sums: Array, bias: Array | None, output: Array) -> None:
        levels, grids = new_levels(), new_grids()
        quantize(input, levels, grids)
        product(levels, weight, scale, None, output)
        dequantize(grids, sums, bias, output)

    dense = {"input": input, "scale": scale, "sums": sums, "bias": bias}
    return Kernel(run, {name: each.like() for name, each in dense.items() if each}, held=["weight"])


def convolution(product: Run, input: Spec, scale: Spec, offset: Spec, output: Spec) -> Kernel:
    """`product` lastly takes the level that stands for zero, with which it pads."""
    quantize, new_levels = _quantize_levels(), allocator(input.like(dtype=uint8).channels_last())

    def run(input: Array, weight: Held, scale: Array, offset: Array, grid: Array, *rest: Any) -> None:
        levels, output, step, zero = new_levels(), rest[-1], grid.item(0), int(grid.item(1))
        finite = quantize(input, step, zero, levels)
        product(levels, weight, scale, offset, output, zero)
        if not finite:
            output[~np.isfinite(input).all(tuple(range(1, input.ndim)))] = np.nan

    inputs = {"input": input.channels_last(), "scale": scale.like(), "offset": offset.like()}
    return Kernel(run, inputs, [output.channels_last()], held=["weight"])
