"""MnasNet."""

from __future__ import annotations

from functools import partial

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import by_fan_out, initialise
from eagerflow.vision.models._utils import _make_divisible
from eagerflow.vision.models._weights import Weights, family_member

__all__ = [
    "MNASNet", "MNASNet0_5_Weights", "MNASNet0_75_Weights", "MNASNet1_0_Weights", "MNASNet1_3_Weights",
    "mnasnet0_5", "mnasnet0_75", "mnasnet1_0", "mnasnet1_3",
]  # fmt: skip

# Channels, kernel, first stride, expansion and blocks.
_STAGES = (
    (24, 3, 2, 3, 3), (40, 5, 2, 3, 3), (80, 5, 2, 6, 3), (96, 3, 1, 6, 2), (192, 5, 2, 6, 4),
    (320, 3, 1, 6, 1),
)  # fmt: skip


def _unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs, momentum=1 - 0.9997), nn.ReLU(inplace=True)]


def _separable(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return _unit(inputs, inputs, kernel, stride, inputs) + _unit(inputs, outputs)[:-1]


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, expansion: int) -> None:
        super().__init__()
        width, self.apply_residual = inputs * expansion, inputs == outputs and stride == 1
        self.layers = nn.Sequential(*_unit(inputs, width), *_separable(width, outputs, kernel, stride))

    def forward(self, input: Tensor) -> Tensor:
        return self.layers(input) + input if self.apply_residual else self.layers(input)


class MNASNet(nn.Module):
    """Inverted residual blocks, whose widths are scaled by `alpha`."""

    def __init__(self, alpha: float, num_classes: int = 1000, dropout: float = 0.2) -> None:
        super().__init__()
        if alpha <= 0:
            raise ValueError(f"MNASNet: alpha should be positive, got {alpha}")
        self.alpha, self.num_classes = alpha, num_classes
        stem, channels = _make_divisible(32 * alpha, 8), _make_divisible(16 * alpha, 8)
        self.layers = nn.Sequential(*_unit(3, stem, 3, 2), *_separable(stem, channels, 3, 1))
        for width, kernel, stride, expansion, depth in _STAGES:
            width = _make_divisible(width * alpha, 8)
            first = _InvertedResidual(channels, width, kernel, stride, expansion)
            rest = (_InvertedResidual(width, width, kernel, 1, expansion) for _ in range(depth - 1))
            self.layers.append(nn.Sequential(first, *rest))
            channels = width
        self.layers.extend(_unit(channels, 1280))
        self.classifier = nn.Sequential(nn.Dropout(dropout, inplace=True), nn.Linear(1280, num_classes))
        initialise(
            self, by_fan_out, partial(nn.init.kaiming_uniform_, mode="fan_out", nonlinearity="sigmoid")
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.layers(x).mean([2, 3]))


mnasnet0_5, MNASNet0_5_Weights = family_member(
    "MNASNet0_5", partial(MNASNet, 0.5), Weights("mnasnet0.5_top1_67.823-3ffadce67e")
)
mnasnet0_75, MNASNet0_75_Weights = family_member(
    "MNASNet0_75", partial(MNASNet, 0.75), Weights("mnasnet0_75-7090bc5f", 232)
)
mnasnet1_0, MNASNet1_0_Weights = family_member(
    "MNASNet1_0", partial(MNASNet, 1.0), Weights("mnasnet1.0_top1_73.512-f206786ef8")
)
mnasnet1_3, MNASNet1_3_Weights = family_member(
    "MNASNet1_3", partial(MNASNet, 1.3), Weights("mnasnet1_3-a4c69d6f", 232)
)
