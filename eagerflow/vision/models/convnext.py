"""ConvNeXt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import initialise
from eagerflow.vision.models._weights import Layer, Weights, family_member
from eagerflow.vision.ops import Conv2dNormActivation, Permute, StochasticDepth

__all__ = [
    "CNBlock",
    "CNBlockConfig",
    "ConvNeXt",
    "ConvNeXt_Base_Weights",
    "ConvNeXt_Large_Weights",
    "ConvNeXt_Small_Weights",
    "ConvNeXt_Tiny_Weights",
    "LayerNorm2d",
    "convnext_base",
    "convnext_large",
    "convnext_small",
    "convnext_tiny",
]


class LayerNorm2d(nn.LayerNorm):
    """Layer norm over the channels of (N, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class CNBlock(nn.Module):
    """A depthwise 7x7 convolution and a two-layer perceptron, beside a shortcut."""

    def __init__(
        self, dim: int, layer_scale: float, stochastic_depth_prob: float, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.Conv2d(dim, dim, 7, padding=3, groups=dim),
            Permute([0, 2, 3, 1]),
            norm_layer(dim) if norm_layer else nn.LayerNorm(dim, eps=1e-6),
            nn.Linear(dim, 4 * dim),
            nn.GELU(),
            nn.Linear(4 * dim, dim),
            Permute([0, 3, 1, 2]),
        )
        self.layer_scale = nn.Parameter(ef.full((dim, 1, 1), float(layer_scale)))
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")

    def forward(self, input: Tensor) -> Tensor:
        return self.stochastic_depth(self.layer_scale * self.block(input)) + input


@dataclass
class CNBlockConfig:
    """A stage. With `out_channels`, a layer that halves the size follows it."""

    input_channels: int
    out_channels: int | None
    num_layers: int


class ConvNeXt(nn.Module):
    """Stages of blocks, whose chance of being dropped rises evenly to `stochastic_depth_prob`."""

    def __init__(
        self,
        block_setting: Sequence[CNBlockConfig],
        stochastic_depth_prob: float = 0.0,
        layer_scale: float = 1e-6,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        if not block_setting:
            raise ValueError("ConvNeXt: block_setting should hold at least one stage")
        norm, block = norm_layer or partial(LayerNorm2d, eps=1e-6), block or CNBlock
        count = sum(stage.num_layers for stage in block_setting)
        chances = (stochastic_depth_prob * position / max(count - 1, 1) for position in range(count))
        channels = block_setting[0].input_channels
        self.features = nn.Sequential(
            Conv2dNormActivation(3, channels, 4, 4, 0, norm_layer=norm, activation_layer=None, bias=True)
        )
        for stage in block_setting:
            width, channels = stage.input_channels, stage.out_channels or stage.input_channels
            self.features.append(
                nn.Sequential(*[block(width, layer_scale, next(chances)) for _ in range(stage.num_layers)])
            )
            if stage.out_channels is not None:
                self.features.append(nn.Sequential(norm(width), nn.Conv2d(width, channels, 2, 2)))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(norm(channels), nn.Flatten(1), nn.Linear(channels, num_classes))
        initialise(self, *[partial(nn.init.trunc_normal_, std=0.02)] * 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)))


def _convnext(width: int, depth: int, **kwargs: Any) -> ConvNeXt:
    widths = [width, 2 * width, 4 * width, 8 * width]
    return ConvNeXt(list(map(CNBlockConfig, widths, [*widths[1:], None], (3, 3, depth, 3))), **kwargs)


convnext_tiny, ConvNeXt_Tiny_Weights = family_member(
    "ConvNeXt_Tiny",
    partial(_convnext, 96, 9, stochastic_depth_prob=0.1),
    Weights("convnext_tiny-983f1562", 236),
)
convnext_small, ConvNeXt_Small_Weights = family_member(
    "ConvNeXt_Small",
    partial(_convnext, 96, 27, stochastic_depth_prob=0.4),
    Weights("convnext_small-0c510722", 230),
)
convnext_base, ConvNeXt_Base_Weights = family_member(
    "ConvNeXt_Base",
    partial(_convnext, 128, 27, stochastic_depth_prob=0.5),
    Weights("convnext_base-6075fbad", 232),
)
convnext_large, ConvNeXt_Large_Weights = family_member(
    "ConvNeXt_Large",
    partial(_convnext, 192, 27, stochastic_depth_prob=0.5),
    Weights("convnext_large-ea097f82", 232),
)
