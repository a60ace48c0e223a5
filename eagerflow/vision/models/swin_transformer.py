"""The Swin Transformer and its second version. Maps are (N, H, W, C) throughout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import eagerflow as ef
from eagerflow import fx, nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.models._init import initialise
from eagerflow.vision.models._weights import Layer, Weights, family_member
from eagerflow.vision.models._windows import bias_by_offset, offset_index, offset_table, split_heads
from eagerflow.vision.models.vision_transformer import MLPBlock
from eagerflow.vision.ops import Permute, StochasticDepth

__all__ = [
    "PatchMerging", "PatchMergingV2", "ShiftedWindowAttention", "ShiftedWindowAttentionV2", "SwinTransformer",
    "SwinTransformerBlock", "SwinTransformerBlockV2", "Swin_B_Weights", "Swin_S_Weights", "Swin_T_Weights",
    "Swin_V2_B_Weights", "Swin_V2_S_Weights", "Swin_V2_T_Weights", "shifted_window_attention", "swin_b",
    "swin_s", "swin_t", "swin_v2_b", "swin_v2_s", "swin_v2_t",
]  # fmt: skip

fx.wrap("bias_by_offset")


def _padded(x: Tensor, multiples: Sequence[int]) -> Tensor:
    below, right = -x.shape[-3] % multiples[0], -x.shape[-2] % multiples[1]
    return F.pad(x, (0, 0, 0, right, 0, below)) if below or right else x


@fx.wrap
def _patch_merging_pad(x: Tensor) -> Tensor:
    """Each square of four places as one, column by column."""
    squares = _padded(x, (2, 2)).unflatten(-2, (-1, 2)).unflatten(-4, (-1, 2))
    return squares.movedim(-4, -2).flatten(-3)


class PatchMerging(nn.Module):
    """Halves the size and doubles the width, with a norm first."""

    def __init__(self, dim: int, norm_layer: Layer = nn.LayerNorm) -> None:
        super().__init__()
        self.dim, self.reduction, self.norm = (
            dim,
            nn.Linear(4 * dim, 2 * dim, bias=False),
            norm_layer(4 * dim),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.reduction(self.norm(_patch_merging_pad(x)))


class PatchMergingV2(PatchMerging):
    """`PatchMerging`, with the norm last."""

    def __init__(self, dim: int, norm_layer: Layer = nn.LayerNorm) -> None:
        super().__init__(dim, lambda width: norm_layer(width // 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.reduction(_patch_merging_pad(x)))


def _windows(x: Tensor, size: Sequence[int]) -> Tensor:
    """(N, H, W, C) as (N * windows, places, C)."""
    grid = x.unflatten(2, (-1, size[1])).unflatten(1, (-1, size[0])).transpose(2, 3)
    return grid.reshape(-1, size[0] * size[1], x.shape[-1])


def _seams(x: Tensor, window: Sequence[int], shifts: Sequence[int]) -> Tensor:
    """For each window, a penalty between the places that the shift has brought together."""
    rows, columns = (
        ef.arange(size, device=x.device) >= size - shift for size, shift in zip(x.shape[1:3], shifts)
    )
    parts = _windows((2 * rows[:, None] + columns)[None, :, :, None], window)
    return (parts != parts.mT).to(x.dtype)[:, None] * -100


@fx.wrap
def shifted_window_attention(
    input: Tensor,
    qkv_weight: Tensor,
    proj_weight: Tensor,
    relative_position_bias: Tensor,
    window_size: Sequence[int],
    num_heads: int,
    shift_size: Sequence[int],
    attention_dropout: float = 0.0,
    dropout: float = 0.0,
    qkv_bias: Tensor | None = None,
    proj_bias: Tensor | None = None,
    logit_scale: Tensor | None = None,
    training: bool = True,
) -> Tensor:
    """Self-attention within shifted windows. With `logit_scale` it takes cosines, and keys have no bias."""
    x, bias, scale = _padded(input, window_size), relative_position_bias, None
    batch, height, width, channels = x.shape
    shifts = [
        shift if window < size else 0 for shift, window, size in zip(shift_size, window_size, (height, width))
    ]
    if any(shifts):
        x = x.roll([-shift for shift in shifts], (1, 2))
        bias = (bias + _seams(x, window_size, shifts)).repeat(batch, 1, 1, 1)
    if logit_scale is not None and qkv_bias is not None:
        qkv_bias = qkv_bias.slice_scatter(qkv_bias.new_zeros(channels), 0, channels, 2 * channels)
    query, key, value = split_heads(F.linear(_windows(x, window_size), qkv_weight, qkv_bias), num_heads)
    if logit_scale is not None:
        query = F.normalize(query, dim=-1) * logit_scale.clamp(max=math.log(100)).exp()
        key, scale = F.normalize(key, dim=-1), 1.0
    x = F.scaled_dot_product_attention(
        query, key, value, bias, attention_dropout if training else 0.0, scale=scale
    )
    x = F.dropout(F.linear(x.transpose(1, 2).flatten(2), proj_weight, proj_bias), dropout, training)
    x = x.view(batch, height // window_size[0], width // window_size[1], *window_size, channels)
    x = x.transpose(2, 3).reshape(batch, height, width, channels)
    x = x.roll(shifts, (1, 2)) if any(shifts) else x
    return x[:, : input.shape[1], : input.shape[2]].contiguous()


class ShiftedWindowAttention(nn.Module):
    """`shifted_window_attention`, with a learned bias for each offset."""

    def __init__(
        self,
        dim: int,
        window_size: Sequence[int],
        shift_size: Sequence[int],
        num_heads: int,
        qkv_bias: bool = True,
        proj_bias: bool = True,
        attention_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if len(window_size) != 2 or len(shift_size) != 2:
            raise ValueError(
                f"window_size and shift_size should be pairs, got {window_size} and {shift_size}"
            )
        self.window_size, self.shift_size, self.num_heads = window_size, shift_size, num_heads
        self.attention_dropout, self.dropout = attention_dropout, dropout
        self.qkv, self.proj = nn.Linear(dim, 3 * dim, qkv_bias), nn.Linear(dim, dim, proj_bias)
        self._ef_add_offsets(*window_size)
        self.register_buffer("relative_position_index", offset_index(*window_size).flatten())

    def _ef_add_offsets(self, height: int, width: int) -> None:
        self.relative_position_bias_table = offset_table(height, width, self.num_heads)

    def _ef_spread(self, table: Tensor) -> Tensor:
        return bias_by_offset(table, self.relative_position_index, math.prod(self.window_size))

    def get_relative_position_bias(self) -> Tensor:
        """What is added to a window's scores."""
        return self._ef_spread(self.relative_position_bias_table)

    def forward(self, x: Tensor) -> Tensor:
        bias = self.get_relative_position_bias()
        return shifted_window_attention(
            x, self.qkv.weight, self.proj.weight, bias, self.window_size, self.num_heads, self.shift_size,
            self.attention_dropout, self.dropout, self.qkv.bias, self.proj.bias,
            getattr(self, "logit_scale", None), self.training,
        )  # fmt: skip


class ShiftedWindowAttentionV2(ShiftedWindowAttention):
    """Compares cosines, and has a perceptron compute the biases from the logarithms of the offsets."""

    def _ef_add_offsets(self, height: int, width: int) -> None:
        self.logit_scale = nn.Parameter(ef.full((self.num_heads, 1, 1), math.log(10)))
        self.cpb_mlp = nn.Sequential(
            nn.Linear(2, 512), nn.ReLU(inplace=True), nn.Linear(512, self.num_heads, bias=False)
        )
        steps = (ef.arange(1.0 - size, size) / max(size - 1, 1) * 8 for size in (height, width))
        offsets = ef.stack(ef.meshgrid(*steps, indexing="ij"), -1)[None]
        self.register_buffer("relative_coords_table", offsets.sign() * (offsets.abs() + 1).log2() / 3)

    def get_relative_position_bias(self) -> Tensor:
        """What is added to a window's scores."""
        return (
            16 * self._ef_spread(self.cpb_mlp(self.relative_coords_table).view(-1, self.num_heads)).sigmoid()
        )


class SwinTransformerBlock(nn.Module):
    """Attention within windows and a perceptron, each after a norm and beside a shortcut."""

    _ef_attention = ShiftedWindowAttention

    def __init__(
        self,
        dim: int,
        num_heads: int,
        window_size: Sequence[int],
        shift_size: Sequence[int],
        mlp_ratio: float = 4.0,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth_prob: float = 0.0,
        norm_layer: Layer = nn.LayerNorm,
        attn_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self.norm1 = norm_layer(dim)
        self.attn = (attn_layer or self._ef_attention)(
            dim, window_size, shift_size, num_heads, attention_dropout=attention_dropout, dropout=dropout
        )
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")
        self.norm2, self.mlp = norm_layer(dim), MLPBlock(dim, int(dim * mlp_ratio), dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.stochastic_depth(self.attn(self.norm1(x)))
        return x + self.stochastic_depth(self.mlp(self.norm2(x)))


class SwinTransformerBlockV2(SwinTransformerBlock):
    """Has the second version's attention, and each norm last in its branch."""

    _ef_attention = ShiftedWindowAttentionV2

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.stochastic_depth(self.norm1(self.attn(x)))
        return x + self.stochastic_depth(self.norm2(self.mlp(x)))


class SwinTransformer(nn.Module):
    """Stages of blocks, of which every second one shifts its windows. Each stage doubles the width."""

    def __init__(
        self,
        patch_size: Sequence[int],
        embed_dim: int,
        depths: Sequence[int],
        num_heads: Sequence[int],
        window_size: Sequence[int],
        mlp_ratio: float = 4.0,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth_prob: float = 0.1,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        block: Layer | None = None,
        downsample_layer: Layer = PatchMerging,
    ) -> None:
        super().__init__()
        norm, count, self.num_classes = norm_layer or nn.LayerNorm, sum(depths), num_classes
        block = partial(
            block or SwinTransformerBlock,
            window_size=window_size,
            mlp_ratio=mlp_ratio,
            dropout=dropout,
            attention_dropout=attention_dropout,
            norm_layer=norm,
        )
        chances = (stochastic_depth_prob * position / max(count - 1, 1) for position in range(count))
        patches = nn.Conv2d(3, embed_dim, tuple(patch_size), tuple(patch_size))
        self.features = nn.Sequential(nn.Sequential(patches, Permute([0, 2, 3, 1]), norm(embed_dim)))
        width = embed_dim
        for number, (depth, heads) in enumerate(zip(depths, num_heads)):
            if number:
                self.features.append(downsample_layer(width, norm))
                width *= 2
            shifts = ([at % 2 * (size // 2) for size in window_size] for at in range(depth))
            blocks = (
                block(width, heads, shift_size=each, stochastic_depth_prob=next(chances)) for each in shifts
            )
            self.features.append(nn.Sequential(*blocks))
        self.norm, self.permute, self.avgpool = norm(width), Permute([0, 3, 1, 2]), nn.AdaptiveAvgPool2d(1)
        self.flatten, self.head = nn.Flatten(1), nn.Linear(width, num_classes)
        initialise(self, linear=partial(nn.init.trunc_normal_, std=0.02))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.flatten(self.avgpool(self.permute(self.norm(self.features(x))))))


def _v1(width: int, depth: int, chance: float, **kwargs: Any) -> SwinTransformer:
    heads = [width // 32 * 2**stage for stage in range(4)]
    options = {"window_size": [7, 7], "stochastic_depth_prob": chance, **kwargs}
    return SwinTransformer([4, 4], width, [2, 2, depth, 2], heads, **options)


_v2 = partial(_v1, window_size=[8, 8], block=SwinTransformerBlockV2, downsample_layer=PatchMergingV2)

swin_t, Swin_T_Weights = family_member(
    "Swin_T", partial(_v1, 96, 6, 0.2), Weights("swin_t-704ceda3", 232, 224, "bicubic")
)
swin_s, Swin_S_Weights = family_member(
    "Swin_S", partial(_v1, 96, 18, 0.3), Weights("swin_s-5e29d889", 246, 224, "bicubic")
)
swin_b, Swin_B_Weights = family_member(
    "Swin_B", partial(_v1, 128, 18, 0.5), Weights("swin_b-68c6b09e", 238, 224, "bicubic")
)
swin_v2_t, Swin_V2_T_Weights = family_member(
    "Swin_V2_T", partial(_v2, 96, 6, 0.2), Weights("swin_v2_t-b137f0e2", 260, 256, "bicubic")
)
swin_v2_s, Swin_V2_S_Weights = family_member(
    "Swin_V2_S", partial(_v2, 96, 18, 0.3), Weights("swin_v2_s-637d8ceb", 260, 256, "bicubic")
)
swin_v2_b, Swin_V2_B_Weights = family_member(
    "Swin_V2_B", partial(_v2, 128, 18, 0.5), Weights("swin_v2_b-781e5279", 272, 256, "bicubic")
)
