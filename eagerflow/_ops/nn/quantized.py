"""Products of int8 weights with a float32 input that is rounded to 256 levels. Results are float32.

A value `x` has the level `clamp(round(x / step) + zero, 0, 255)`. `scale` has one factor for each output
channel. Weights must lie within `WEIGHT_LIMIT`. A row or sample that is not finite gives NaN throughout.

Kernels share three routines, which the reference backend defines: `quantize_levels`, `quantize_rows` and
`dequantize_rows`.
"""

from __future__ import annotations

import math
from typing import NoReturn

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values.dtype import float32, int8
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.linalg.matmul import product_work
from eagerflow._ops.nn.conv import FAMILIES, Padding, convolution_work

# Without VNNI, x86 adds neighbouring u8 x s8 products in 16 bits, with saturation: 2 * 255 * 64 just fits.
WEIGHT_LIMIT = 64
# So that a whole sum fits 32 bits.
MOST_TERMS = (2**31 - 1) // (255 * WEIGHT_LIMIT)


def _check(name: str, input: Spec, weight: Spec, *vectors: Spec | None) -> None:
    if input.dtype is not float32:
        raise RuntimeError(f"{name}: expected a float32 input, got {input.dtype}; convert it with .float()")
    if weight.dtype is not int8 or math.prod(weight.shape[1:]) > MOST_TERMS:
        raise RuntimeError(f"{name}: expected an int8 weight with at most {MOST_TERMS} a row, got {weight}")
    for each in vectors:
        if each is not None and (each.dtype is not float32 or each.shape != weight.shape[:1]):
            raise RuntimeError(
                f"{name}: expected float32 scales and biases of shape {weight.shape[:1]}, got {each}; "
                "a quantized model cannot change its dtype"
            )


@op(InPlace.NONE, Kind.OPAQUE, multiply_adds=product_work)
def int8_linear(input: Spec, weight: Spec, scale: Spec, sums: Spec, bias: Spec | None) -> Spec:
    """`linear` with `weight * scale`, whose rows add up to `sums`. Each input row finds its own levels."""
    _check("int8_linear", input, weight, scale, sums, bias)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"int8_linear: expected an input that ends in size {weight.shape[-1]}, got shape {input.shape}"
        )
    return input.like((*input.shape[:-1], weight.shape[0]))


@op(InPlace.NONE, Kind.OPAQUE, multiply_adds=convolution_work)
def int8_conv(
    input: Spec,
    weight: Spec,
    scale: Spec,
    offset: Spec,
    grid: Spec,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
) -> Spec:
    """`convolution(levels, weight) * scale + offset`. `grid` holds step and zero; padding has level zero."""
    _check("int8_conv", input, weight, scale, offset)
    if grid.dtype is not float32 or grid.shape != (2,):
        raise RuntimeError(f"int8_conv: expected a grid of two float32 numbers, got {grid}")
    if input.ndim != weight.ndim:
        raise RuntimeError(f"int8_conv: expected a {weight.ndim}D input, got shape {input.shape}")
    declare = FAMILIES[len(stride)].forward.op.declaration
    output: Spec = declare(input, weight.compact(float32), None, stride, padding, dilation, groups)
    return output


def _no_gradient(grad: Tensor) -> NoReturn:
    raise RuntimeError("a quantized layer has no gradient; train the float model, and quantize it afterwards")


int8_linear.gradients(input=_no_gradient)
int8_conv.gradients(input=_no_gradient)
