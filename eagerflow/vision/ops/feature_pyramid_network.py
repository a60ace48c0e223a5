"""Feature pyramids: coarse maps are enlarged and added to the finer ones."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from eagerflow import nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.ops.misc import Conv2dNormActivation

__all__ = ["ExtraFPNBlock", "FeaturePyramidNetwork", "LastLevelMaxPool", "LastLevelP6P7"]

_Levels: TypeAlias = tuple[list[Tensor], list[str]]


def _initialise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, a=1)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class ExtraFPNBlock(nn.Module):
    """Its `forward` takes a pyramid's maps, inputs and names, and gives longer lists of maps and names."""


class LastLevelMaxPool(ExtraFPNBlock):
    """Adds "pool", every other pixel of the coarsest map."""

    def forward(self, x: list[Tensor], y: list[Tensor], names: list[str]) -> _Levels:
        return [*x, F.max_pool2d(x[-1], 1, 2)], [*names, "pool"]


class LastLevelP6P7(ExtraFPNBlock):
    """Adds RetinaNet's "p6" and "p7", from the coarsest map if the channels agree, or else from its input."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.p6, self.p7 = (nn.Conv2d(each, out_channels, 3, 2, 1) for each in (in_channels, out_channels))
        self.use_P5 = in_channels == out_channels
        _initialise(self)

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> _Levels:
        sixth = self.p6((p if self.use_P5 else c)[-1])
        return [*p, sixth, self.p7(sixth.relu())], [*names, "p6", "p7"]


class FeaturePyramidNetwork(nn.Module):
    """From named feature maps, finest first, to maps of the same sizes with `out_channels` each."""

    _version = 2

    def __init__(
        self,
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: ExtraFPNBlock | None = None,
        norm_layer: Callable[..., nn.Module] | None = None,
    ) -> None:
        super().__init__()
        if 0 in in_channels_list:
            raise ValueError(f"FeaturePyramidNetwork: every map needs channels, got {in_channels_list}")
        if not isinstance(extra_blocks, ExtraFPNBlock | None):
            raise TypeError(f"FeaturePyramidNetwork: expected an ExtraFPNBlock, got {type(extra_blocks)}")
        block = partial(Conv2dNormActivation, norm_layer=norm_layer, activation_layer=None)
        self.inner_blocks = nn.ModuleList(block(each, out_channels, 1) for each in in_channels_list)
        self.layer_blocks = nn.ModuleList(block(out_channels, out_channels, 3) for _ in in_channels_list)
        _initialise(self)
        self.extra_blocks = extra_blocks

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        """In checkpoints from before torchvision 0.13, a block is a bare convolution."""
        bare = re.compile(rf"({re.escape(prefix)}(?:inner|layer)_blocks\.\d+)\.(weight|bias)")
        for found in filter(None, map(bare.fullmatch, list(state_dict))):
            state_dict[f"{found[1]}.0.{found[2]}"] = state_dict.pop(found[0])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Mapping[str, Tensor]) -> dict[str, Tensor]:
        names, inputs, maps, coarser = list(x), list(x.values()), [], None
        if len(inputs) != len(self.inner_blocks):
            raise ValueError(f"FeaturePyramidNetwork: expected {len(self.inner_blocks)} maps, got {names}")
        for input, lateral, smooth in reversed(list(zip(inputs, self.inner_blocks, self.layer_blocks))):
            merged = lateral(input)
            coarser = merged if coarser is None else merged + F.interpolate(coarser, merged.shape[-2:])
            maps.append(smooth(coarser))
        maps.reverse()
        if self.extra_blocks is not None:
            maps, names = self.extra_blocks(maps, inputs, names)
        return OrderedDict(zip(names, maps))
