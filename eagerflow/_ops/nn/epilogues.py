"""Products and convolutions that finish each block of their result while it is in the cache.

A graph's passes put these in place of several ops, for inference. Half precision is rounded once, at the end.
`other` is added to the product or multiplies it, as `combine` says, and lies as the result does, in `layout`.
`activation` names a pointwise op of one tensor and up to two numbers, `first` and `second`.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from eagerflow._core.dispatch.declaration import OpFunction, op
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import OPS, Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Layout, Operand, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.linalg.matmul import linear, product_work
from eagerflow._ops.nn.conv import Padding, convolution_work


@cache
def _declared(name: str) -> KernelOp:
    for each in OPS:
        if each.name == name and isinstance(each, KernelOp):
            return each
    raise ValueError(f"expected the name of an op, got {name!r}")


def _checked(
    name: str, product: Spec, other: Spec | None, combine: str, activation: str | None, layout: Spec
) -> Spec:
    if combine not in ("add", "mul"):
        raise ValueError(f"{name}: expected combine to be 'add' or 'mul', got {combine!r}")
    if activation is not None:
        applied = _declared(activation)
        if applied.kind is not Kind.POINTWISE or len(applied.parameters) > 3:
            raise ValueError(f"{name}: expected a pointwise activation of up to 3 operands, got {activation}")
    for parameter, spec in (("other", other), ("layout", layout)):
        if spec is not None and spec.like() is not product.like():
            raise RuntimeError(f"{name}: expected {parameter} like the product, {product}, got {spec}")
    if not layout.dense:
        raise RuntimeError(f"{name}: expected a layout with no gaps or overlaps, got {layout}")
    return layout


def _finished(sums: Tensor, other: Tensor | None, numbers: Any, combine: str, activation: str | None) -> Any:
    if other is not None:
        sums = sums + other if combine == "add" else sums * other
    if activation is None:
        return sums
    applied = _declared(activation)
    return applied.function(sums, *numbers[: len(applied.parameters) - 1])


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False, multiply_adds=product_work)
def finished_linear(
    input: Spec,
    weight: Spec,
    bias: Spec | None,
    other: Spec | None,
    first: Operand,
    second: Operand,
    combine: str,
    activation: str | None,
    layout: Layout,
) -> Spec:
    """`activation(linear(input, weight, bias) <combine> other, first, second)`."""
    product = linear.op.declaration(input, weight, bias)
    return _checked("finished_linear", product, other, combine, activation, layout)


@finished_linear.composition
def _(input: Tensor, weight: Tensor, bias: Tensor | None, other: Tensor | None, *rest: Any) -> Tensor:
    first, second, combine, activation, layout = rest
    sums = linear(widened(input), widened(weight), widened(bias))
    return _finished(sums, other, (first, second), combine, activation).to(layout.dtype).detach()


def _declare_convolution(rank: int) -> OpFunction:
    name, plain = f"finished_conv{rank}d", _declared(f"conv{rank}d")

    @op(InPlace.NONE, Kind.OPAQUE, name=name, differentiable=False, multiply_adds=convolution_work)
    def finished(
        input: Spec,
        weight: Spec,
        scale: Spec | None,
        shift: Spec | None,
        other: Spec | None,
        first: Operand,
        second: Operand,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        combine: str,
        activation: str | None,
        layout: Layout,
    ) -> Spec:
        """`activation((convolution * scale + shift) <combine> other, first, second)`."""
        if not input.ndim == weight.ndim == rank + 2:
            raise RuntimeError(f"{name}: expected {rank + 2}D operands, got {input.shape} and {weight.shape}")
        product = plain.declaration(input, weight, None, stride, padding, dilation, groups)
        for each in (scale, shift):
            if each is not None and (each.shape != weight.shape[:1] or each.dtype is not float32):
                raise RuntimeError(f"{name}: expected a float32 for each of the channels, got {each}")
        return _checked(name, product, other, combine, activation, layout)

    @finished.composition
    def _(input: Tensor, weight: Tensor, scale: Tensor | None, shift: Tensor | None, *rest: Any) -> Tensor:
        other, first, second, *geometry, combine, activation, layout = rest
        sums = plain.function(widened(input), widened(weight), None, *geometry)
        if scale is not None:
            sums = sums * scale.view(-1, *[1] * rank)
        if shift is not None:
            sums = sums + shift.view(-1, *[1] * rank)
        return _finished(sums, other, (first, second), combine, activation).to(layout.dtype).detach()

    return finished


finished_conv1d, finished_conv2d = _declare_convolution(1), _declare_convolution(2)


@op(InPlace.NONE, Kind.OPAQUE, outputs=("scale", "shift"), differentiable=False)
def batch_norm_factors(
    mean: Spec, variance: Spec, weight: Spec | None, bias: Spec | None, conv_bias: Spec | None, eps: float
) -> tuple[Spec, Spec]:
    """The float32 `scale` and `shift` that make `x * scale + shift` the batch norm of `x + conv_bias`."""
    for each in (mean, variance, weight, bias, conv_bias):
        if each is not None and (each.shape != (mean.numel,) or not each.dtype.is_floating_point):
            raise RuntimeError(f"batch_norm_factors: expected {mean.numel} floats in a vector, got {each}")
    return mean.like(dtype=float32), mean.like(dtype=float32)


@batch_norm_factors.composition
def _(mean: Tensor, variance: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    weight, bias, conv_bias, eps = rest
    scale = (variance.double() + eps).rsqrt()
    if weight is not None:
        scale = scale * weight
    shift = (-mean.double() if conv_bias is None else conv_bias.double() - mean) * scale
    return scale.float().detach(), (shift if bias is None else shift + bias).float().detach()
