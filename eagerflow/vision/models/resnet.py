"""ResNet, ResNeXt and Wide ResNet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._weights import Layer, Weights, family_member

__all__ = [
    "BasicBlock", "Bottleneck", "ResNeXt50_32X4D_Weights", "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights", "ResNet", "ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights",
    "ResNet101_Weights", "ResNet152_Weights", "Wide_ResNet50_2_Weights", "Wide_ResNet101_2_Weights",
    "conv1x1", "conv3x3", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d",
    "resnext101_32x8d", "resnext101_64x4d", "wide_resnet50_2", "wide_resnet101_2",
]  # fmt: skip


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    """A padded 3x3 convolution with no bias."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A 1x1 convolution with no bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self._ef_add_branch(
            inplanes, planes, stride, groups, base_width, dilation, norm_layer or nn.BatchNorm2d
        )
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self._ef_branch(x) + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions beside a shortcut."""

    def _ef_add_branch(
        self,
        inplanes: int,
        planes: int,
        stride: int,
        groups: int,
        base_width: int,
        dilation: int,
        norm: Layer,
    ) -> None:
        if (groups, base_width) != (1, 64):
            raise ValueError("BasicBlock needs groups=1 and base_width=64; use Bottleneck")
        if dilation > 1:
            raise NotImplementedError("BasicBlock has no dilation; use Bottleneck")
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)

    def _ef_branch(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))


class Bottleneck(_Block):
    """A 3x3 convolution, which has the stride, between two 1x1 ones, beside a shortcut."""

    expansion = 4

    def _ef_add_branch(
        self,
        inplanes: int,
        planes: int,
        stride: int,
        groups: int,
        base_width: int,
        dilation: int,
        norm: Layer,
    ) -> None:
        width, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inplanes, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, stride, groups, dilation), norm(width)
        self.conv3, self.bn3 = conv1x1(width, outputs), norm(outputs)
        self.relu = nn.ReLU(inplace=True)

    def _ef_branch(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1(x)))
        x = self.relu(self.bn2(self.conv2(x)))
        return self.bn3(self.conv3(x))


class ResNet(nn.Module):
    """A stem, four stages with `layers` blocks in each, and a linear classifier."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        dilate = (False,) * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(dilate) != 3:
            raise ValueError(f"ResNet: replace_stride_with_dilation should hold three flags, got {dilate}")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2 = self._make_layer(block, 128, layers[1], 2, dilate[0])
        self.layer3 = self._make_layer(block, 256, layers[2], 2, dilate[1])
        self.layer4 = self._make_layer(block, 512, layers[3], 2, dilate[2])
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                last = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        stage, outputs = nn.Sequential(), planes * block.expansion
        for _ in range(blocks):
            step, shortcut = 1 if dilate else stride, None
            if step != 1 or self.inplanes != outputs:
                shortcut = nn.Sequential(conv1x1(self.inplanes, outputs, step), self._norm_layer(outputs))
            stage.append(
                block(
                    self.inplanes,
                    planes,
                    step,
                    shortcut,
                    self.groups,
                    self.base_width,
                    self.dilation,
                    self._norm_layer,
                )
            )
            self.dilation *= stride // step
            self.inplanes, stride = outputs, 1
        return stage

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
        return self.fc(self.avgpool(x).flatten(1))


_50, _101 = partial(ResNet, Bottleneck, (3, 4, 6, 3)), partial(ResNet, Bottleneck, (3, 4, 23, 3))

resnet18, ResNet18_Weights = family_member(
    "ResNet18", partial(ResNet, BasicBlock, (2, 2, 2, 2)), Weights("resnet18-f37072fd")
)
resnet34, ResNet34_Weights = family_member(
    "ResNet34", partial(ResNet, BasicBlock, (3, 4, 6, 3)), Weights("resnet34-b627a593")
)
resnet50, ResNet50_Weights = family_member(
    "ResNet50", _50, Weights("resnet50-0676ba61"), Weights("resnet50-11ad3fa6", 232)
)
resnet101, ResNet101_Weights = family_member(
    "ResNet101", _101, Weights("resnet101-63fe2227"), Weights("resnet101-cd907fc2", 232)
)
resnet152, ResNet152_Weights = family_member(
    "ResNet152",
    partial(ResNet, Bottleneck, (3, 8, 36, 3)),
    Weights("resnet152-394f9c45"),
    Weights("resnet152-f82ba261", 232),
)
resnext50_32x4d, ResNeXt50_32X4D_Weights = family_member(
    "ResNeXt50_32X4D",
    partial(_50, groups=32, width_per_group=4),
    Weights("resnext50_32x4d-7cdf4587"),
    Weights("resnext50_32x4d-1a0047aa", 232),
)
resnext101_32x8d, ResNeXt101_32X8D_Weights = family_member(
    "ResNeXt101_32X8D",
    partial(_101, groups=32, width_per_group=8),
    Weights("resnext101_32x8d-8ba56ff5"),
    Weights("resnext101_32x8d-110c445d", 232),
)
resnext101_64x4d, ResNeXt101_64X4D_Weights = family_member(
    "ResNeXt101_64X4D", partial(_101, groups=64, width_per_group=4), Weights("resnext101_64x4d-173b62eb", 232)
)
wide_resnet50_2, Wide_ResNet50_2_Weights = family_member(
    "Wide_ResNet50_2",
    partial(_50, width_per_group=128),
    Weights("wide_resnet50_2-95faca4d"),
    Weights("wide_resnet50_2-9ba9bcbe", 232),
)
wide_resnet101_2, Wide_ResNet101_2_Weights = family_member(
    "Wide_ResNet101_2",
    partial(_101, width_per_group=128),
    Weights("wide_resnet101_2-32ee1156"),
    Weights("wide_resnet101_2-d733dc28", 232),
)
