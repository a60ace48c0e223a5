"""DenseNet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.utils.checkpoint import checkpoint
from eagerflow.vision.models._weights import Weights, family_member

__all__ = [
    "DenseNet",
    "DenseNet121_Weights",
    "DenseNet161_Weights",
    "DenseNet169_Weights",
    "DenseNet201_Weights",
    "densenet121",
    "densenet161",
    "densenet169",
    "densenet201",
]


class _DenseLayer(nn.Module):
    def __init__(
        self, inputs: int, growth: int, width: int, drop_rate: float, memory_efficient: bool = False
    ) -> None:
        super().__init__()
        self.norm1, self.relu1 = nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.norm2, self.relu2 = nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(width, growth, 3, padding=1, bias=False)
        self.drop_rate, self.memory_efficient = drop_rate, memory_efficient

    def _narrowed(self, *features: Tensor) -> Tensor:
        return self.conv1(self.relu1(self.norm1(ef.cat(features, 1))))

    def forward(self, features: list[Tensor]) -> Tensor:
        x = checkpoint(self._narrowed, *features) if self.memory_efficient else self._narrowed(*features)
        x = self.conv2(self.relu2(self.norm2(x)))
        return F.dropout(x, self.drop_rate, self.training) if self.drop_rate else x


class _DenseBlock(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.values():
            features.append(layer(features))
        return ef.cat(features, 1)


def _transition(inputs: int) -> nn.Sequential:
    norm, conv = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, inputs // 2, 1, bias=False)
    return nn.Sequential({"norm": norm, "relu": nn.ReLU(inplace=True), "conv": conv, "pool": nn.AvgPool2d(2)})


class DenseNet(nn.Module):
    """Blocks in which each layer sees all the earlier ones. `memory_efficient` recomputes their joining."""

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        channels = num_init_features
        parts = {
            "conv0": nn.Conv2d(3, channels, 7, 2, 3, bias=False),
            "norm0": nn.BatchNorm2d(channels),
            "relu0": nn.ReLU(inplace=True),
            "pool0": nn.MaxPool2d(3, 2, 1),
        }
        for stage, depth in enumerate(block_config, 1):
            block = parts[f"denseblock{stage}"] = _DenseBlock()
            for number in range(1, depth + 1):
                layer = _DenseLayer(channels, growth_rate, bn_size * growth_rate, drop_rate, memory_efficient)
                block.add_module(f"denselayer{number}", layer)
                channels += growth_rate
            if stage < len(block_config):
                parts[f"transition{stage}"] = _transition(channels)
                channels //= 2
        self.features = nn.Sequential({**parts, "norm5": nn.BatchNorm2d(channels)})
        self.classifier = nn.Linear(channels, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
            elif isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(F.adaptive_avg_pool2d(self.features(x).relu(), 1).flatten(1))


densenet121, DenseNet121_Weights = family_member("DenseNet121", DenseNet, Weights("densenet121-a639ec97"))
densenet161, DenseNet161_Weights = family_member(
    "DenseNet161", partial(DenseNet, 48, (6, 12, 36, 24), 96), Weights("densenet161-8d451a50")
)
densenet169, DenseNet169_Weights = family_member(
    "DenseNet169", partial(DenseNet, 32, (6, 12, 32, 32)), Weights("densenet169-b2777c0a")
)
densenet201, DenseNet201_Weights = family_member(
    "DenseNet201", partial(DenseNet, 32, (6, 12, 48, 32)), Weights("densenet201-c1103571")
)
