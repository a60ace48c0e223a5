"""Dropout of whole blocks of a feature map."""

from __future__ import annotations

import math

import eagerflow as ef
from eagerflow import fx, nn
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F

__all__ = ["DropBlock2d", "DropBlock3d", "drop_block2d", "drop_block3d"]


def _dropped(
    rank: int, input: Tensor, p: float, side: int, inplace: bool, eps: float, training: bool
) -> Tensor:
    name, sizes = f"drop_block{rank}d", input.shape[2:]
    if not 0 <= p <= 1 or len(sizes) != rank:
        raise ValueError(
            f"{name}: expected p in [0, 1] and {rank + 2} dimensions, got {p} and shape {tuple(input.shape)}"
        )
    if not training or p == 0 or not input.numel():
        return input
    if (side := min(side, *sizes)) < 1 or side % 2 == 0:
        raise ValueError(
            f"{name}: block_size, or the input's side if that is less, should be odd, got {side}"
        )
    corners = [size - side + 1 for size in sizes]
    chance = p * math.prod(sizes) / (side**rank * math.prod(corners))
    seeds = ef.rand(*input.shape[:2], *corners, dtype=ef.float32, device=input.device) < chance
    grow = F.max_pool2d if rank == 2 else F.max_pool3d
    kept = 1 - grow(F.pad(seeds.float(), [side - 1] * (2 * rank)), side, 1)
    factors = kept * (kept.numel() / (kept.sum() + eps))
    return input.mul_(factors) if inplace else (input * factors).to(input.dtype)


@fx.wrap
def drop_block2d(
    input: Tensor, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6, training: bool = True
) -> Tensor:
    """Zero about the share `p` of (N, C, H, W) in squares of `block_size`, and scale up what is left."""
    return _dropped(2, input, p, block_size, inplace, eps, training)


@fx.wrap
def drop_block3d(
    input: Tensor, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6, training: bool = True
) -> Tensor:
    """`drop_block2d` with cubes of (N, C, D, H, W)."""
    return _dropped(3, input, p, block_size, inplace, eps, training)


class DropBlock2d(nn.Module):
    """`drop_block2d` while training."""

    def __init__(self, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6) -> None:
        super().__init__()
        self.p, self.block_size, self.inplace, self.eps = p, block_size, inplace, eps

    def forward(self, input: Tensor) -> Tensor:
        return drop_block2d(input, self.p, self.block_size, self.inplace, self.eps, self.training)

    def extra_repr(self) -> str:
        return self._ef_settings("p", "block_size", "inplace")


class DropBlock3d(DropBlock2d):
    """`drop_block3d` while training."""

    def forward(self, input: Tensor) -> Tensor:
        return drop_block3d(input, self.p, self.block_size, self.inplace, self.eps, self.training)
