"""int8 products. Both are convolutions of u8 with s8, since those take weights that are packed once."""

from __future__ import annotations

from typing import Any

from eagerflow._backends import int8
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, allocator
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Ints, Spec

from .api import Alg, Arg, DataType, Prop
from .backend import accepts, onednn
from .conv import _Convolution
from .memory import plain
from .primitive import Primitive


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
def _linear(*specs: Any) -> Kernel | None:
    return int8.linear(_product, *specs)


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
    pads, new_frame = frame.shape != input.shape, allocator(frame)

    def product(levels: Array, *rest: Any) -> None:
        *operands, zero = rest
        if zero and pads:
            framed = new_frame()
            framed.fill(zero)
            framed[inside] = levels
            unpadded(framed, *operands)
        else:
            padding_itself(levels, *operands)

    return int8.convolution(product, input, scale, offset, output)
