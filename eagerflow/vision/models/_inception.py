"""What GoogLeNet and Inception v3 share."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.transforms._presets import IMAGENET_MEAN, IMAGENET_STD


class BasicConv2d(nn.Module):
    """A convolution with no bias, a batch norm and a ReLU."""

    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, bias=False, **kwargs)
        self.bn = nn.BatchNorm2d(out_channels, eps=0.001)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn(self.conv(x)), inplace=True)


def to_unit_range(x: Tensor) -> Tensor:
    """Images that were normalised by ImageNet's statistics, in the range -1 to 1 instead."""
    planes = (x[:, at : at + 1] * (2 * IMAGENET_STD[at]) + (2 * IMAGENET_MEAN[at] - 1) for at in range(3))
    return ef.cat(list(planes), 1)


def initialise_truncated(model: nn.Module, std: float) -> None:
    """Normal weights, with a layer's own `stddev` if it has one."""
    for module in model.modules():
        if isinstance(module, (nn.Conv2d, nn.Linear)):
            nn.init.trunc_normal_(module.weight, std=getattr(module, "stddev", std))
