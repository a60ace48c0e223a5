"""Power-average and fractional pooling, and undoing max pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, per_dimension, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn import pooling
from eagerflow._ops.nn.pooling import Sizes, image_size
from eagerflow._ops.reduce.statistics import ready_for_power
from eagerflow._ops.shape.blocks import in_blocks

_FEW_ELEMENTS = 2048  # float64 costs them less than a look at their range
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
    brief = input.dtype is dtypes.float32 and input.numel() <= _FEW_ELEMENTS
    base = input.double() if brief else ready_for_power(p, input)[0]
    means = _AVERAGE[rank - 1](base.pow(p), kernel, stride, 0, ceil_mode)
    # A window of zeros gets a gradient of zero, where the root's slope is infinite.
    if is_differentiated(means):
        means = means.masked_fill(means == 0, 0)
    result = means.mul(math.prod(kernel)).pow(1 / p)
    return result.to(input.dtype) if input.dtype.is_floating_point else result


@op(InPlace.NONE, Kind.LINEAR, on_complex=OnComplex.AS_WRITTEN)
def _unpool(input: Spec, indices: Spec, size: Ints, adds: bool, name: str) -> Spec:
    """Images of zeros, with each element put or added at its flat index."""
    return input.like((*input.shape[: -len(size)], *size))


@_unpool.gradient("input")
def _(grad: Tensor, indices: Tensor, size: Ints) -> Tensor:
    """As in PyTorch, each of several elements with one index gets its gradient."""
    return grad.flatten(-len(size)).gather(-1, indices.flatten(-len(size))).view(indices.shape)


@_unpool.composition
def _(input: Tensor, indices: Tensor, size: Ints, adds: bool, name: str) -> Tensor:
    planes = input.shape[: -len(size)]
    canvas = input.new_zeros(*planes, math.prod(size))
    places, values = indices.flatten(-len(size)), input.flatten(-len(size))
    if adds or is_differentiated(values):
        canvas.scatter_add_(-1, places, values)
    if not adds:
        canvas.detach().scatter_(-1, places, values.detach())
    return canvas.view(*planes, *size)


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
    return _unpool(input, indices, size, False, name)


@autocasting(Cast.FLOAT32)
def _fractional(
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
        dtype = dtypes.float32 if input.dtype in dtypes.HALVES else input.dtype
        samples = input.new_empty(*planes, rank, dtype=dtype).uniform_()
    else:
        samples = (samples[0] if samples.ndim > len(planes) + 1 else samples[: len(input)]).detach()
        samples = widened(samples).reshape(*planes, rank)
    output, indices = _fractional_max_pool(input, samples, kernel, counts)
    return (output, indices) if return_indices else output


@op(InPlace.NONE, Kind.OPAQUE, outputs=("output", "indices"), moves=True, on_complex=OnComplex.REFUSE)
def _fractional_max_pool(input: Spec, samples: Spec, kernel: Ints, counts: Ints) -> tuple[Spec, Spec]:
    output = input.like((*input.shape[: -len(counts)], *counts))
    return output, output.like(dtype=dtypes.int64)


@_fractional_max_pool.gradient("input")
def _(grad: Tensor, indices: Tensor, input_spec: Spec, kernel: Ints) -> Tensor:
    return _unpool(grad, indices, input_spec.shape[-len(kernel) :], True, "fractional_max_pool")


@_fractional_max_pool.composition
def _(input: Tensor, samples: Tensor, kernel: Ints, counts: Ints) -> tuple[Tensor, Tensor]:
    rank = len(kernel)
    size, planes = input.shape[-rank:], input.shape[:-rank]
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
    return output, places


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
    return _fractional(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`max_pool3d` with random strides that give `output_size`, or `output_ratio` of the input's size."""
    return _fractional(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)
