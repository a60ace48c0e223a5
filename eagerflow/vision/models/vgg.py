"""VGG."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import initialise_by_fan_out
from eagerflow.vision.models._weights import Weights, family_member

__all__ = [
    "VGG",
    "VGG11_BN_Weights",
    "VGG11_Weights",
    "VGG13_BN_Weights",
    "VGG13_Weights",
    "VGG16_BN_Weights",
    "VGG16_Weights",
    "VGG19_BN_Weights",
    "VGG19_Weights",
    "cfgs",
    "make_layers",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]


class VGG(nn.Module):
    """`features`, which give 512 channels, and three linear layers."""

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool, self.classifier = features, nn.AdaptiveAvgPool2d((7, 7)), nn.Sequential()
        for inputs in (512 * 7 * 7, 4096):
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            initialise_by_fan_out(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A convolution and a ReLU for each width, and a max pool for each "M"."""
    features, channels = nn.Sequential(), 3
    for width in cfg:
        if width == "M":
            features.append(nn.MaxPool2d(2))
            continue
        norm = [nn.BatchNorm2d(int(width))] if batch_norm else []
        features.extend([nn.Conv2d(channels, int(width), 3, padding=1), *norm, nn.ReLU(inplace=True)])
        channels = int(width)
    return features


cfgs: dict[str, list[Any]] = {
    name: [each for depth, width in zip(depths, (64, 128, 256, 512, 512)) for each in (*[width] * depth, "M")]
    for name, depths in zip("ABDE", [(1, 1, 2, 2, 2), (2, 2, 2, 2, 2), (2, 2, 3, 3, 3), (2, 2, 4, 4, 4)])
}


def _vgg(name: str, batch_norm: bool, **kwargs: Any) -> VGG:
    return VGG(make_layers(cfgs[name], batch_norm), **kwargs)


vgg11, VGG11_Weights = family_member("VGG11", partial(_vgg, "A", False), Weights("vgg11-8a719046"))
vgg11_bn, VGG11_BN_Weights = family_member("VGG11_BN", partial(_vgg, "A", True), Weights("vgg11_bn-6002323d"))
vgg13, VGG13_Weights = family_member("VGG13", partial(_vgg, "B", False), Weights("vgg13-19584684"))
vgg13_bn, VGG13_BN_Weights = family_member("VGG13_BN", partial(_vgg, "B", True), Weights("vgg13_bn-abd245e5"))
vgg16, VGG16_Weights = family_member(
    "VGG16",
    partial(_vgg, "D", False),
    Weights("vgg16-397923af"),
    Weights(
        "vgg16_features-amdegroot-88682ab5",
        mean=(0.48235, 0.45882, 0.40784),
        std=(1 / 255,) * 3,
        label="IMAGENET1K_FEATURES",
    ),
)
vgg16_bn, VGG16_BN_Weights = family_member("VGG16_BN", partial(_vgg, "D", True), Weights("vgg16_bn-6c64b313"))
vgg19, VGG19_Weights = family_member("VGG19", partial(_vgg, "E", False), Weights("vgg19-dcbb9e9d"))
vgg19_bn, VGG19_BN_Weights = family_member("VGG19_BN", partial(_vgg, "E", True), Weights("vgg19_bn-c79401a0"))
