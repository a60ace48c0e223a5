"""Max and average pooling, sliding and adaptive, over one to three dimensions.

Once its choices are made, max pooling is linear, as averaging is. Each backward op is a transpose, whose
own gradient is the linear map again, so all are differentiable to any order. Kernels get batched tensors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import OpFunction, op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import CACHE_SIZE, Ints, Layout, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.pooling import Axis, Windows, pooling_names
from eagerflow._ops.arguments import as_ints, per_dimension, require_tensor
from eagerflow._ops.nn.images import image_like

Sizes: TypeAlias = int | Sequence[int]
OutputSize: TypeAlias = int | Sequence[int | None]
_LARGEST_ARGUMENT = 2**31 - 1


def _pooled(input: Spec, windows: Windows) -> Spec:
    return image_like(input, (*input.shape[:2], *(axis.windows for axis in windows)))


@op(InPlace.NONE, Kind.LINEAR)
def _max_pool_select(input: Spec, choices: Spec, windows: Windows) -> Spec:
    """The elements that an earlier pooling chose."""
    return _pooled(input, windows)


@op(InPlace.NONE, Kind.LINEAR)
def _max_pool_backward(grad_output: Spec, choices: Spec, like: Layout, windows: Windows) -> Spec:
    return image_like(like, like.shape)


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def _max_pool_indices(choices: Spec, windows: Windows) -> Spec:
    """Places within windows as places within the flattened image."""
    return choices.compact(dtypes.int64)


_max_pool_select.gradients(input=(_max_pool_backward, "choices", "input_spec", "windows"))
_max_pool_backward.gradients(grad_output=(_max_pool_select, "choices", "windows"))


def _cast_of(name: str) -> Cast | None:
    """As in PyTorch, autocast pools volumes in float32."""
    return Cast.FLOAT32 if name.endswith("3d") else None


def _declare_max(name: str) -> OpFunction:
    @op(InPlace.NONE, Kind.OPAQUE, name=name, outputs=("output", "choices"), autocast=_cast_of(name))
    def forward(input: Spec, windows: Windows, keep_choices: bool) -> tuple[Spec, Spec | None]:
        if input.dtype is dtypes.bool_:
            raise RuntimeError(f"{name}: expected numbers, got a bool tensor; convert it with .float()")
        output = _pooled(input, windows)
        places = math.prod(axis.widest for axis in windows)
        dtype = dtypes.uint8 if places <= 2**8 else dtypes.int32 if places < 2**31 else dtypes.int64
        return output, output.compact(dtype) if keep_choices else None

    forward.gradients(input=(_max_pool_backward, "choices", "input_spec", "windows"))
    return forward


def _declare_average(name: str) -> OpFunction:
    @op(InPlace.NONE, Kind.LINEAR, name=name, autocast=_cast_of(name))
    def forward(input: Spec, windows: Windows) -> Spec:
        if not input.dtype.is_floating_point and input.dtype is not dtypes.int64:
            raise RuntimeError(f"{name}: expected floats, got {input.dtype}; convert with .float()")
        return _pooled(input, windows)

    @op(InPlace.NONE, Kind.LINEAR, name=f"{name}_backward")
    def backward(grad_output: Spec, like: Layout, windows: Windows) -> Spec:
        return image_like(like, like.shape)

    forward.gradients(input=(backward, "input_spec", "windows"))
    backward.gradients(grad_output=(forward, "windows"))
    return forward


_MAX = {name: _declare_max(name) for name in pooling_names("max_pool{}d", "adaptive_max_pool{}d")}
_AVERAGE = {name: _declare_average(name) for name in pooling_names("avg_pool{}d", "adaptive_avg_pool{}d")}


def image_size(name: str, rank: int, input: Tensor) -> Ints:
    require_tensor(name, input)
    shape = input._ef_memory.spec.shape
    if len(shape) not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"{name}: expected a {rank + 1}D (unbatched) or {rank + 2}D (batched) input, got shape {shape}"
        )
    if 0 in shape[-rank - (not name.startswith("adaptive")) :]:
        raise RuntimeError(f"{name}: only the batch may be empty, got input shape {shape}")
    return shape[-rank:]


@lru_cache(CACHE_SIZE)
def _sliding_windows(
    name: str,
    size: Ints,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Windows:
    for parameter, values in (("kernel_size", kernel), ("stride", stride), ("dilation", dilation)):
        if min(values) < 1 or max(values) > _LARGEST_ARGUMENT:
            raise RuntimeError(f"{name}: {parameter} must be greater than zero and below 2**31, got {values}")
    if any(not 0 <= pad <= taps // 2 for pad, taps in zip(padding, kernel)):
        raise RuntimeError(
            f"{name}: padding should be at least 0 and at most half of kernel size {kernel}, got {padding}"
        )
    if divisor is not None and not 0 < abs(divisor) < 2**63:
        raise RuntimeError(f"{name}: divisor_override must be a non-zero int64, got {divisor}")
    axes: list[Axis] = []
    for length, taps, step, pad, gap in zip(size, kernel, stride, padding, dilation):
        room = length + 2 * pad - (taps - 1) * gap - 1
        count = (room + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (count - 1) * step >= length + pad:  # no window may start in the far padding
            count -= 1
        if count < 1:
            raise RuntimeError(
                f"{name}: output size is too small: a kernel of {kernel} with dilation {dilation} does not "
                f"fit an input of size {size} with padding {padding}; use a larger input or a smaller kernel"
            )
        share = 0 if divisor is None else 1 if axes else divisor
        axes.append(Axis(length, count, taps, step, pad, gap, count_include_pad and any(padding), share))
    return tuple(axes)


def _sliding(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    count_include_pad: bool = False,
    divisor: int | None = None,
) -> Windows:
    kernel = per_dimension(name, "kernel_size", kernel_size, rank)
    no_stride = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    return _sliding_windows(
        name,
        image_size(name, rank, input),
        kernel,
        kernel if no_stride else per_dimension(name, "stride", stride, rank),
        per_dimension(name, "padding", padding, rank),
        per_dimension(name, "dilation", dilation, rank),
        bool(ceil_mode),
        bool(count_include_pad),
        None if divisor is None else per_dimension(name, "divisor_override", divisor, 1)[0],
    )


def _adaptive(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Windows:
    size = image_size(name, rank, input)
    given = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * rank
    if len(given) == rank:
        counts = as_ints(name, [length if each is None else each for length, each in zip(size, given)])
        if len(counts) == rank and min(counts) >= 0:
            return tuple(map(Axis, size, counts))
    raise RuntimeError(f"{name}: output_size must be one size or {rank}, none negative, got {output_size}")


def _maximum(name: str, input: Tensor, windows: Windows, return_indices: bool) -> Any:
    batch = input.unsqueeze(0) if input.ndim == len(windows) + 1 else input
    keep_choices = bool(return_indices) or is_differentiated(batch)
    output, choices = _MAX[name](batch, windows, keep_choices)
    if not return_indices:
        return output if batch is input else output.squeeze(0)
    indices = _max_pool_indices(choices, windows)
    return (output, indices) if batch is input else (output.squeeze(0), indices.squeeze(0))


def _average(name: str, input: Tensor, windows: Windows) -> Tensor:
    if input.ndim == len(windows) + 1:
        return _AVERAGE[name](input.unsqueeze(0), windows).squeeze(0)
    return _AVERAGE[name](input, windows)


@public(method=False)
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, L), and with `return_indices` its position."""
    windows = _sliding("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum("max_pool1d", input, windows, return_indices)


@public(method=False)
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, H, W), and with `return_indices` its flat index."""
    windows = _sliding("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum("max_pool2d", input, windows, return_indices)


@public(method=False)
@autocasting(Cast.FLOAT32)
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for ([batch,] channels, D, H, W)."""
    windows = _sliding("max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum("max_pool3d", input, windows, return_indices)


@public(method=False)
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of ([batch,] channels, L)."""
    windows = _sliding("avg_pool1d", 1, input, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    return _average("avg_pool1d", input, windows)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, H, W), or its sum over `divisor_override`."""
    options = ceil_mode, count_include_pad, divisor_override
    windows = _sliding("avg_pool2d", 2, input, kernel_size, stride, padding, 1, *options)
    return _average("avg_pool2d", input, windows)


@autocasting(Cast.FLOAT32)
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` for ([batch,] channels, D, H, W)."""
    options = ceil_mode, count_include_pad, divisor_override
    windows = _sliding("avg_pool3d", 3, input, kernel_size, stride, padding, 1, *options)
    return _average("avg_pool3d", input, windows)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover ([batch,] channels, L) evenly."""
    name = "adaptive_max_pool1d"
    return _maximum(name, input, _adaptive(name, 1, input, output_size), return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of windows that cover ([batch,] channels, H, W) evenly. A size of None keeps the input's."""
    name = "adaptive_max_pool2d"
    return _maximum(name, input, _adaptive(name, 2, input, output_size), return_indices)


@autocasting(Cast.FLOAT32)
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for ([batch,] channels, D, H, W)."""
    name = "adaptive_max_pool3d"
    return _maximum(name, input, _adaptive(name, 3, input, output_size), return_indices)


@public(method=False)
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover ([batch,] channels, L) evenly."""
    name = "adaptive_avg_pool1d"
    return _average(name, input, _adaptive(name, 1, input, output_size))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of windows that cover ([batch,] channels, H, W) evenly. A size of None keeps the input's."""
    name = "adaptive_avg_pool2d"
    return _average(name, input, _adaptive(name, 2, input, output_size))


@autocasting(Cast.FLOAT32)
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` for ([batch,] channels, D, H, W)."""
    name = "adaptive_avg_pool3d"
    return _average(name, input, _adaptive(name, 3, input, output_size))
