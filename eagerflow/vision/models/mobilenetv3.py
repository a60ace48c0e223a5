"""MobileNetV3."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import initialise_by_fan_out
from eagerflow.vision.models._utils import _make_divisible
from eagerflow.vision.models._weights import Layer, Weights, family_member
from eagerflow.vision.ops import Conv2dNormActivation, SqueezeExcitation

__all__ = [
    "InvertedResidual", "InvertedResidualConfig", "MobileNetV3", "MobileNet_V3_Large_Weights",
    "MobileNet_V3_Small_Weights", "mobilenet_v3_large", "mobilenet_v3_small",
]  # fmt: skip

# Kernel, inner and output channels, whether it is gated, activation and stride. The tail is three rows.
_LARGE = (
    (3, 16, 16, False, "RE", 1), (3, 64, 24, False, "RE", 2), (3, 72, 24, False, "RE", 1),
    (5, 72, 40, True, "RE", 2), (5, 120, 40, True, "RE", 1), (5, 120, 40, True, "RE", 1),
    (3, 240, 80, False, "HS", 2), (3, 200, 80, False, "HS", 1), (3, 184, 80, False, "HS", 1),
    (3, 184, 80, False, "HS", 1), (3, 480, 112, True, "HS", 1), (3, 672, 112, True, "HS", 1),
    (5, 672, 160, True, "HS", 2), (5, 960, 160, True, "HS", 1), (5, 960, 160, True, "HS", 1),
)  # fmt: skip
_SMALL = (
    (3, 16, 16, True, "RE", 2), (3, 72, 24, False, "RE", 2), (3, 88, 24, False, "RE", 1),
    (5, 96, 40, True, "HS", 2), (5, 240, 40, True, "HS", 1), (5, 240, 40, True, "HS", 1),
    (5, 120, 48, True, "HS", 1), (5, 144, 48, True, "HS", 1),
    (5, 288, 96, True, "HS", 2), (5, 576, 96, True, "HS", 1), (5, 576, 96, True, "HS", 1),
)  # fmt: skip
_GATE = partial(SqueezeExcitation, scale_activation=nn.Hardsigmoid)


class InvertedResidualConfig:
    """A block. Its activation is "HS", for hard swish, or "RE"."""

    def __init__(
        self,
        input_channels: int,
        kernel: int,
        expanded_channels: int,
        out_channels: int,
        use_se: bool,
        activation: str,
        stride: int,
        dilation: int,
        width_mult: float,
    ) -> None:
        self.input_channels, self.expanded_channels, self.out_channels = (
            self.adjust_channels(each, width_mult)
            for each in (input_channels, expanded_channels, out_channels)
        )
        self.kernel, self.stride, self.dilation = kernel, stride, dilation
        self.use_se, self.use_hs = use_se, activation == "HS"

    @staticmethod
    def adjust_channels(channels: int, width_mult: float) -> int:
        """A scaled width, as a multiple of 8."""
        return _make_divisible(channels * width_mult, 8)


class InvertedResidual(nn.Module):
    """Widens, convolves each channel alone, perhaps gates, and narrows; with a shortcut if it can."""

    def __init__(self, cnf: InvertedResidualConfig, norm_layer: Layer, se_layer: Layer = _GATE) -> None:
        super().__init__()
        if cnf.stride not in (1, 2):
            raise ValueError(f"InvertedResidual: stride should be 1 or 2, got {cnf.stride}")
        unit = partial(
            Conv2dNormActivation,
            norm_layer=norm_layer,
            activation_layer=nn.Hardswish if cnf.use_hs else nn.ReLU,
        )
        width, stride = cnf.expanded_channels, 1 if cnf.dilation > 1 else cnf.stride
        self.block = nn.Sequential(
            *([] if width == cnf.input_channels else [unit(cnf.input_channels, width, 1)]),
            unit(width, width, cnf.kernel, stride, groups=width, dilation=cnf.dilation),
            *([se_layer(width, _make_divisible(width // 4, 8))] if cnf.use_se else []),
            unit(width, cnf.out_channels, 1, activation_layer=None),
        )
        self.out_channels, self._is_cn = cnf.out_channels, cnf.stride > 1
        self.use_res_connect = cnf.stride == 1 and cnf.input_channels == cnf.out_channels

    def forward(self, input: Tensor) -> Tensor:
        return self.block(input) + input if self.use_res_connect else self.block(input)


class MobileNetV3(nn.Module):
    """Inverted residual blocks, and a classifier with `last_channel` hidden units."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[InvertedResidualConfig],
        last_channel: int,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        if not (setting := inverted_residual_setting):
            raise ValueError("MobileNetV3: inverted_residual_setting should hold at least one block")
        norm = norm_layer or partial(nn.BatchNorm2d, eps=0.001, momentum=0.01)
        unit = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.Hardswish)
        channels = setting[-1].out_channels
        self.features = nn.Sequential(
            unit(3, setting[0].input_channels, stride=2),
            *((block or InvertedResidual)(each, norm) for each in setting),
            unit(channels, 6 * channels, 1),
        )
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(
            nn.Linear(6 * channels, last_channel),
            nn.Hardswish(inplace=True),
            nn.Dropout(dropout, inplace=True),
            nn.Linear(last_channel, num_classes),
        )
        initialise_by_fan_out(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _mobilenet(
    rows: Sequence[Any],
    hidden: int,
    width_mult: float = 1.0,
    reduced_tail: bool = False,
    dilated: bool = False,
    **kwargs: Any,
) -> MobileNetV3:
    setting, channels, divisor = [], 16, 1 + reduced_tail
    for into_tail, (kernel, inner, outputs, *rest) in enumerate(rows, 4 - len(rows)):
        inner, outputs = (
            inner // (divisor if into_tail > 1 else 1),
            outputs // (divisor if into_tail > 0 else 1),
        )
        dilation = 2 if dilated and into_tail > 0 else 1
        setting.append(InvertedResidualConfig(channels, kernel, inner, outputs, *rest, dilation, width_mult))  # type: ignore[call-arg]
        channels = outputs
    return MobileNetV3(
        setting, InvertedResidualConfig.adjust_channels(hidden // divisor, width_mult), **kwargs
    )


mobilenet_v3_large, MobileNet_V3_Large_Weights = family_member(
    "MobileNet_V3_Large",
    partial(_mobilenet, _LARGE, 1280),
    Weights("mobilenet_v3_large-8738ca79"),
    Weights("mobilenet_v3_large-5c1a4163", 232),
)
mobilenet_v3_small, MobileNet_V3_Small_Weights = family_member(
    "MobileNet_V3_Small", partial(_mobilenet, _SMALL, 1024), Weights("mobilenet_v3_small-047dcff4")
)
