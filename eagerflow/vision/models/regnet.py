"""RegNet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.vision.models._init import initialise_by_fan_out
from eagerflow.vision.models._utils import _make_divisible
from eagerflow.vision.models._weights import Layer, Weights, family_member, swag
from eagerflow.vision.ops import Conv2dNormActivation, SqueezeExcitation

__all__ = [
    "BlockParams", "RegNet", "RegNet_X_1_6GF_Weights", "RegNet_X_3_2GF_Weights", "RegNet_X_8GF_Weights",
    "RegNet_X_16GF_Weights", "RegNet_X_32GF_Weights", "RegNet_X_400MF_Weights", "RegNet_X_800MF_Weights",
    "RegNet_Y_1_6GF_Weights", "RegNet_Y_3_2GF_Weights", "RegNet_Y_8GF_Weights", "RegNet_Y_16GF_Weights",
    "RegNet_Y_32GF_Weights", "RegNet_Y_128GF_Weights", "RegNet_Y_400MF_Weights", "RegNet_Y_800MF_Weights",
    "ResBottleneckBlock", "SimpleStemIN", "regnet_x_1_6gf", "regnet_x_3_2gf", "regnet_x_8gf", "regnet_x_16gf",
    "regnet_x_32gf", "regnet_x_400mf", "regnet_x_800mf", "regnet_y_1_6gf", "regnet_y_3_2gf", "regnet_y_8gf",
    "regnet_y_16gf", "regnet_y_32gf", "regnet_y_128gf", "regnet_y_400mf", "regnet_y_800mf",
]  # fmt: skip


class SimpleStemIN(Conv2dNormActivation):
    """A 3x3 convolution that halves the size."""

    def __init__(self, width_in: int, width_out: int, norm_layer: Layer, activation_layer: Layer) -> None:
        super().__init__(width_in, width_out, 3, 2, norm_layer=norm_layer, activation_layer=activation_layer)


class ResBottleneckBlock(nn.Module):
    """A grouped 3x3 convolution, and perhaps a gate, between two 1x1 ones, beside a shortcut."""

    def __init__(
        self,
        width_in: int,
        width_out: int,
        stride: int,
        norm_layer: Layer,
        activation_layer: Layer,
        group_width: int = 1,
        bottleneck_multiplier: float = 1.0,
        se_ratio: float | None = None,
    ) -> None:
        super().__init__()
        unit = partial(Conv2dNormActivation, norm_layer=norm_layer, activation_layer=activation_layer)
        reshapes, width = (width_in, stride) != (width_out, 1), round(width_out * bottleneck_multiplier)
        self.proj = unit(width_in, width_out, 1, stride, activation_layer=None) if reshapes else None
        self.f = nn.Sequential(
            {"a": unit(width_in, width, 1), "b": unit(width, width, 3, stride, groups=width // group_width)}
        )
        if se_ratio:
            self.f.add_module("se", SqueezeExcitation(width, round(se_ratio * width_in), activation_layer))
        self.f.add_module("c", unit(width, width_out, 1, activation_layer=None))
        self.activation = activation_layer(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation((x if self.proj is None else self.proj(x)) + self.f(x))


@dataclass
class BlockParams:
    """The stages of a RegNet, a list for each fact."""

    depths: Sequence[int]
    widths: Sequence[int]
    group_widths: Sequence[int]
    bottleneck_multipliers: Sequence[float]
    strides: Sequence[int]
    se_ratio: float | None = None

    @classmethod
    def from_init_params(
        cls,
        depth: int,
        w_0: int,
        w_a: float,
        w_m: float,
        group_width: int,
        bottleneck_multiplier: float = 1.0,
        se_ratio: float | None = None,
    ) -> BlockParams:
        """Block `j` is about `w_0 + j * w_a` wide, rounded to `w_0` times a power of `w_m`."""
        if w_a < 0 or w_0 <= 0 or w_m <= 1 or w_0 % 8:
            raise ValueError(
                f"RegNet: expected w_0 a multiple of 8, w_a >= 0 and w_m > 1, got {w_0}, {w_a}, {w_m}"
            )
        powers = (round(math.log(1 + block * w_a / w_0, w_m)) for block in range(depth))
        depths, widths, groups = [], [], []
        for width, blocks in itertools.groupby(8 * round(w_0 * w_m**power / 8) for power in powers):
            inner = int(width * bottleneck_multiplier)
            depths.append(len(list(blocks)))
            groups.append(min(group_width, inner))
            widths.append(int(_make_divisible(inner, groups[-1]) / bottleneck_multiplier))
        return cls(depths, widths, groups, [bottleneck_multiplier] * len(depths), [2] * len(depths), se_ratio)


class RegNet(nn.Module):
    """A stem, the stages of `block_params` and a linear classifier."""

    def __init__(
        self,
        block_params: BlockParams,
        num_classes: int = 1000,
        stem_width: int = 32,
        stem_type: Layer | None = None,
        block_type: Layer | None = None,
        norm_layer: Layer | None = None,
        activation: Layer | None = None,
    ) -> None:
        super().__init__()
        layers, given = (norm_layer or nn.BatchNorm2d, activation or nn.ReLU), block_params
        block: Layer = block_type or ResBottleneckBlock
        self.stem, self.trunk_output = (stem_type or SimpleStemIN)(3, stem_width, *layers), nn.Sequential()
        channels = stem_width
        stages = zip(
            given.depths, given.widths, given.strides, given.group_widths, given.bottleneck_multipliers
        )
        for number, (depth, width, stride, *inner) in enumerate(stages, 1):
            self.trunk_output.add_module(f"block{number}", stage := nn.Sequential())
            for at in range(depth):
                stage.add_module(
                    f"block{number}-{at}", block(channels, width, stride, *layers, *inner, given.se_ratio)
                )
                channels, stride = width, 1
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(channels, num_classes)
        initialise_by_fan_out(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.avgpool(self.trunk_output(self.stem(x))).flatten(1))


def _x(*rule: Any, se_ratio: float | None = None, **kwargs: Any) -> RegNet:
    return RegNet(BlockParams.from_init_params(*rule, se_ratio=se_ratio), **kwargs)  # type: ignore[misc]


_y = partial(_x, se_ratio=0.25)

regnet_x_400mf, RegNet_X_400MF_Weights = family_member(
    "RegNet_X_400MF",
    partial(_x, 22, 24, 24.48, 2.54, 16),
    Weights("regnet_x_400mf-adf1edd5"),
    Weights("regnet_x_400mf-62229a5f", 232),
)
regnet_x_800mf, RegNet_X_800MF_Weights = family_member(
    "RegNet_X_800MF",
    partial(_x, 16, 56, 35.73, 2.28, 16),
    Weights("regnet_x_800mf-ad17e45c"),
    Weights("regnet_x_800mf-94a99ebd", 232),
)
regnet_x_1_6gf, RegNet_X_1_6GF_Weights = family_member(
    "RegNet_X_1_6GF",
    partial(_x, 18, 80, 34.01, 2.25, 24),
    Weights("regnet_x_1_6gf-e3633e7f"),
    Weights("regnet_x_1_6gf-a12f2b72", 232),
)
regnet_x_3_2gf, RegNet_X_3_2GF_Weights = family_member(
    "RegNet_X_3_2GF",
    partial(_x, 25, 88, 26.31, 2.25, 48),
    Weights("regnet_x_3_2gf-f342aeae"),
    Weights("regnet_x_3_2gf-7071aa85", 232),
)
regnet_x_8gf, RegNet_X_8GF_Weights = family_member(
    "RegNet_X_8GF",
    partial(_x, 23, 80, 49.56, 2.88, 120),
    Weights("regnet_x_8gf-03ceed89"),
    Weights("regnet_x_8gf-2b70d774", 232),
)
regnet_x_16gf, RegNet_X_16GF_Weights = family_member(
    "RegNet_X_16GF",
    partial(_x, 22, 216, 55.59, 2.1, 128),
    Weights("regnet_x_16gf-2007eb11"),
    Weights("regnet_x_16gf-ba3796d7", 232),
)
regnet_x_32gf, RegNet_X_32GF_Weights = family_member(
    "RegNet_X_32GF",
    partial(_x, 23, 320, 69.86, 2.0, 168),
    Weights("regnet_x_32gf-9d47f8d0"),
    Weights("regnet_x_32gf-6eb8fdc6", 232),
)
regnet_y_400mf, RegNet_Y_400MF_Weights = family_member(
    "RegNet_Y_400MF",
    partial(_y, 16, 48, 27.89, 2.09, 8),
    Weights("regnet_y_400mf-c65dace8"),
    Weights("regnet_y_400mf-e6988f5f", 232),
)
regnet_y_800mf, RegNet_Y_800MF_Weights = family_member(
    "RegNet_Y_800MF",
    partial(_y, 14, 56, 38.84, 2.4, 16),
    Weights("regnet_y_800mf-1b27b58c"),
    Weights("regnet_y_800mf-58fc7688", 232),
)
regnet_y_1_6gf, RegNet_Y_1_6GF_Weights = family_member(
    "RegNet_Y_1_6GF",
    partial(_y, 27, 48, 20.71, 2.65, 24),
    Weights("regnet_y_1_6gf-b11a554e"),
    Weights("regnet_y_1_6gf-0d7bc02a", 232),
)
regnet_y_3_2gf, RegNet_Y_3_2GF_Weights = family_member(
    "RegNet_Y_3_2GF",
    partial(_y, 21, 80, 42.63, 2.66, 24),
    Weights("regnet_y_3_2gf-b5a9779c"),
    Weights("regnet_y_3_2gf-9180c971", 232),
)
regnet_y_8gf, RegNet_Y_8GF_Weights = family_member(
    "RegNet_Y_8GF",
    partial(_y, 17, 192, 76.82, 2.19, 56),
    Weights("regnet_y_8gf-d0d0e4a8"),
    Weights("regnet_y_8gf-dc2b1b54", 232),
)
regnet_y_16gf, RegNet_Y_16GF_Weights = family_member(
    "RegNet_Y_16GF",
    partial(_y, 18, 200, 106.23, 2.48, 112),
    Weights("regnet_y_16gf-9e6ed7dd"),
    Weights("regnet_y_16gf-3e4a00f9", 232),
    *swag("regnet_y_16gf_swag-43afe44d", 384, "regnet_y_16gf_lc_swag-f3ec0043"),
)
regnet_y_32gf, RegNet_Y_32GF_Weights = family_member(
    "RegNet_Y_32GF",
    partial(_y, 20, 232, 115.89, 2.53, 232),
    Weights("regnet_y_32gf-4dee3f7a"),
    Weights("regnet_y_32gf-8db6d4b5", 232),
    *swag("regnet_y_32gf_swag-04fdfa75", 384, "regnet_y_32gf_lc_swag-e1583746"),
)
regnet_y_128gf, RegNet_Y_128GF_Weights = family_member(
    "RegNet_Y_128GF",
    partial(_y, 27, 456, 160.83, 2.52, 264),
    *swag("regnet_y_128gf_swag-c8ce3e52", 384, "regnet_y_128gf_lc_swag-cbe8ce12"),
)
