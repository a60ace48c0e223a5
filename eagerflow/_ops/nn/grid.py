"""Sampling images at arbitrary coordinates, and moving pixels between channels and space."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.nn.embedding import embedding
from eagerflow._ops.nn.images import image_like
from eagerflow._ops.pointwise.activation import hardtanh
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.blocks import pulled_back
from eagerflow._ops.shape.pad import pad

How: TypeAlias = tuple[str, str, bool]  # the mode, the padding mode, and whether corners are aligned


def _brought_inside(places: Tensor, size: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return places
    low, span = (0.0, size - 1) if aligned else (-0.5, size)
    if padding_mode == "reflection" and span:
        folded = (places - low).abs().fmod(2 * span)
        places = select_where(folded < span, folded, 2 * span - folded) + low
    return hardtanh(places, 0, size - 1)


def _taps(
    coordinates: Tensor, size: int, mode: str, padding_mode: str, aligned: bool
) -> list[tuple[Tensor, Tensor]]:
    """The positions that one axis reads, and their weights."""
    places = (coordinates + 1) * ((size - 1) / 2) if aligned else (coordinates + 1) * (size / 2) - 0.5
    if mode != "bicubic":
        places = _brought_inside(places, size, padding_mode, aligned)
    if mode == "nearest":
        return [(places.detach().round(), places.round().clamp(1, 1))]  # a weight of 1 with no slope
    first = places.detach().floor()
    after = places - first
    before = 1 - after
    if mode == "bilinear":
        return [(first, before), (first + 1, after)]
    near = [(1.25 * each - 2.25) * each * each + 1 for each in (after, before)]
    weights = [-0.75 * after * before * before, *near, -0.75 * before * after * after]
    return [
        (_brought_inside(first + at, size, padding_mode, aligned), each)
        for at, each in enumerate(weights, -1)
    ]


@rounds_once
def _sampled(input: Tensor, grid: Tensor, how: How) -> Tensor:
    sizes, (mode, padding_mode, aligned) = input.shape[2:], how
    # A table of pixels, with a rim of zeros that all positions outside read.
    pixels = pad(input.movedim(1, -1), (0, 0, *[1] * (2 * len(sizes)))).flatten(0, -2)
    axes, stride = [], 1
    for dim, size in enumerate(reversed(sizes)):
        taps = _taps(grid[..., dim], size, mode, padding_mode, aligned)
        axes.append(
            [((at.nan_to_num(-1).clamp(-1, size).long() + 1) * stride, weight) for at, weight in taps]
        )
        stride *= size + 2
    starts = (arange(len(input), device=input.device) * stride).view(-1, *[1] * len(sizes))
    terms = (
        embedding(reduce(operator.add, rows, starts), pixels) * reduce(operator.mul, weights).unsqueeze(-1)
        for rows, weights in (zip(*corner) for corner in itertools.product(*axes))
    )
    return reduce(operator.add, terms).movedim(-1, 1).contiguous()


@op(InPlace.NONE, Kind.OPAQUE)
def _grid_sample(input: Spec, grid: Spec, how: How) -> Spec:
    """A single image serves every grid."""
    return input.like((grid.shape[0], input.shape[1], *grid.shape[1:-1]))


@op(InPlace.NONE, Kind.OPAQUE, outputs=("input_grad", "grid_grad"))
def _grid_sample_backward(
    grad_output: Spec, input: Spec, grid: Spec, how: How, wanted: tuple[bool, bool]
) -> tuple[Spec | None, Spec | None]:
    return image_like(input, input.shape) if wanted[0] else None, grid.like() if wanted[1] else None


_grid_sample.composition(_sampled)
_grid_sample.gradient("input", "grid")(
    lambda grad, input, grid, how, wanted: _grid_sample_backward(grad, input, grid, how, wanted)
)
_grid_sample_backward.composition(
    lambda grad, input, grid, how, wanted: pulled_back(grad, _sampled, (how,), wanted, input, grid)
)


@autocasting(Cast.FLOAT32)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """(N, C, [D,] H, W) read at the (x, y[, z]) coordinates in `grid`, where -1 and 1 are the image's ends.

    `mode` is "bilinear", "nearest" or "bicubic"; `padding_mode` is "zeros", "border" or "reflection".
    """
    require_floats("grid_sample", input)
    require_tensor("grid_sample", grid, "grid")
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: mode must be 'bilinear', 'nearest' or 'bicubic', got {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', got {padding_mode!r}"
        )
    sizes = input.shape[2:]
    ranked = len(sizes) in ((2,) if mode == "bicubic" else (2, 3)) and grid.ndim == input.ndim
    if (
        not ranked
        or 0 in sizes
        or (len(grid), grid.shape[-1], grid.dtype) != (len(input), len(sizes), input.dtype)
    ):
        raise RuntimeError(
            "grid_sample: expected a non-empty (N, C, H, W) with a grid of (N, h, w, 2), or unless bicubic "
            f"(N, C, D, H, W) with (N, d, h, w, 3), of one dtype; got {input.dtype} {tuple(input.shape)} and "
            f"{grid.dtype} {tuple(grid.shape)}"
        )
    if len(input) > 1 and not input.stride(0) and not is_differentiated(input):
        input = input[:1]  # one image for all the grids
    return _grid_sample(input, grid, (mode, padding_mode, bool(align_corners)))


@op(InPlace.NONE, Kind.LINEAR)
def _affine_grid(input: Spec, size: Ints, aligned: bool, transposed: bool) -> Spec:
    rank = len(size)
    return input.like((input.shape[0], rank, rank + 1) if transposed else (input.shape[0], *size, rank))


_affine_grid.gradients(
    input=lambda grad, size, aligned, transposed: _affine_grid(grad, size, aligned, not transposed)
)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies (N, 2, 3) or (N, 3, 4) matrices to an output of `size`."""
    require_tensor("affine_grid", theta, "theta")
    size = as_ints("affine_grid", size)
    rank = len(size) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must be (N, C, H, W) or (N, C, D, H, W), got {size}")
    if not theta.is_floating_point() or theta.shape != (size[0], rank, rank + 1) or min(size) < 1:
        raise ValueError(
            f"affine_grid: expected positive sizes and floats of shape {(size[0], rank, rank + 1)}, got size "
            f"{size} and {theta.dtype} of shape {tuple(theta.shape)}"
        )
    return _affine_grid(theta, size[2:], bool(align_corners), False)


def _require_divisible(name: str, input: Tensor, factor: int, dims: Sequence[int], power: int = 1) -> None:
    require_tensor(name, input)
    if input.ndim < 3 or factor < 1 or any(input.shape[dim] % factor**power for dim in dims):
        raise RuntimeError(
            f"{name}: expected 3 or more dimensions, a positive factor, and dimensions {tuple(dims)} "
            f"divisible by {factor**power}, got shape {tuple(input.shape)} and factor {factor}"
        )


def _rearranged(input: Tensor, split: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Tensor:
    moved = input.reshape(split).permute(order)
    return copy(moved, moved._ef_memory.spec.like()).view(shape)


@public(method=False)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) rearranged to (..., C, H * r, W * r)."""
    r = operator.index(upscale_factor)
    _require_divisible("pixel_shuffle", input, r, [-3], 2)
    *batch, channels, height, width = input.shape
    split = (math.prod(batch) * channels // r**2, r, r, height, width)
    return _rearranged(input, split, (0, 3, 1, 4, 2), (*batch, channels // r**2, height * r, width * r))


@public(method=False)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = operator.index(downscale_factor)
    _require_divisible("pixel_unshuffle", input, r, [-2, -1])
    *batch, channels, height, width = input.shape
    split = (math.prod(batch) * channels, height // r, r, width // r, r)
    return _rearranged(input, split, (0, 2, 4, 1, 3), (*batch, channels * r**2, height // r, width // r))


@public(method=False)
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of (N, C, ...): the first of each group, then the second of each."""
    _require_divisible("channel_shuffle", input, operator.index(groups), [1])
    split = (len(input), groups, input.shape[1] // groups, math.prod(input.shape[2:]))
    return _rearranged(input, split, (0, 2, 1, 3), input.shape)
