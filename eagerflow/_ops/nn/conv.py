"""Convolutions and transposed convolutions over one to three dimensions.

A convolution and its two gradients are bilinear, and each one's gradients are the other two, so the
three are differentiable to any order. A transposed convolution is the gradient for the input.

Kernels get batched tensors, and the convolution's `stride`, `padding`, `dilation` and `groups`.
`padding` has a (before, after) pair for each dimension; a negative `after` leaves input unread.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from eagerflow._core.dispatch.api import FUNCTIONS, public
from eagerflow._core.dispatch.declaration import OpFunction, op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values.dtype import HALVES, float32
from eagerflow._core.values.spec import Ints, Layout, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import per_dimension, require_tensor
from eagerflow._ops.linalg import long_sums
from eagerflow._ops.linalg.matmul import check_factor_dtypes

Padding: TypeAlias = tuple[tuple[int, int], ...]
PerDim: TypeAlias = int | Sequence[int]


def _check_geometry(
    name: str, weight: Spec, stride: Ints, padding: Padding, dilation: Ints, groups: int
) -> None:
    before = tuple(each for each, _ in padding)
    for parameter, values, least in (
        ("stride", stride, 1),
        ("dilation", dilation, 1),
        ("padding", before, 0),
    ):
        if min(values) < least:
            raise RuntimeError(f"{name}: expected a {parameter} of at least {least}, got {values}")
    if 0 in weight.shape[:1] + weight.shape[2:]:
        raise RuntimeError(f"{name}: expected a weight that is not empty, got shape {weight.shape}")
    if groups < 1 or weight.shape[0] % groups:
        raise RuntimeError(
            f"{name}: groups must be positive and divide size 0 of weight {weight.shape}, got {groups}"
        )


def _check_input(name: str, input: Spec, channels: int) -> None:
    if input.shape[1] != channels:
        raise RuntimeError(
            f"{name}: weight expects {channels} input channels, got {input.shape[1]} "
            f"(input shape {input.shape}); set in_channels={input.shape[1]}"
        )
    if 0 in input.shape[2:] and input.shape[0]:
        raise RuntimeError(f"{name}: only the batch may be empty, got input shape {input.shape}")


def _check_bias(name: str, shape: Ints, channels: int) -> None:
    if shape != (channels,):
        raise RuntimeError(
            f"{name}: expected a bias of shape ({channels},), one for each output channel, got {tuple(shape)}"
        )


def _result(shape: Ints, *operands: Spec) -> Spec:
    """As in PyTorch, the result shows itself channels-last if an operand does."""
    result = operands[0].like(shape)
    for each in operands:
        shown = each.plain
        if each.ndim > 3 and not shown.contiguous and shown.laid_out_as(each.channels_last()):
            return result.window(shape, result.channels_last().strides)
    return result


def convolution_work(output: Spec, input: Spec, weight: Spec, *rest: object) -> int:
    return output.numel * weight.numel // (weight.shape[0] or 1)


def _declare_forward(name: str) -> OpFunction:
    @op(
        InPlace.NONE,
        Kind.OPAQUE,
        name=name,
        autocast=Cast.LOWER,
        long_sum=long_sums.CONVOLUTION,
        multiply_adds=convolution_work,
    )
    def forward(
        input: Spec,
        weight: Spec,
        bias: Spec | None,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
    ) -> Spec:
        _check_geometry(name, weight, stride, padding, dilation, groups)
        check_factor_dtypes(name, input, weight, bias)
        _check_input(name, input, weight.shape[1] * groups)
        if bias is not None:
            _check_bias(name, bias.shape, weight.shape[0])
        padded = tuple(size + sum(pair) for size, pair in zip(input.shape[2:], padding))
        extent = tuple((size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation))
        if any(map(operator.lt, padded, extent)):
            raise RuntimeError(
                f"{name}: kernel size {extent} can't be greater than the padded input size {padded}; "
                "use a larger input or more padding"
            )
        size = tuple((whole - part) // step + 1 for whole, part, step in zip(padded, extent, stride))
        return _result((input.shape[0], weight.shape[0], *size), input, weight)

    return forward


def _declare_backward_input(name: str, autocast: Cast | None = None, unrounded: bool = False) -> OpFunction:
    """An `unrounded` op takes half precision and gives float32, to which only a bias is then added."""

    @op(
        InPlace.NONE,
        Kind.LINEAR,
        name=name + "_unrounded" * unrounded,
        kernel=name,
        unrounded=unrounded,
        autocast=autocast,
        long_sum=long_sums.TRANSPOSED,
        multiply_adds=lambda output, input, weight, *rest: convolution_work(input, output, weight),
    )
    def backward_input(
        input: Spec, weight: Spec, size: Ints, stride: Ints, padding: Padding, dilation: Ints, groups: int
    ) -> Spec:
        _check_geometry(name, weight, stride, padding, dilation, groups)
        check_factor_dtypes(name, input, weight)
        _check_input(name, input, weight.shape[0])
        if min(size) < 1 and input.shape[0]:
            raise RuntimeError(f"{name}: the output size would be {size}; use a larger input or less padding")
        result = _result((input.shape[0], weight.shape[1] * groups, *size), input, weight)
        return result.compact(float32) if unrounded else result

    return backward_input


def _declare_backward_weight(name: str) -> OpFunction:
    @op(
        InPlace.NONE,
        Kind.LINEAR,
        name=name,
        long_sum=long_sums.WEIGHT_GRADIENT,
        multiply_adds=lambda weight, grad, input, *rest: convolution_work(grad, input, weight),
    )
    def backward_weight(
        grad_output: Spec,
        input: Spec,
        like: Layout,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
    ) -> Spec:
        return like.plain.compact()

    return backward_weight


class _Family(NamedTuple):
    forward: OpFunction
    transposed: OpFunction
    unrounded: OpFunction
    backward_input: OpFunction
    backward_weight: OpFunction


def _declare_family(rank: int) -> _Family:
    forward = _declare_forward(f"conv{rank}d")
    backward_input = _declare_backward_input(f"conv{rank}d_backward_input")
    transposed = _declare_backward_input(f"conv_transpose{rank}d", Cast.LOWER)
    unrounded = _declare_backward_input(f"conv_transpose{rank}d", unrounded=True)
    backward_weight = _declare_backward_weight(f"conv{rank}d_backward_weight")

    forward.gradients(
        input=lambda grad, weight, input_spec, stride, padding, dilation, groups: backward_input(
            grad, weight, input_spec.shape[2:], stride, padding, dilation, groups
        ),
        weight=(backward_weight, "input", "weight_spec", "stride", "padding", "dilation", "groups"),
        bias=lambda grad: grad.sum((0, *range(2, rank + 2))),
    )
    for each in (backward_input, transposed, unrounded):
        each.gradients(
            input=lambda grad, weight, stride, padding, dilation, groups: forward(
                grad.to(weight.dtype), weight, None, stride, padding, dilation, groups
            ),
            weight=lambda grad, input, weight_spec, stride, padding, dilation, groups: backward_weight(
                input, grad.to(input.dtype), weight_spec, stride, padding, dilation, groups
            ),
        )
    backward_weight.gradients(
        grad_output=lambda grad, input, stride, padding, dilation, groups: forward(
            input, grad, None, stride, padding, dilation, groups
        ),
        input=lambda grad, grad_output, input_spec, stride, padding, dilation, groups: backward_input(
            grad_output, grad, input_spec.shape[2:], stride, padding, dilation, groups
        ),
    )
    return _Family(forward, transposed, unrounded, backward_input, backward_weight)


FAMILIES = {rank: _declare_family(rank) for rank in (1, 2, 3)}


def _check_tensors(name: str, rank: int, input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    require_tensor(name, input)
    require_tensor(name, weight, "weight")
    if bias is not None:
        require_tensor(name, bias, "bias")
    if input.ndim not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"{name}: expected a {rank + 1}D (unbatched) or {rank + 2}D (batched) input, "
            f"got shape {tuple(input.shape)}"
        )
    if weight.ndim != rank + 2:
        raise RuntimeError(f"{name}: expected a {rank + 2}D weight, got shape {tuple(weight.shape)}")


def _named_padding(name: str, padding: str, kernel: Ints, stride: Ints, dilation: Ints) -> Padding:
    if padding == "valid":
        return ((0, 0),) * len(kernel)
    if padding != "same":
        raise RuntimeError(f"{name}: expected padding to be ints, 'same' or 'valid', got {padding!r}")
    if max(stride) > 1:
        raise RuntimeError(f"{name}: padding='same' needs a stride of 1, got {stride}; give padding as ints")
    totals = [(size - 1) * gap for size, gap in zip(kernel, dilation)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _by_parts(
    convolve: Any, rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor:
    """A complex convolution as four real ones. Three would lose a small part beside a large one."""
    check_factor_dtypes(
        "convolution", *(each._ef_memory.spec for each in (input, weight, bias) if each is not None)
    )
    real, imaginary = (None, None) if bias is None else (bias.real, bias.imag)
    (a, b), (c, d) = (input.real, input.imag), (weight.real, weight.imag)
    result: Tensor = FUNCTIONS["complex"](
        convolve(rank, a, c, real, *rest) - convolve(rank, b, d, None, *rest),
        convolve(rank, a, d, imaginary, *rest) + convolve(rank, b, c, None, *rest),
    )
    return result


def _convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDim,
    padding: PerDim | str,
    dilation: PerDim,
    groups: int,
) -> Tensor:
    forward = FAMILIES[rank].forward
    name = forward.__name__
    _check_tensors(name, rank, input, weight, bias)
    if input.dtype.is_complex:
        return _by_parts(_convolve, rank, input, weight, bias, stride, padding, dilation, groups)
    stride = per_dimension(name, "stride", stride, rank)
    dilation = per_dimension(name, "dilation", dilation, rank)
    if isinstance(padding, str):
        pairs = _named_padding(name, padding, weight.shape[2:], stride, dilation)
    else:
        padding = per_dimension(name, "padding", padding, rank)
        pairs = tuple(zip(padding, padding))
    groups = operator.index(groups)
    if input.ndim == rank + 1:
        return forward(input.unsqueeze(0), weight, bias, stride, pairs, dilation, groups).squeeze(0)
    return forward(input, weight, bias, stride, pairs, dilation, groups)


def _convolve_transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDim,
    padding: PerDim,
    output_padding: PerDim,
    groups: int,
    dilation: PerDim,
) -> Tensor:
    transposed = FAMILIES[rank].transposed
    name = transposed.__name__
    _check_tensors(name, rank, input, weight, bias)
    if input.dtype.is_complex:
        settings = stride, padding, output_padding, groups, dilation
        return _by_parts(_convolve_transposed, rank, input, weight, bias, *settings)
    stride = per_dimension(name, "stride", stride, rank)
    dilation = per_dimension(name, "dilation", dilation, rank)
    padding = per_dimension(name, "padding", padding, rank)
    output_padding = per_dimension(name, "output_padding", output_padding, rank)
    groups = operator.index(groups)
    size, pairs = [], []
    for length, kernel, step, pad, gap, extra in zip(
        input.shape[-rank:], weight.shape[2:], stride, padding, dilation, output_padding
    ):
        if extra and not 0 < extra < max(step, gap):
            raise RuntimeError(
                f"{name}: output_padding must be at least 0 and smaller than either stride or dilation, "
                f"got {output_padding} with stride {stride} and dilation {dilation}"
            )
        size.append((length - 1) * step - 2 * pad + (kernel - 1) * gap + 1 + extra)
        pairs.append((pad, pad if extra < step else pad - extra))
    batch = input.unsqueeze(0) if input.ndim == rank + 1 else input
    arguments = (batch, weight, tuple(size), stride, tuple(pairs), dilation, groups)
    if bias is None:
        output = transposed(*arguments)
    else:
        check_factor_dtypes(name, weight._ef_memory.spec, bias._ef_memory.spec)
        _check_bias(name, bias.shape, weight.shape[1] * groups)
        product = FAMILIES[rank].unrounded if weight.dtype in HALVES else transposed
        output = product(*arguments).add(bias.view(bias.shape + (1,) * rank)).to(weight.dtype)
    return output if batch is input else output.squeeze(0)


@public(method=False)
@autocasting(Cast.LOWER)
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve ([batch,] in_channels, L) with (out_channels, in_channels / groups, *kernel)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


@public(method=False)
@autocasting(Cast.LOWER)
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve ([batch,] in_channels, H, W) with (out_channels, in_channels / groups, *kernel)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@public(method=False)
@autocasting(Cast.LOWER)
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve ([batch,] in_channels, D, H, W) with (out_channels, in_channels / groups, *kernel)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


@public(method=False)
@autocasting(Cast.LOWER)
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight of shape (in_channels, out_channels / groups, *kernel)."""
    return _convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public(method=False)
@autocasting(Cast.LOWER)
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight of shape (in_channels, out_channels / groups, *kernel)."""
    return _convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public(method=False)
@autocasting(Cast.LOWER)
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight of shape (in_channels, out_channels / groups, *kernel)."""
    return _convolve_transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
