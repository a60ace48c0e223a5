"""ShuffleNet V2."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._weights import Layer, Weights, family_member

__all__ = [
    "InvertedResidual", "ShuffleNetV2", "ShuffleNet_V2_X0_5_Weights", "ShuffleNet_V2_X1_0_Weights",
    "ShuffleNet_V2_X1_5_Weights", "ShuffleNet_V2_X2_0_Weights", "channel_shuffle", "shufflenet_v2_x0_5",
    "shufflenet_v2_x1_0", "shufflenet_v2_x1_5", "shufflenet_v2_x2_0",
]  # fmt: skip


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Interleave the channels of the groups."""
    return ef.channel_shuffle(x, groups)


def _mixing(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _depthwise(channels: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(channels, channels, 3, stride, 1, groups=channels, bias=False),
        nn.BatchNorm2d(channels),
    ]


class InvertedResidual(nn.Module):
    """Works on half of the channels, or with a stride on all of them twice, and shuffles the two results."""

    def __init__(self, inp: int, oup: int, stride: int) -> None:
        super().__init__()
        half = oup // 2
        if stride not in (1, 2, 3) or (stride == 1 and inp != 2 * half):
            raise ValueError(
                f"InvertedResidual: expected a stride of 2 or 3, or of 1 with equal widths, got {stride}"
            )
        self.stride = stride
        self.branch1 = nn.Sequential(*(_depthwise(inp, stride) + _mixing(inp, half) if stride > 1 else ()))
        first = _mixing(inp if stride > 1 else half, half)
        self.branch2 = nn.Sequential(*first, *_depthwise(half, stride), *_mixing(half, half))

    def forward(self, x: Tensor) -> Tensor:
        if self.stride == 1:
            kept, x = x.chunk(2, 1)
        else:
            kept = self.branch1(x)
        return channel_shuffle(ef.cat([kept, self.branch2(x)], 1), 2)


class ShuffleNetV2(nn.Module):
    """A stem, three stages and a last convolution, with these five widths."""

    def __init__(
        self,
        stages_repeats: Sequence[int],
        stages_out_channels: Sequence[int],
        num_classes: int = 1000,
        inverted_residual: Layer = InvertedResidual,
    ) -> None:
        super().__init__()
        widths = self._stage_out_channels = stages_out_channels
        if (len(stages_repeats), len(widths)) != (3, 5):
            raise ValueError(
                f"ShuffleNetV2: expected three depths and five widths, got {stages_repeats}, {widths}"
            )
        self.conv1, self.maxpool = nn.Sequential(*_mixing(3, widths[0], 3, 2)), nn.MaxPool2d(3, 2, 1)
        for number, depth, inputs, outputs in zip((2, 3, 4), stages_repeats, widths, widths[1:]):
            blocks = (
                inverted_residual(outputs if at else inputs, outputs, 1 if at else 2) for at in range(depth)
            )
            self.add_module(f"stage{number}", nn.Sequential(*blocks))
        self.conv5, self.fc = nn.Sequential(*_mixing(widths[3], widths[4])), nn.Linear(widths[4], num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stage4(self.stage3(self.stage2(self.maxpool(self.conv1(x)))))
        return self.fc(self.conv5(x).mean([2, 3]))


_standard = partial(ShuffleNetV2, (4, 8, 4))

shufflenet_v2_x0_5, ShuffleNet_V2_X0_5_Weights = family_member(
    "ShuffleNet_V2_X0_5", partial(_standard, (24, 48, 96, 192, 1024)), Weights("shufflenetv2_x0.5-f707e7126e")
)
shufflenet_v2_x1_0, ShuffleNet_V2_X1_0_Weights = family_member(
    "ShuffleNet_V2_X1_0", partial(_standard, (24, 116, 232, 464, 1024)), Weights("shufflenetv2_x1-5666bf0f80")
)
shufflenet_v2_x1_5, ShuffleNet_V2_X1_5_Weights = family_member(
    "ShuffleNet_V2_X1_5",
    partial(_standard, (24, 176, 352, 704, 1024)),
    Weights("shufflenetv2_x1_5-3c479a10", 232),
)
shufflenet_v2_x2_0, ShuffleNet_V2_X2_0_Weights = family_member(
    "ShuffleNet_V2_X2_0",
    partial(_standard, (24, 244, 488, 976, 2048)),
    Weights("shufflenetv2_x2_0-8be3c8ee", 232),
)
