"""MaxViT."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from eagerflow import fx, nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.models._init import initialise
from eagerflow.vision.models._weights import Layer, Weights, family_member
from eagerflow.vision.models._windows import bias_by_offset, offset_index, offset_table, split_heads
from eagerflow.vision.ops import Conv2dNormActivation, SqueezeExcitation, StochasticDepth

__all__ = ["MBConv", "MaxVit", "MaxVit_T_Weights", "RelativePositionalMultiHeadAttention", "maxvit_t"]

fx.wrap("bias_by_offset")


class MBConv(nn.Module):
    """A norm and a gated inverted bottleneck, beside a shortcut that pools and projects if it must."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        expansion_ratio: float,
        squeeze_ratio: float,
        stride: int,
        activation_layer: Layer,
        norm_layer: Layer,
        p_stochastic_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.proj: nn.Module = nn.Identity()
        if stride != 1 or in_channels != out_channels:
            self.proj = nn.Sequential(
                *[nn.AvgPool2d(3, 2, 1)] * (stride == 2), nn.Conv2d(in_channels, out_channels, 1)
            )
        self.stochastic_depth = (
            StochasticDepth(p_stochastic_dropout, "row") if p_stochastic_dropout else nn.Identity()
        )
        unit = partial(
            Conv2dNormActivation, norm_layer=norm_layer, activation_layer=activation_layer, inplace=None
        )
        width = int(out_channels * expansion_ratio)
        layers = {
            "pre_norm": norm_layer(in_channels),
            "conv_a": unit(in_channels, width, 1),
            "conv_b": unit(width, width, 3, stride, groups=width),
            "squeeze_excitation": SqueezeExcitation(width, int(out_channels * squeeze_ratio), nn.SiLU),
            "conv_c": nn.Conv2d(width, out_channels, 1),
        }
        self.layers = nn.Sequential(layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.proj(x) + self.stochastic_depth(self.layers(x))


class RelativePositionalMultiHeadAttention(nn.Module):
    """Self-attention within each square window of (N, windows, places, C), with a bias for each offset."""

    def __init__(self, feat_dim: int, head_dim: int, max_seq_len: int) -> None:
        super().__init__()
        if feat_dim % head_dim:
            raise ValueError(f"MaxVit: head_dim {head_dim} should divide the width {feat_dim}")
        self.n_heads, self.max_seq_len, self.scale_factor = feat_dim // head_dim, max_seq_len, feat_dim**-0.5
        self.to_qkv, self.merge = nn.Linear(feat_dim, 3 * feat_dim), nn.Linear(feat_dim, feat_dim)
        side = int(max_seq_len**0.5)
        self.relative_position_bias_table = offset_table(side, side, self.n_heads)
        self.register_buffer("relative_position_index", offset_index(side, side))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = split_heads(self.to_qkv(x).flatten(0, 1), self.n_heads)
        bias = bias_by_offset(
            self.relative_position_bias_table, self.relative_position_index, self.max_seq_len
        )
        mixed = F.scaled_dot_product_attention(query, key, value, bias, scale=self.scale_factor)
        return self.merge(mixed.transpose(1, 2).reshape(x.shape))


class _PartitionAttention(nn.Module):
    """Attention and a perceptron within squares of neighbours or, if `spread`, of evenly spaced places."""

    def __init__(
        self, attention: nn.Module, perceptron: nn.Module, side: int, spread: bool, chance: float
    ) -> None:
        super().__init__()
        self.attn_layer, self.mlp_layer, self.side, self.spread = attention, perceptron, side, spread
        self.stochastic_dropout = StochasticDepth(chance, "row")

    def forward(self, x: Tensor) -> Tensor:
        split, order = (
            ((self.side, -1), (0, 3, 5, 2, 4, 1)) if self.spread else ((-1, self.side), (0, 2, 4, 3, 5, 1))
        )
        squares = x.unflatten(3, split).unflatten(2, split).permute(order)
        y = squares.flatten(3, 4).flatten(1, 2)
        y = y + self.stochastic_dropout(self.attn_layer(y))
        y = y + self.stochastic_dropout(self.mlp_layer(y))
        return y.reshape(squares.shape).permute([order.index(dim) for dim in range(6)]).reshape(x.shape)


class _Chain(nn.Module):
    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class MaxVit(nn.Module):
    """Stages whose layers each convolve, attend within windows, and attend across a grid."""

    def __init__(
        self,
        input_size: tuple[int, int],
        stem_channels: int,
        partition_size: int,
        block_channels: Sequence[int],
        block_layers: Sequence[int],
        head_dim: int,
        stochastic_depth_prob: float,
        norm_layer: Layer | None = None,
        activation_layer: Layer = nn.GELU,
        squeeze_ratio: float = 0.25,
        expansion_ratio: float = 4,
        mlp_ratio: int = 4,
        mlp_dropout: float = 0.0,
        attention_dropout: float = 0.0,
        num_classes: int = 1000,
    ) -> None:
        super().__init__()
        sizes = [-(-size // 2 ** (stage + 2)) for stage in range(len(block_channels)) for size in input_size]
        if any(size % partition_size for size in sizes):
            raise ValueError(
                f"MaxVit: partition_size {partition_size} should divide the sizes {sizes}; change input_size"
            )
        norm, count = norm_layer or partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01), sum(block_layers)
        chances = (stochastic_depth_prob * position / max(count - 1, 1) for position in range(count))

        def attention(width: int, spread: bool, chance: float) -> nn.Module:
            heads = RelativePositionalMultiHeadAttention(width, head_dim, partition_size**2)
            first = nn.Sequential(nn.LayerNorm(width), heads, nn.Dropout(attention_dropout))
            hidden = (
                nn.Linear(width, width * mlp_ratio),
                activation_layer(),
                nn.Linear(width * mlp_ratio, width),
            )
            second = nn.Sequential(nn.LayerNorm(width), *hidden, nn.Dropout(mlp_dropout))
            return _PartitionAttention(first, second, partition_size, spread, chance)

        def layer(inputs: int, width: int, stride: int, chance: float) -> nn.Module:
            parts = {
                "MBconv": MBConv(
                    inputs, width, expansion_ratio, squeeze_ratio, stride, activation_layer, norm, chance
                ),
                "window_attention": attention(width, False, chance),
                "grid_attention": attention(width, True, chance),
            }
            return _Chain(nn.Sequential(parts))

        self.partition_size = partition_size
        self.stem = nn.Sequential(
            Conv2dNormActivation(
                3, stem_channels, 3, 2, norm_layer=norm, activation_layer=activation_layer, inplace=None
            ),
            Conv2dNormActivation(stem_channels, stem_channels, norm_layer=None, activation_layer=None),
        )
        self.blocks = nn.ModuleList()
        for inputs, width, depth in zip([stem_channels, *block_channels], block_channels, block_layers):
            layers = (
                layer(width if at else inputs, width, 1 if at else 2, next(chances)) for at in range(depth)
            )
            self.blocks.append(_Chain(nn.Sequential(*layers)))
        width = block_channels[-1]
        self.classifier = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.Tanh(),
            nn.Linear(width, num_classes, bias=False),
        )
        initialise(self, *[partial(nn.init.normal_, std=0.02)] * 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.classifier(x)


_tiny = partial(
    MaxVit, input_size=(224, 224), stem_channels=64, partition_size=7, block_channels=(64, 128, 256, 512),
    block_layers=(2, 2, 5, 2), head_dim=32, stochastic_depth_prob=0.2,
)  # fmt: skip

maxvit_t, MaxVit_T_Weights = family_member(
    "MaxVit_T", _tiny, Weights("maxvit_t-bc5ab103", 224, 224, "bicubic")
)
