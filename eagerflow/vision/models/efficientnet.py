"""EfficientNet and EfficientNetV2."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import by_fan_out, initialise
from eagerflow.vision.models._utils import _make_divisible
from eagerflow.vision.models._weights import Layer, Weights, family_member
from eagerflow.vision.ops import Conv2dNormActivation, SqueezeExcitation, StochasticDepth

__all__ = [
    "EfficientNet", "EfficientNet_B0_Weights", "EfficientNet_B1_Weights", "EfficientNet_B2_Weights",
    "EfficientNet_B3_Weights", "EfficientNet_B4_Weights", "EfficientNet_B5_Weights",
    "EfficientNet_B6_Weights", "EfficientNet_B7_Weights", "EfficientNet_V2_L_Weights",
    "EfficientNet_V2_M_Weights", "EfficientNet_V2_S_Weights", "FusedMBConv", "FusedMBConvConfig", "MBConv",
    "MBConvConfig", "efficientnet_b0", "efficientnet_b1", "efficientnet_b2", "efficientnet_b3",
    "efficientnet_b4", "efficientnet_b5", "efficientnet_b6", "efficientnet_b7", "efficientnet_v2_l",
    "efficientnet_v2_m", "efficientnet_v2_s",
]  # fmt: skip

# A stage's expansion, kernel, first stride, input and output channels, and blocks.
_B0 = (
    (1, 3, 1, 32, 16, 1), (6, 3, 2, 16, 24, 2), (6, 5, 2, 24, 40, 2), (6, 3, 2, 40, 80, 3),
    (6, 5, 1, 80, 112, 3), (6, 5, 2, 112, 192, 4), (6, 3, 1, 192, 320, 1),
)  # fmt: skip
# The expansion and first stride of each stage of V2. The first three are fused.
_V2 = ((1, 1), (4, 2), (4, 2), (4, 2), (6, 1), (6, 2), (6, 1))


class MBConvConfig:
    """A stage of `MBConv` blocks, scaled in width and depth."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        width_mult: float = 1.0,
        depth_mult: float = 1.0,
        block: Layer | None = None,
    ) -> None:
        self.expand_ratio, self.kernel, self.stride = expand_ratio, kernel, stride
        self.input_channels = _make_divisible(input_channels * width_mult, 8)
        self.out_channels = _make_divisible(out_channels * width_mult, 8)
        self.num_layers, self.block = math.ceil(num_layers * depth_mult), block or MBConv


class FusedMBConvConfig(MBConvConfig):
    """A stage of `FusedMBConv` blocks."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        block: Layer | None = None,
    ) -> None:
        super().__init__(expand_ratio, kernel, stride, 8, 8, num_layers, block=block or FusedMBConv)
        self.input_channels, self.out_channels = input_channels, out_channels


class _Block(nn.Module):
    def __init__(self, cnf: MBConvConfig, chance: float, layers: list[nn.Module]) -> None:
        super().__init__()
        if cnf.stride not in (1, 2):
            raise ValueError(f"{type(self).__name__}: stride should be 1 or 2, got {cnf.stride}")
        self.block, self.stochastic_depth = nn.Sequential(*layers), StochasticDepth(chance, "row")
        self.out_channels = cnf.out_channels
        self.use_res_connect = cnf.stride == 1 and cnf.input_channels == cnf.out_channels

    def forward(self, input: Tensor) -> Tensor:
        return self.stochastic_depth(self.block(input)) + input if self.use_res_connect else self.block(input)


def _unit(norm: Layer) -> Layer:
    return partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.SiLU)


class MBConv(_Block):
    """Widens, convolves each channel alone, gates and narrows; with a shortcut if the shape is kept."""

    def __init__(
        self,
        cnf: MBConvConfig,
        stochastic_depth_prob: float,
        norm_layer: Layer,
        se_layer: Layer = SqueezeExcitation,
    ) -> None:
        unit, inputs = _unit(norm_layer), cnf.input_channels
        width = _make_divisible(inputs * cnf.expand_ratio, 8)
        layers = [
            *([] if width == inputs else [unit(inputs, width, 1)]),
            unit(width, width, cnf.kernel, cnf.stride, groups=width),
            se_layer(width, max(inputs // 4, 1), activation=partial(nn.SiLU, inplace=True)),
            unit(width, cnf.out_channels, 1, activation_layer=None),
        ]
        super().__init__(cnf, stochastic_depth_prob, layers)


class FusedMBConv(_Block):
    """Widens by a full convolution, and narrows; with a shortcut if the shape is kept."""

    def __init__(self, cnf: FusedMBConvConfig, stochastic_depth_prob: float, norm_layer: Layer) -> None:
        unit, inputs = _unit(norm_layer), cnf.input_channels
        width = _make_divisible(inputs * cnf.expand_ratio, 8)
        layers = [unit(inputs, cnf.out_channels if width == inputs else width, cnf.kernel, cnf.stride)]
        if width != inputs:
            layers.append(unit(width, cnf.out_channels, 1, activation_layer=None))
        super().__init__(cnf, stochastic_depth_prob, layers)


class EfficientNet(nn.Module):
    """Stages of blocks, whose chance of being dropped rises evenly towards `stochastic_depth_prob`."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[MBConvConfig],
        dropout: float,
        stochastic_depth_prob: float = 0.2,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        last_channel: int | None = None,
    ) -> None:
        super().__init__()
        if not (stages := inverted_residual_setting):
            raise ValueError("EfficientNet: inverted_residual_setting should hold at least one stage")
        norm, count = norm_layer or nn.BatchNorm2d, sum(stage.num_layers for stage in stages)
        chances = (stochastic_depth_prob * position / count for position in range(count))
        self.features = nn.Sequential(_unit(norm)(3, stages[0].input_channels, stride=2))
        for first in stages:
            later = copy.copy(first)
            later.input_channels, later.stride = first.out_channels, 1
            blocks = (
                first.block(later if at else first, next(chances), norm) for at in range(first.num_layers)
            )
            self.features.append(nn.Sequential(*blocks))
        width = last_channel or 4 * stages[-1].out_channels
        self.features.append(_unit(norm)(stages[-1].out_channels, width, 1))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(dropout, inplace=True), nn.Linear(width, num_classes))
        initialise(self, by_fan_out, partial(nn.init.uniform_, a=-(num_classes**-0.5), b=num_classes**-0.5))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _v1(width: float, depth: float, **kwargs: Any) -> EfficientNet:
    return EfficientNet([MBConvConfig(*row, width, depth) for row in _B0], **kwargs)


def _v2(widths: Sequence[int], depths: Sequence[int], **kwargs: Any) -> EfficientNet:
    stages = [
        (FusedMBConvConfig if at < 3 else MBConvConfig)(
            expansion, 3, stride, widths[max(at - 1, 0)], widths[at], depth
        )
        for at, ((expansion, stride), depth) in enumerate(zip(_V2, depths))
    ]
    return EfficientNet(
        stages, **{"last_channel": 1280, "norm_layer": partial(nn.BatchNorm2d, eps=1e-3), **kwargs}
    )


_large = partial(_v1, norm_layer=partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01))

efficientnet_b0, EfficientNet_B0_Weights = family_member(
    "EfficientNet_B0",
    partial(_v1, 1.0, 1.0, dropout=0.2),
    Weights("efficientnet_b0_rwightman-7f5810bc", 256, 224, "bicubic"),
)
efficientnet_b1, EfficientNet_B1_Weights = family_member(
    "EfficientNet_B1",
    partial(_v1, 1.0, 1.1, dropout=0.2),
    Weights("efficientnet_b1_rwightman-bac287d4", 256, 240, "bicubic"),
    Weights("efficientnet_b1-c27df63c", 255, 240),
)
efficientnet_b2, EfficientNet_B2_Weights = family_member(
    "EfficientNet_B2",
    partial(_v1, 1.1, 1.2, dropout=0.3),
    Weights("efficientnet_b2_rwightman-c35c1473", 288, 288, "bicubic"),
)
efficientnet_b3, EfficientNet_B3_Weights = family_member(
    "EfficientNet_B3",
    partial(_v1, 1.2, 1.4, dropout=0.3),
    Weights("efficientnet_b3_rwightman-b3899882", 320, 300, "bicubic"),
)
efficientnet_b4, EfficientNet_B4_Weights = family_member(
    "EfficientNet_B4",
    partial(_v1, 1.4, 1.8, dropout=0.4),
    Weights("efficientnet_b4_rwightman-23ab8bcd", 384, 380, "bicubic"),
)
efficientnet_b5, EfficientNet_B5_Weights = family_member(
    "EfficientNet_B5",
    partial(_large, 1.6, 2.2, dropout=0.4),
    Weights("efficientnet_b5_lukemelas-1a07897c", 456, 456, "bicubic"),
)
efficientnet_b6, EfficientNet_B6_Weights = family_member(
    "EfficientNet_B6",
    partial(_large, 1.8, 2.6, dropout=0.5),
    Weights("efficientnet_b6_lukemelas-24a108a5", 528, 528, "bicubic"),
)
efficientnet_b7, EfficientNet_B7_Weights = family_member(
    "EfficientNet_B7",
    partial(_large, 2.0, 3.1, dropout=0.5),
    Weights("efficientnet_b7_lukemelas-c5b4e57e", 600, 600, "bicubic"),
)
efficientnet_v2_s, EfficientNet_V2_S_Weights = family_member(
    "EfficientNet_V2_S",
    partial(_v2, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), dropout=0.2),
    Weights("efficientnet_v2_s-dd5fe13b", 384, 384),
)
efficientnet_v2_m, EfficientNet_V2_M_Weights = family_member(
    "EfficientNet_V2_M",
    partial(_v2, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), dropout=0.3),
    Weights("efficientnet_v2_m-dc08266a", 480, 480),
)
efficientnet_v2_l, EfficientNet_V2_L_Weights = family_member(
    "EfficientNet_V2_L",
    partial(_v2, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), dropout=0.4),
    Weights("efficientnet_v2_l-59c71312", 480, 480, "bicubic", (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
)
