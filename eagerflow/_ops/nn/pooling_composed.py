"""Power-average and fractional pooling, and undoing max pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, per_dimension, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn import pooling
from eagerflow._ops.nn.pooling import Sizes, image_size
from eagerflow._ops.reduce.statistics import ready_for_power
from eagerflow._ops.shape.blocks import in_blocks

_AVERAGE: Sequence[Callable[..., Any]] = (pooling.avg_pool1d, pooling.avg_pool2d, pooling.avg_pool3d)
_MAXIMUM: Sequence[Callable[..., Any]] = (pooling.max_pool1d, pooling.max_pool2d, pooling.max_pool3d)


@rounds_once
def _lp_pool(
    rank: int, input: Tensor, p: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    name = f"lp_pool{rank}d"
    require_tensor(name, input)
    kernel = per_dimension(name, "kernel_size", kernel_size, rank)
    if p == 0:
        raise ValueError(f"{name}: norm_type must not be zero")
    if math.isinf(p):
        sign = math.copysign(1, p)
        return _MAXIMUM[rank - 1](input.abs() * sign, kernel, stride, 0, 1, ceil_mode) * sign
    means = _AVERAGE[rank - 1](ready_for_power(p, input)[0].pow(p), kernel, stride, 0, ceil_mode)
    # The mask gives a window of zeros a gradient of zero, where the root's slope is infinite.
    result = means.masked_fill(means == 0, 0).mul(math.prod(kernel)).pow(1 / p)
    return result.to(input.dtype) if input.dtype.is_floating_point else result


@autocasting(Cast.FLOAT32)
def _max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{rank}d"
    pooled = image_size(name, rank, input)
    require_tensor(name, indices, "indices")
    if indices.shape != input.shape or indices.dtype is not dtypes.int64:
        raise RuntimeError(
            f"{name}: expected int64 indices of shape {tuple(input.shape)}, got {indices.dtype} of shape "
            f"{tuple(indices.shape)}"
        )
    kernel = per_dimension(name, "kernel_size", kernel_size, rank)
    steps = kernel if stride is None else per_dimension(name, "stride", stride, rank)
    geometry = zip(pooled, steps, kernel, per_dimension(name, "padding", padding, rank))
    size = usual = tuple((count - 1) * step + taps - 2 * pad for count, step, taps, pad in geometry)
    if output_size is not None:
        given = as_ints(name, output_size)
        size = given[-rank:]
        fits = all(abs(wanted - each) < step for wanted, each, step in zip(size, usual, steps))
        if len(given) not in (rank, input.ndim, rank + 2) or not fits:
            raise ValueError(
                f"{name}: output_size must be less than a stride {steps} from {usual}, got {given}"
            )
    planes = input.shape[:-rank]
    canvas = input.new_zeros(*planes, math.prod(size))
    places, values = indices.flatten(-rank), input.flatten(-rank)
    if values.requires_grad:  # as in PyTorch, each of several elements with one index gets its gradient
        canvas.scatter_add_(-1, places, values)
    canvas.detach().scatter_(-1, places, values.detach())
    return canvas.view(*planes, *size)


@autocasting(Cast.FLOAT32)
def _fractional_max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None,
    output_ratio: float | Sequence[float] | None,
    return_indices: bool,
    samples: Tensor | None,
) -> Any:
    name = f"fractional_max_pool{rank}d"
    size, planes = image_size(name, rank, input), input.shape[:-rank]
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{name}: expected output_size or output_ratio")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
        output_size = [int(length * ratio) for length, ratio in zip(size, ratios, strict=True)]
    kernel = per_dimension(name, "kernel_size", kernel_size, rank)
    counts = per_dimension(name, "output_size", output_size, rank)
    if not all(
        taps > 0 and 0 < count <= length - taps + 1 for length, taps, count in zip(size, kernel, counts)
    ):
        raise RuntimeError(f"{name}: {counts} windows of {kernel} do not fit an input of size {size}")
    if samples is None:
        samples = widened(input.new_empty(*planes, rank)).uniform_()
    samples = (samples[0] if samples.ndim > len(planes) + 1 else samples[: len(input)]).detach()
    samples = widened(samples).reshape(*planes, rank)
    samples = samples.flip(-1) if rank == 2 else samples  # PyTorch's order: (W, H), but (D, H, W)
    values, places = (
        input.detach(),
        arange(math.prod(size), device=input.device).view(size).expand(input.shape),
    )
    for dim in range(-1, -rank - 1, -1):  # innermost first, so that ties go to the first in memory
        length, taps, count = size[dim], kernel[dim], counts[dim]
        step, shift = samples.new_full((), length - taps) / max(count - 1, 1), samples[..., dim, None]
        starts = ((arange(count, device=input.device) + shift) * step).long() - (shift * step).long()
        starts[..., -1] = length - taps
        operands, result = (
            (values, starts.view(*planes, *[1] * (rank - 1), count)),
            values.numel() // length * count,
        )
        chosen = in_blocks(
            _largest_along,
            operands,
            (dim, taps),
            cuts=(None, -1),
            dim=dim,
            temporary=result * taps,
            result=result,
        )
        values, places = values.gather(dim, chosen), places.gather(dim, chosen)
    output = input.flatten(-rank).gather(-1, places.flatten(-rank)).view(places.shape)
    return (output, places) if return_indices else output


def _largest_along(values: Tensor, starts: Tensor, dim: int, taps: int) -> Tensor:
    """Where along `dim` the largest element of each window is."""
    windows = values.movedim(dim, -1).unfold(-1, taps, 1).take_along_dim(starts.unsqueeze(-1), -2)
    return (windows.argmax(-1) + starts).movedim(-1, dim)


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(window ** norm_type) ** (1 / norm_type)` for each window of ([batch,] channels, L)."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(window ** norm_type) ** (1 / norm_type)` for each window of ([batch,] channels, H, W)."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(window ** norm_type) ** (1 / norm_type)` for each window of ([batch,] channels, D, H, W)."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each element of `input` back where `max_pool1d` found it."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each element of `input` back where `max_pool2d` found it."""
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each element of `input` back where `max_pool3d` found it."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`max_pool2d` with random strides that give `output_size`, or `output_ratio` of the input's size."""
    return _fractional_max_pool(
        2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples
    )


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`max_pool3d` with random strides that give `output_size`, or `output_ratio` of the input's size."""
    return _fractional_max_pool(
        3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples
    )
