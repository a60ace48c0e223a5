"""Inception v3."""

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
    "BasicConv2d", "Inception3", "InceptionA", "InceptionAux", "InceptionB", "InceptionC", "InceptionD",
    "InceptionE", "InceptionOutputs", "Inception_V3_Weights", "inception_v3",
]  # fmt: skip

_ROW, _COLUMN = (1, 7), (7, 1)


class InceptionOutputs(NamedTuple):
    """What training gives: the scores, and those of the side classifier."""

    logits: Tensor
    aux_logits: Tensor | None


class _Mixed(nn.Module):
    """Branches side by side. A branch is a chain of steps, each a width and a kernel.

    A step with two kernels is two convolutions side by side. With no `pooled` width, it halves the size.
    """

    def __init__(
        self, inputs: int, conv: Layer | None, pooled: int | None, **branches: Sequence[Any]
    ) -> None:
        super().__init__()
        conv = conv or BasicConv2d
        self._ef_chains: list[list[list[str]]] = []
        for branch, steps in branches.items():
            channels, chain = inputs, []
            for number, (width, *kernels) in enumerate(steps, 1):
                name = f"{branch}_{number}" if len(steps) > 1 else branch
                chain.append([name] if len(kernels) == 1 else [f"{name}a", f"{name}b"])
                for each, kernel in zip(chain[-1], kernels):
                    same = kernel // 2 if isinstance(kernel, int) else (kernel[0] // 2, kernel[1] // 2)
                    options = {"stride": 2} if pooled is None and number == len(steps) else {"padding": same}
                    self.add_module(each, conv(channels, width, kernel_size=kernel, **options))
                channels = width
            self._ef_chains.append(chain)
        self.branch_pool = None if pooled is None else conv(inputs, pooled, kernel_size=1)

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for chain in self._ef_chains:
            values = [x]
            for step in chain:
                values = [getattr(self, name)(values[0]) for name in step]
            outputs.append(ef.cat(values, 1) if len(values) > 1 else values[0])
        last = (
            F.max_pool2d(x, 3, 2) if self.branch_pool is None else self.branch_pool(F.avg_pool2d(x, 3, 1, 1))
        )
        return ef.cat([*outputs, last], 1)


class InceptionA(_Mixed):
    """The block for maps of 35x35."""

    def __init__(self, in_channels: int, pool_features: int, conv_block: Layer | None = None) -> None:
        super().__init__(
            in_channels,
            conv_block,
            pool_features,
            branch1x1=[(64, 1)],
            branch5x5=[(48, 1), (64, 5)],
            branch3x3dbl=[(64, 1), (96, 3), (96, 3)],
        )


class InceptionB(_Mixed):
    """The block from 35x35 to 17x17."""

    def __init__(self, in_channels: int, conv_block: Layer | None = None) -> None:
        super().__init__(
            in_channels, conv_block, None, branch3x3=[(384, 3)], branch3x3dbl=[(64, 1), (96, 3), (96, 3)]
        )


class InceptionC(_Mixed):
    """The block for maps of 17x17."""

    def __init__(self, in_channels: int, channels_7x7: int, conv_block: Layer | None = None) -> None:
        width = channels_7x7
        once = [(width, 1), (width, _ROW), (192, _COLUMN)]
        twice = [(width, 1), (width, _COLUMN), (width, _ROW), (width, _COLUMN), (192, _ROW)]
        super().__init__(
            in_channels, conv_block, 192, branch1x1=[(192, 1)], branch7x7=once, branch7x7dbl=twice
        )


class InceptionD(_Mixed):
    """The block from 17x17 to 8x8."""

    def __init__(self, in_channels: int, conv_block: Layer | None = None) -> None:
        long = [(192, 1), (192, _ROW), (192, _COLUMN), (192, 3)]
        super().__init__(in_channels, conv_block, None, branch3x3=[(192, 1), (320, 3)], branch7x7x3=long)


class InceptionE(_Mixed):
    """The block for maps of 8x8."""

    def __init__(self, in_channels: int, conv_block: Layer | None = None) -> None:
        fork = (384, (1, 3), (3, 1))
        super().__init__(
            in_channels,
            conv_block,
            192,
            branch1x1=[(320, 1)],
            branch3x3=[(384, 1), fork],
            branch3x3dbl=[(448, 1), (384, 3), fork],
        )


class InceptionAux(nn.Module):
    """The side classifier."""

    def __init__(self, in_channels: int, num_classes: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        conv = conv_block or BasicConv2d
        self.conv0, self.conv1 = conv(in_channels, 128, kernel_size=1), conv(128, 768, kernel_size=5)
        self.fc = nn.Linear(768, num_classes)
        self.fc.stddev = 0.001

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(self.conv0(F.avg_pool2d(x, 5, 3)))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class Inception3(nn.Module):
    """For images of 299x299. With `aux_logits`, training gives `InceptionOutputs`."""

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        transform_input: bool = False,
        inception_blocks: Sequence[Layer] | None = None,
        init_weights: bool | None = None,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        standard = (BasicConv2d, InceptionA, InceptionB, InceptionC, InceptionD, InceptionE, InceptionAux)
        conv, a, b, c, d, e, side = inception_blocks or standard
        conv = partial(conv, kernel_size=3)
        self.aux_logits, self.transform_input = aux_logits, transform_input
        self.Conv2d_1a_3x3, self.Conv2d_2a_3x3 = conv(3, 32, stride=2), conv(32, 32)
        self.Conv2d_2b_3x3, self.maxpool1 = conv(32, 64, padding=1), nn.MaxPool2d(3, 2)
        self.Conv2d_3b_1x1, self.Conv2d_4a_3x3 = conv(64, 80, kernel_size=1), conv(80, 192)
        self.maxpool2 = nn.MaxPool2d(3, 2)
        self.Mixed_5b, self.Mixed_5c, self.Mixed_5d, self.Mixed_6a = (
            a(192, 32),
            a(256, 64),
            a(288, 64),
            b(288),
        )
        self.Mixed_6b, self.Mixed_6c, self.Mixed_6d, self.Mixed_6e = (
            c(768, width) for width in (128, 160, 160, 192)
        )
        self._ef_trunk = tuple(self._modules)
        self.AuxLogits = side(768, num_classes) if aux_logits else None
        self.Mixed_7a, self.Mixed_7b, self.Mixed_7c = d(768), e(1280), e(2048)
        self.avgpool, self.dropout = nn.AdaptiveAvgPool2d((1, 1)), nn.Dropout(dropout)
        self.fc = nn.Linear(2048, num_classes)
        if init_weights is not False:
            initialise_truncated(self, 0.1)

    def forward(self, x: Tensor) -> Any:
        x = to_unit_range(x) if self.transform_input else x
        for name in self._ef_trunk:
            x = getattr(self, name)(x)
        side = self.AuxLogits(x) if self.training and self.AuxLogits is not None else None
        x = self.Mixed_7c(self.Mixed_7b(self.Mixed_7a(x)))
        x = self.fc(self.dropout(self.avgpool(x)).flatten(1))
        return InceptionOutputs(x, side) if self.training and self.aux_logits else x


inception_v3, Inception_V3_Weights = family_member(
    "Inception_V3",
    Inception3,
    Weights("inception_v3_google-0cc3c7bd", 342, 299, options={"transform_input": True}),
)
