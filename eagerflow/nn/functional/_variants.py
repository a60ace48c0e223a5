"""Other spellings of pooling, convolution and channel shuffling."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.nn import pooling, pooling_composed
from eagerflow._ops.nn.conv import conv1d
from eagerflow._ops.nn.grid import channel_shuffle


def _with_indices(pool: Callable[..., Any]) -> Callable[..., tuple[Tensor, Tensor]]:
    @functools.wraps(pool)
    def pooled(*arguments: Any, **keywords: Any) -> tuple[Tensor, Tensor]:
        given = inspect.signature(pool).bind(*arguments, **keywords).arguments
        return pool(**given | {"return_indices": True})

    pooled.__doc__ = f"`{pool.__name__}` and the maxima's indices, whatever `return_indices` says."
    return pooled


max_pool1d_with_indices = _with_indices(pooling.max_pool1d)
max_pool2d_with_indices = _with_indices(pooling.max_pool2d)
max_pool3d_with_indices = _with_indices(pooling.max_pool3d)
adaptive_max_pool1d_with_indices = _with_indices(pooling.adaptive_max_pool1d)
adaptive_max_pool2d_with_indices = _with_indices(pooling.adaptive_max_pool2d)
adaptive_max_pool3d_with_indices = _with_indices(pooling.adaptive_max_pool3d)
fractional_max_pool2d_with_indices = _with_indices(pooling_composed.fractional_max_pool2d)
fractional_max_pool3d_with_indices = _with_indices(pooling_composed.fractional_max_pool3d)


def native_channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """`channel_shuffle`."""
    return channel_shuffle(input, groups)


def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, channels) by a weight of (width, in_channels, out_channels)."""
    for parameter, each in (("input", input), ("weight", weight)):
        require_tensor("conv_tbc", each, parameter)
        if each.ndim != 3:
            raise RuntimeError(f"conv_tbc: expected {parameter} of 3 dimensions, got {tuple(each.shape)}")
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1).contiguous()
