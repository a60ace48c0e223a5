"""AlexNet."""

from __future__ import annotations

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._weights import Weights, family_member

__all__ = ["AlexNet", "AlexNet_Weights", "alexnet"]

# Channels in and out, kernel, stride, and whether pooling follows.
_LAYERS = (
    (3, 64, 11, 4, True),
    (64, 192, 5, 1, True),
    (192, 384, 3, 1, False),
    (384, 256, 3, 1, False),
    (256, 256, 3, 1, True),
)


class AlexNet(nn.Module):
    """Five convolutions and three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, self.avgpool, self.classifier = (
            nn.Sequential(),
            nn.AdaptiveAvgPool2d((6, 6)),
            nn.Sequential(),
        )
        for inputs, outputs, kernel, stride, pools in _LAYERS:
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, min(kernel // 2, 2))
            self.features.extend([convolution, nn.ReLU(inplace=True), *[nn.MaxPool2d(3, 2)] * pools])
        for inputs in (256 * 6 * 6, 4096):
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU(inplace=True)])
        self.classifier.append(nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


alexnet, AlexNet_Weights = family_member("AlexNet", AlexNet, Weights("alexnet-owt-7be5be79"))
