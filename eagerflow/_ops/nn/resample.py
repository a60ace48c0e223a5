"""Interpolation, `unfold` and `fold`: one sparse linear map for each dimension of an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import CACHE_SIZE, Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.taps import AxisMaps, Patches, Resize
from eagerflow._ops.arguments import as_ints, per_dimension, require_tensor
from eagerflow._ops.nn import pooling
from eagerflow._ops.nn.images import image_like
from eagerflow._ops.nn.pooling import Sizes

# The filter of each mode that blends, and how many dimensions it resizes.
_BLENDING = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}
_MODES = ("nearest", "nearest-exact", "area", *_BLENDING)
_AREA = (pooling.adaptive_avg_pool1d, pooling.adaptive_avg_pool2d, pooling.adaptive_avg_pool3d)


@op(InPlace.NONE, Kind.LINEAR)
def _resample(input: Spec, axes: AxisMaps, transposed: bool) -> Spec:
    return image_like(input, (*input.shape[:2], *(axis.size if transposed else axis.length for axis in axes)))


_resample.gradients(input=lambda grad, axes, transposed: _resample(grad, axes, not transposed))


@lru_cache(CACHE_SIZE)
def _resizes(
    sizes: Ints, lengths: Ints, scales: tuple[float, ...] | None, kind: str, aligned: bool, antialias: bool
) -> AxisMaps:
    if aligned:
        steps = [(size - 1) / (length - 1) if length > 1 else 0.0 for size, length in zip(sizes, lengths)]
    elif scales:
        steps = [1 / scale for scale in scales]
    else:
        steps = [size / length for size, length in zip(sizes, lengths)]
    return tuple(Resize(*axis, kind, aligned, antialias) for axis in zip(sizes, lengths, steps))


def _for_each_axis(parameter: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = (
        tuple(value) if isinstance(value, (tuple, list)) or getattr(value, "ndim", None) else (value,) * rank
    )
    if len(values) != rank:
        raise ValueError(f"interpolate: the input has {rank} spatial dimensions, but {parameter} is {value}")
    return values


def _check_mode(mode: str, rank: int, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _BLENDING and align_corners is not None:
        raise ValueError(f"interpolate: align_corners goes with the modes {list(_BLENDING)}, not {mode!r}")
    if antialias and (mode not in _BLENDING or rank != 2):
        raise ValueError(
            "interpolate: antialias needs a 4D input and mode 'bilinear', 'bicubic' or 'lanczos'"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True and no align_corners")
    if mode not in _MODES:
        raise NotImplementedError(f"interpolate: mode must be one of {_MODES}, got {mode!r}")
    ranks = [_BLENDING[mode][1]] if mode in _BLENDING else [1, 2, 3]
    if rank not in ranks:
        expected = " or ".join(f"{each + 2}D" for each in ranks)
        raise NotImplementedError(f"interpolate: mode {mode!r} needs a {expected} input, got {rank + 2}D")


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one to three dimensions after batch and channel, to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or "lanczos".
    `align_corners` matches the centres of the corner pixels, not their outer edges. With
    `recompute_scale_factor`, coordinates follow the rounded size. `antialias` filters when shrinking.

    For images it takes (N, C, H, W) to (N, C, *size). Give `size` or `scale_factor`, as one number or as
    one for each of those dimensions.

    >>> F.interpolate(torch.randn(8, 3, 32, 32), size=(48, 64), mode="bilinear").shape
    torch.Size([8, 3, 48, 64])
    """
    require_tensor("interpolate", input)
    spec = input._ef_memory.spec
    sizes, scales = spec.shape[2:], None
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: expected exactly one of size and scale_factor")
    if size is None:
        scales = tuple(map(float, _for_each_axis("scale_factor", scale_factor, len(sizes))))
        lengths = tuple([math.floor(each * scale) for each, scale in zip(sizes, scales)])
    elif recompute_scale_factor:
        raise ValueError("interpolate: recompute_scale_factor has no meaning with an explicit size")
    else:
        lengths = as_ints("interpolate", _for_each_axis("size", size, len(sizes)))
    _check_mode(mode, spec.ndim - 2, align_corners, antialias)
    if mode == "area":
        return _AREA[len(sizes) - 1](input, lengths)
    if min(*spec.shape[1:], *lengths) < 1:
        raise RuntimeError(f"interpolate: only the batch may be empty, got {spec.shape} resized to {lengths}")
    if not spec.dtype.is_floating_point and spec.dtype is not dtypes.uint8:
        raise NotImplementedError(f"interpolate: expected floats or uint8, got {spec.dtype}; use .float()")
    kind, scales = (
        _BLENDING[mode][0] if mode in _BLENDING else mode,
        None if recompute_scale_factor else scales,
    )
    return _resample(
        input, _resizes(sizes, lengths, scales, kind, bool(align_corners), bool(antialias)), False
    )


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` in "nearest" mode."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Sizes | None = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` in "bilinear" mode with `align_corners`."""
    return interpolate(input, size, scale_factor, "bilinear", True)


@op(InPlace.NONE, Kind.LINEAR)
def _unfold_patches(input: Spec, axes: tuple[Patches, ...]) -> Spec:
    (*batch, channels), (down, across) = input.shape[:-2], axes
    return input.like((*batch, channels * down.kernel * across.kernel, down.windows * across.windows))


@op(InPlace.NONE, Kind.LINEAR)
def _fold_patches(input: Spec, axes: tuple[Patches, ...]) -> Spec:
    (*batch, rows, columns), (down, across) = input.shape, axes
    channels, rest = divmod(rows, down.kernel * across.kernel)
    if rest or columns != down.windows * across.windows:
        raise RuntimeError(
            f"fold: expected a multiple of {down.kernel * across.kernel} rows (the kernel's area) and "
            f"{down.windows * across.windows} columns (the windows), got shape {input.shape}"
        )
    return input.like((*batch, channels, down.size, across.size))


_unfold_patches.gradients(input=(_fold_patches, "axes"))
_fold_patches.gradients(input=(_unfold_patches, "axes"))


def _patches(name: str, image: Ints, *settings: Sizes) -> tuple[Patches, ...]:
    names = ("kernel_size", "dilation", "padding", "stride")
    kernel, dilation, padding, stride = (per_dimension(name, *each, 2) for each in zip(names, settings))
    if min(*kernel, *dilation, *stride) < 1 or min(*padding, *image) < 0:
        raise RuntimeError(
            f"{name}: kernel_size {kernel}, dilation {dilation} and stride {stride} must be positive, and "
            f"padding {padding} and the size {image} not negative"
        )
    axes = tuple(
        Patches(size, (size + 2 * pad - (taps - 1) * gap - 1) // step + 1, taps, step, pad, gap)
        for size, taps, step, pad, gap in zip(image, kernel, stride, padding, dilation)
    )
    if min(axis.windows for axis in axes) < 1:
        raise RuntimeError(
            f"{name}: a kernel of {kernel} with dilation {dilation} does not fit an image of size {image} "
            f"with padding {padding}"
        )
    return axes


def _check_rank(name: str, input: Tensor, batched: int) -> None:
    require_tensor(name, input)
    if input.ndim not in (batched - 1, batched) or 0 in input.shape[1 - batched :]:
        raise RuntimeError(
            f"{name}: expected a {batched - 1}D (unbatched) or {batched}D input of which only the batch "
            f"may be empty, got shape {tuple(input.shape)}"
        )


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Each sliding window of ([N,] C, H, W) as a column of ([N,] C * kernel area, windows)."""
    _check_rank("unfold", input, 4)
    return _unfold_patches(
        input, _patches("unfold", input.shape[-2:], kernel_size, dilation, padding, stride)
    )


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: each column is added to its window of an image of `output_size`."""
    _check_rank("fold", input, 3)
    image = per_dimension("fold", "output_size", output_size, 2)
    return _fold_patches(input, _patches("fold", image, kernel_size, dilation, padding, stride))
