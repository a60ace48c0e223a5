"""GoogLeNet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.models._inception import BasicConv2d, initialise_truncated, to_unit_range
from eagerflow.vision.models._weights import Layer, Weights, family_member

__all__ = [
    "BasicConv2d", "GoogLeNet", "GoogLeNetOutputs", "GoogLeNet_Weights", "Inception", "InceptionAux",
    "googlenet",
]  # fmt: skip

# The arguments of each `Inception`, or the kernel of a pooling.
_BODY: dict[str, Any] = {
    "inception3a": (192, 64, 96, 128, 16, 32, 32),
    "inception3b": (256, 128, 128, 192, 32, 96, 64),
    "maxpool3": 3,
    "inception4a": (480, 192, 96, 208, 16, 48, 64),
    "inception4b": (512, 160, 112, 224, 24, 64, 64),
    "inception4c": (512, 128, 128, 256, 24, 64, 64),
    "inception4d": (512, 112, 144, 288, 32, 64, 64),
    "inception4e": (528, 256, 160, 320, 32, 128, 128),
    "maxpool4": 2,
    "inception5a": (832, 256, 160, 320, 32, 128, 128),
    "inception5b": (832, 384, 192, 384, 48, 128, 128),
}
_SIDE_EXITS = {"inception4a": "aux1", "inception4d": "aux2"}


class GoogLeNetOutputs(NamedTuple):
    """What training gives: the scores, and those of the two side classifiers."""

    logits: Tensor
    aux_logits2: Tensor | None
    aux_logits1: Tensor | None


class Inception(nn.Module):
    """Four branches side by side. As in the published weights, the "5x5" one is 3x3."""

    def __init__(
        self,
        in_channels: int,
        ch1x1: int,
        ch3x3red: int,
        ch3x3: int,
        ch5x5red: int,
        ch5x5: int,
        pool_proj: int,
        conv_block: Layer | None = None,
    ) -> None:
        super().__init__()
        narrow = partial(conv_block or BasicConv2d, in_channels, kernel_size=1)
        wide = partial(conv_block or BasicConv2d, kernel_size=3, padding=1)
        self.branch1 = narrow(ch1x1)
        self.branch2 = nn.Sequential(narrow(ch3x3red), wide(ch3x3red, ch3x3))
        self.branch3 = nn.Sequential(narrow(ch5x5red), wide(ch5x5red, ch5x5))
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, 1, 1, ceil_mode=True), narrow(pool_proj))

    def forward(self, x: Tensor) -> Tensor:
        return ef.cat([self.branch1(x), self.branch2(x), self.branch3(x), self.branch4(x)], 1)


class InceptionAux(nn.Module):
    """A side classifier."""

    def __init__(
        self, in_channels: int, num_classes: int, conv_block: Layer | None = None, dropout: float = 0.7
    ) -> None:
        super().__init__()
        self.conv = (conv_block or BasicConv2d)(in_channels, 128, kernel_size=1)
        self.fc1, self.fc2, self.dropout = (
            nn.Linear(2048, 1024),
            nn.Linear(1024, num_classes),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(F.adaptive_avg_pool2d(x, 4)).flatten(1)
        return self.fc2(self.dropout(F.relu(self.fc1(x), inplace=True)))


class GoogLeNet(nn.Module):
    """Nine `Inception` blocks. With `aux_logits`, training gives `GoogLeNetOutputs`."""

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        transform_input: bool = False,
        init_weights: bool | None = None,
        blocks: Sequence[Layer] | None = None,
        dropout: float = 0.2,
        dropout_aux: float = 0.7,
    ) -> None:
        super().__init__()
        conv, mixed, side = blocks or (BasicConv2d, Inception, InceptionAux)
        pool = partial(nn.MaxPool2d, stride=2, ceil_mode=True)
        self.aux_logits, self.transform_input = aux_logits, transform_input
        self.conv1, self.maxpool1 = conv(3, 64, kernel_size=7, stride=2, padding=3), pool(3)
        self.conv2, self.conv3 = conv(64, 64, kernel_size=1), conv(64, 192, kernel_size=3, padding=1)
        self.maxpool2 = pool(3)
        for name, row in _BODY.items():
            self.add_module(name, pool(row) if isinstance(row, int) else mixed(*row))
        self.aux1, self.aux2 = (
            side(width, num_classes, dropout=dropout_aux) if aux_logits else None for width in (512, 528)
        )
        self.avgpool, self.dropout = nn.AdaptiveAvgPool2d((1, 1)), nn.Dropout(dropout)
        self.fc = nn.Linear(1024, num_classes)
        if init_weights is not False:
            initialise_truncated(self, 0.01)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool1(self.conv1(to_unit_range(x) if self.transform_input else x))
        x, sides = self.maxpool2(self.conv3(self.conv2(x))), []
        for name in _BODY:
            x = getattr(self, name)(x)
            if self.training and name in _SIDE_EXITS:
                side = getattr(self, _SIDE_EXITS[name])
                sides.append(None if side is None else side(x))
        x = self.fc(self.dropout(self.avgpool(x).flatten(1)))
        return GoogLeNetOutputs(x, *reversed(sides)) if self.training and self.aux_logits else x


googlenet, GoogLeNet_Weights = family_member(
    "GoogLeNet",
    GoogLeNet,
    Weights("googlenet-1378be20", options={"transform_input": True, "aux_logits": False}),
)
