"""SqueezeNet."""

from __future__ import annotations

from functools import partial

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import initialise
from eagerflow.vision.models._weights import Weights, family_member

__all__ = [
    "Fire", "SqueezeNet", "SqueezeNet1_0_Weights", "SqueezeNet1_1_Weights", "squeezenet1_0", "squeezenet1_1",
]  # fmt: skip

# The stem's channels and kernel, and the blocks that pooling precedes.
_VERSIONS = {"1_0": (96, 7, (0, 3, 7)), "1_1": (64, 3, (0, 2, 4))}


class Fire(nn.Module):
    """Narrows, and then widens by a 1x1 and a 3x3 convolution side by side."""

    def __init__(
        self, inplanes: int, squeeze_planes: int, expand1x1_planes: int, expand3x3_planes: int
    ) -> None:
        super().__init__()
        self.inplanes = inplanes
        self.squeeze, self.squeeze_activation = nn.Conv2d(inplanes, squeeze_planes, 1), nn.ReLU(inplace=True)
        self.expand1x1 = nn.Conv2d(squeeze_planes, expand1x1_planes, 1)
        self.expand1x1_activation = nn.ReLU(inplace=True)
        self.expand3x3 = nn.Conv2d(squeeze_planes, expand3x3_planes, 3, padding=1)
        self.expand3x3_activation = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze_activation(self.squeeze(x))
        narrow = self.expand1x1_activation(self.expand1x1(x))
        return ef.cat([narrow, self.expand3x3_activation(self.expand3x3(x))], 1)


class SqueezeNet(nn.Module):
    """Eight `Fire` blocks, and a convolution for a classifier."""

    def __init__(self, version: str = "1_0", num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        if version not in _VERSIONS:
            raise ValueError(f"SqueezeNet: version should be one of {list(_VERSIONS)}, got {version!r}")
        channels, kernel, pooled = _VERSIONS[version]
        self.num_classes = num_classes
        self.features = nn.Sequential(nn.Conv2d(3, channels, kernel, 2), nn.ReLU(inplace=True))
        for position in range(8):
            width = 64 * (position // 2 + 1)
            if position in pooled:
                self.features.append(nn.MaxPool2d(3, 2, ceil_mode=True))
            self.features.append(Fire(channels, width // 4, width, width))
            channels = 2 * width
        last = nn.Conv2d(channels, num_classes, 1)
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), last, nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d((1, 1))
        )
        initialise(self.features, nn.init.kaiming_uniform_)
        initialise(last, partial(nn.init.normal_, std=0.01))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x)).flatten(1)


squeezenet1_0, SqueezeNet1_0_Weights = family_member(
    "SqueezeNet1_0", partial(SqueezeNet, "1_0"), Weights("squeezenet1_0-b66bff10")
)
squeezenet1_1, SqueezeNet1_1_Weights = family_member(
    "SqueezeNet1_1", partial(SqueezeNet, "1_1"), Weights("squeezenet1_1-b8a52dc0")
)
