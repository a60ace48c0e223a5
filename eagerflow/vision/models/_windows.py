"""Attention within windows, as Swin and MaxViT share it."""

from __future__ import annotations

import eagerflow as ef
from eagerflow import fx, nn
from eagerflow._core.values.tensor import Tensor


def offset_index(height: int, width: int) -> Tensor:
    """For each pair of a window's places, the row of their offset in a table of all offsets."""
    places = (ef.arange(height)[:, None] * (2 * width - 1) + ef.arange(width)).flatten()
    return places[:, None] - places + places[-1]


def offset_table(height: int, width: int, heads: int) -> nn.Parameter:
    """A learned bias for each offset and head."""
    return nn.Parameter(nn.init.trunc_normal_(ef.empty((2 * height - 1) * (2 * width - 1), heads), std=0.02))


@fx.wrap
def bias_by_offset(table: Tensor, index: Tensor, places: int) -> Tensor:
    """The table's biases, as (1, heads, places, places)."""
    return table.t()[:, index.flatten()].view(1, -1, places, places)


def split_heads(qkv: Tensor, heads: int) -> Tensor:
    """(windows, places, 3 * width) as (3, windows, heads, places, width / heads)."""
    return qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
