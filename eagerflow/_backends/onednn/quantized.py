"""int8 products. Both are convolutions of u8 with s8, since those take weights that are packed once."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._core.dispatch.backends import Kernel, routine
from eagerflow._core.memory.derived import Held
from eagerflow._core.memory.pool import Array, allocator
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Ints, Spec

from .api import Alg, Arg, DataType, Prop
from .backend import accepts, onednn
from .conv import _Convolution
from .memory import plain
from .primitive import Primitive

_quantize_levels = routine("quantize_levels")
_quantize_rows, _dequantize_rows = routine("quantize_rows"), routine("dequantize_rows")


def _product(input: Spec, weight: Spec, output: Spec, biased: bool, *geometry: Any) -> Primitive | None:
    """Called with levels, weight, scale, bias and output."""
    convolution = _Convolution(input, weight, output, *geometry)
    if not convolution.expressible or not weight.dense or not accepts(output):
        return None
    levels, result = convolution.input._replace(dtype=DataType.u8), convolution.output
    given, packed = (
        each._replace(dtype=DataType.s8) for each in (convolution.weight, convolution.any_weight)
    )
    scale = plain(output.shape[1:2])
    bias = scale if biased else None
    primitive = Primitive(
        "convolution_forward", Prop.forward_inference, Alg.convolution_direct,
        levels, packed, bias, result, *convolution.window,
        inputs={Arg.SRC: levels, Arg.WEIGHTS: given, Arg.ATTR_SCALES: scale, Arg.BIAS: bias},
        outputs={Arg.DST: result},
        scaled_dims=len(given.shape) - len(result.shape) + 1,
    )  # fmt: skip
    return primitive if primitive.is_optimized() else None


@onednn.planner("int8_linear")
def _linear(
    input: Spec, weight: Spec, scale: Spec, sums: Spec, bias: Spec | None, output: Spec
) -> Kernel | None:
    features, width = weight.shape
    rows = input.numel // width
    filters = weight.window((*weight.shape, 1), (*weight.strides, 1))
    pointwise = (1,), ((0, 0),), (1,), 1
    product = _product(
        input.like((1, width, rows)), filters, output.like((1, features, rows)), False, *pointwise
    )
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


@onednn.planner("int8_conv")
def _conv(
    input: Spec,
    weight: Spec,
    scale: Spec,
    offset: Spec,
    grid: Spec,
    stride: Ints,
    padding: tuple[tuple[int, int], ...],
    dilation: Ints,
    groups: int,
    output: Spec,
) -> Kernel | None:
    # oneDNN pads with level 0. Where another level stands for zero, the levels are framed with it first.
    sizes = list(zip(input.shape[2:], padding))
    frame = input.like((*input.shape[:2], *(size + sum(pair) for size, pair in sizes)), uint8).channels_last()
    inside: Any = (..., *(slice(before, before + size) for size, (before, _) in sizes))
    padding_itself = _product(input, weight, output, True, stride, padding, dilation, groups)
    unpadded = _product(frame, weight, output, True, stride, ((0, 0),) * len(stride), dilation, groups)
    if padding_itself is None or unpadded is None:
        return None
    quantize, pads = _quantize_levels(), frame.shape != input.shape
    new_levels, new_frame = allocator(input.like(dtype=uint8).channels_last()), allocator(frame)

    def run(input: Array, weight: Held, scale: Array, offset: Array, grid: Array, *rest: Any) -> None:
        levels, output, step, zero = new_levels(), rest[-1], grid.item(0), int(grid.item(1))
        finite = quantize(input, step, zero, levels)
        if zero and pads:
            framed = new_frame()
            framed.fill(zero)
            framed[inside] = levels
            unpadded(framed, weight, scale, offset, output)
        else:
            padding_itself(levels, weight, scale, offset, output)
        if not finite:
            output[~np.isfinite(input).all(tuple(range(1, input.ndim)))] = np.nan

    inputs = {"input": input.channels_last(), "scale": scale.like(), "offset": offset.like()}
    return Kernel(run, inputs, [output.channels_last()], held=["weight"])
