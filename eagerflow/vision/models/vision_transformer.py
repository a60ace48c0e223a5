"""The Vision Transformer."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._weights import Layer, Weights, family_member, swag
from eagerflow.vision.ops import MLP, Conv2dNormActivation

__all__ = [
    "ConvStemConfig", "Encoder", "EncoderBlock", "MLPBlock", "ViT_B_16_Weights", "ViT_B_32_Weights",
    "ViT_H_14_Weights", "ViT_L_16_Weights", "ViT_L_32_Weights", "VisionTransformer", "interpolate_embeddings",
    "vit_b_16", "vit_b_32", "vit_h_14", "vit_l_16", "vit_l_32",
]  # fmt: skip

_NORM = partial(nn.LayerNorm, eps=1e-6)


class MLPBlock(MLP):
    """The two-layer perceptron of a block."""

    def __init__(self, in_dim: int, mlp_dim: int, dropout: float) -> None:
        super().__init__(in_dim, [mlp_dim, in_dim], activation_layer=nn.GELU, dropout=dropout)
        for linear in (self[0], self[3]):
            nn.init.xavier_uniform_(linear.weight)
            nn.init.normal_(linear.bias, std=1e-6)


class EncoderBlock(nn.Module):
    """Self-attention and a perceptron, each after a norm and beside a shortcut."""

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.num_heads, self.ln_1 = num_heads, norm_layer(hidden_dim)
        self.self_attention = nn.MultiheadAttention(
            hidden_dim, num_heads, attention_dropout, batch_first=True
        )
        self.dropout, self.ln_2 = nn.Dropout(dropout), norm_layer(hidden_dim)
        self.mlp = MLPBlock(hidden_dim, mlp_dim, dropout)

    def forward(self, input: Tensor) -> Tensor:
        x = self.ln_1(input)
        x = input + self.dropout(self.self_attention(x, x, x, need_weights=False)[0])
        return x + self.mlp(self.ln_2(x))


class Encoder(nn.Module):
    """Learned positions, a stack of blocks and a last norm."""

    def __init__(
        self,
        seq_length: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.pos_embedding = nn.Parameter(ef.randn(1, seq_length, hidden_dim) * 0.02)
        self.dropout = nn.Dropout(dropout)
        block = partial(EncoderBlock, num_heads, hidden_dim, mlp_dim, dropout, attention_dropout, norm_layer)
        self.layers = nn.Sequential({f"encoder_layer_{number}": block() for number in range(num_layers)})
        self.ln = norm_layer(hidden_dim)

    def forward(self, input: Tensor) -> Tensor:
        return self.ln(self.layers(self.dropout(input + self.pos_embedding)))


def _scaled_by_fan_in(layer: nn.Module) -> nn.Module:
    nn.init.trunc_normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
    nn.init.zeros_(layer.bias)
    return layer


class ConvStemConfig(NamedTuple):
    """One convolution of a stem that takes the place of cutting patches."""

    out_channels: int
    kernel_size: int
    stride: int
    norm_layer: Layer = nn.BatchNorm2d
    activation_layer: Layer = nn.ReLU


def _stem(configs: Sequence[ConvStemConfig], hidden_dim: int) -> nn.Module:
    stem, channels = nn.Sequential(), 3
    for at, config in enumerate(configs):
        stem.add_module(f"conv_bn_relu_{at}", Conv2dNormActivation(channels, **config._asdict()))
        channels = config.out_channels
    stem.add_module("conv_last", nn.Conv2d(channels, hidden_dim, 1))
    nn.init.normal_(stem.conv_last.weight, std=(2 / hidden_dim) ** 0.5)
    nn.init.zeros_(stem.conv_last.bias)
    return stem


class VisionTransformer(nn.Module):
    """Encodes an image's patches behind a class token, and classifies that token."""

    def __init__(
        self,
        image_size: int,
        patch_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        num_classes: int = 1000,
        representation_size: int | None = None,
        norm_layer: Layer = _NORM,
        conv_stem_configs: Sequence[ConvStemConfig] | None = None,
    ) -> None:
        super().__init__()
        if image_size % patch_size:
            raise AssertionError(
                f"VisionTransformer: patch_size {patch_size} should divide image_size {image_size}"
            )
        self.image_size, self.patch_size, self.num_classes = image_size, patch_size, num_classes
        self.hidden_dim, self.mlp_dim, self.seq_length = (
            hidden_dim,
            mlp_dim,
            (image_size // patch_size) ** 2 + 1,
        )
        if conv_stem_configs is None:
            self.conv_proj = _scaled_by_fan_in(nn.Conv2d(3, hidden_dim, patch_size, patch_size))
        else:
            self.conv_proj = _stem(conv_stem_configs, hidden_dim)
        self.class_token = nn.Parameter(ef.zeros(1, 1, hidden_dim))
        self.encoder = Encoder(
            self.seq_length,
            num_layers,
            num_heads,
            hidden_dim,
            mlp_dim,
            dropout,
            attention_dropout,
            norm_layer,
        )
        self.heads = nn.Sequential()
        if representation_size is not None:
            self.heads.add_module("pre_logits", _scaled_by_fan_in(nn.Linear(hidden_dim, representation_size)))
            self.heads.add_module("act", nn.Tanh())
        self.heads.add_module("head", nn.Linear(representation_size or hidden_dim, num_classes))
        for parameter in self.heads.head.parameters():
            nn.init.zeros_(parameter)

    def _process_input(self, x: Tensor) -> Tensor:
        _, _, height, width = x.shape
        ef._assert(
            (height == self.image_size) & (width == self.image_size),
            f"VisionTransformer: expected images of size {self.image_size}; resize them, or set image_size",
        )
        return self.conv_proj(x).flatten(2).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        patches = self._process_input(x)
        tokens = ef.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1)
        return self.heads(self.encoder(tokens)[:, 0])


def interpolate_embeddings(
    image_size: int,
    patch_size: int,
    model_state: Mapping[str, Tensor],
    interpolation_mode: str = "bicubic",
    reset_heads: bool = False,
) -> dict[str, Tensor]:
    """A `state_dict` whose positions suit another image size. `reset_heads` leaves the heads out."""
    positions, side = model_state["encoder.pos_embedding"], image_size // patch_size
    old = math.isqrt(positions.size(1) - 1)
    if positions.shape[:-1] != (1, old * old + 1):
        raise ValueError(
            f"interpolate_embeddings: expected a class token and a square of positions, got {positions.shape}"
        )
    state = OrderedDict(
        item for item in model_state.items() if not (reset_heads and item[0].startswith("heads"))
    )
    square = positions[:, 1:].mT.unflatten(2, (old, old))
    square = nn.functional.interpolate(square, side, mode=interpolation_mode, align_corners=True)
    state["encoder.pos_embedding"] = ef.cat([positions[:, :1], square.flatten(2).mT], 1)
    return state


_BASE = partial(VisionTransformer, image_size=224, num_layers=12, num_heads=12, hidden_dim=768, mlp_dim=3072)
_LARGE = partial(
    VisionTransformer, image_size=224, num_layers=24, num_heads=16, hidden_dim=1024, mlp_dim=4096
)

vit_b_16, ViT_B_16_Weights = family_member(
    "ViT_B_16",
    partial(_BASE, patch_size=16),
    Weights("vit_b_16-c867db91"),
    *swag("vit_b_16_swag-9ac1b537", 384, "vit_b_16_lc_swag-4e70ced5", image_size=384),
)
vit_b_32, ViT_B_32_Weights = family_member(
    "ViT_B_32", partial(_BASE, patch_size=32), Weights("vit_b_32-d86f8d99")
)
vit_l_16, ViT_L_16_Weights = family_member(
    "ViT_L_16",
    partial(_LARGE, patch_size=16),
    Weights("vit_l_16-852ce7e3", 242),
    *swag("vit_l_16_swag-4f3808c9", 512, "vit_l_16_lc_swag-4d563306", image_size=512),
)
vit_l_32, ViT_L_32_Weights = family_member(
    "ViT_L_32", partial(_LARGE, patch_size=32), Weights("vit_l_32-c7638314")
)
vit_h_14, ViT_H_14_Weights = family_member(
    "ViT_H_14",
    partial(_LARGE, patch_size=14, num_layers=32, hidden_dim=1280, mlp_dim=5120),
    *swag("vit_h_14_swag-80465313", 518, "vit_h_14_lc_swag-c1eb923e", image_size=518),
)
