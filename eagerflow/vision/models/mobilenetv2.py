"""MobileNetV2."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.models._init import initialise_by_fan_out
from eagerflow.vision.models._utils import _make_divisible
from eagerflow.vision.models._weights import Layer, Weights, family_member
from eagerflow.vision.ops import Conv2dNormActivation

__all__ = ["InvertedResidual", "MobileNetV2", "MobileNet_V2_Weights", "mobilenet_v2"]

# Expansion, channels, blocks and first stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class InvertedResidual(nn.Module):
    """Widens, convolves each channel alone, and narrows; with a shortcut if the shape is kept."""

    def __init__(
        self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        if stride not in (1, 2):
            raise ValueError(f"InvertedResidual: stride should be 1 or 2, got {stride}")
        norm, width = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        unit = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [unit(inp, width, 1)]),
            unit(width, width, stride=stride, groups=width),
            nn.Conv2d(width, oup, 1, bias=False),
            norm(oup),
        )
        self.stride, self.out_channels, self.use_res_connect = stride, oup, stride == 1 and inp == oup

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """Inverted residual blocks; a row of the setting is a stage's expansion, channels, blocks and stride."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        stages = _STAGES if inverted_residual_setting is None else inverted_residual_setting
        if {len(stage) for stage in stages} != {4}:
            raise ValueError(f"MobileNetV2: inverted_residual_setting should hold rows of four, got {stages}")
        norm, block = norm_layer or nn.BatchNorm2d, block or InvertedResidual
        unit = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        channels = _make_divisible(32 * width_mult, round_nearest)
        self.features = nn.Sequential(unit(3, channels, stride=2))
        for expansion, width, depth, stride in stages:
            outputs = _make_divisible(width * width_mult, round_nearest)
            for position in range(depth):
                self.features.append(
                    block(
                        channels, outputs, 1 if position else stride, expand_ratio=expansion, norm_layer=norm
                    )
                )
                channels = outputs
        self.last_channel = _make_divisible(1280 * max(width_mult, 1), round_nearest)
        self.features.append(unit(channels, self.last_channel, 1))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        initialise_by_fan_out(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(F.adaptive_avg_pool2d(self.features(x), 1).flatten(1))


mobilenet_v2, MobileNet_V2_Weights = family_member(
    "MobileNet_V2", MobileNetV2, Weights("mobilenet_v2-b0353104"), Weights("mobilenet_v2-7ebf99e0", 232)
)
