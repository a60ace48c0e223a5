"""Deformable convolution: each tap reads the input at an offset of its own."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn.modules.utils import _pair

__all__ = ["DeformConv2d", "deform_conv2d"]


def _sampled(planes: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """(N, C, H, W) at the points (N, P), bilinearly and with zeros around it, as (N, C, P)."""
    height, width = planes.shape[2:]
    framed = F.pad(planes, (1, 1, 1, 1)).flatten(2)

    def at(row: Tensor, column: Tensor) -> Tensor:
        places = (row.long().clamp(-1, height) + 1) * (width + 2) + column.long().clamp(-1, width) + 1
        return framed.gather(2, places[:, None].expand(-1, planes.size(1), -1))

    top, left = y.detach().floor(), x.detach().floor()
    above, below = (at(row, left).lerp(at(row, left + 1), (x - left)[:, None]) for row in (top, top + 1))
    return above.lerp(below, (y - top)[:, None])


@rounds_once
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """`conv2d` whose taps move by `offset` and are weighed by `mask`.

    At each output position, `offset` has (dy, dx) for each tap of each group of input channels, and `mask`
    one number.
    """
    (batch, channels, *image), (filters, depth, *kernel) = input.shape, weight.shape
    places = []
    for size, taps, step, pad, gap in zip(image, kernel, *map(_pair, (stride, padding, dilation))):
        starts = ef.arange(-pad, size + pad - (taps - 1) * gap, step, device=input.device)
        places.append(ef.arange(taps, device=input.device)[:, None] * gap + starts)
    rows, columns = places
    count, sides = kernel[0] * kernel[1], (rows.size(1), columns.size(1))
    sets = max(offset.size(1) // (2 * count), 1)
    if offset.shape != (batch, 2 * sets * count, *sides) or channels % sets or channels % depth:
        raise RuntimeError(
            f"deform_conv2d: for input {tuple(input.shape)} and weight {tuple(weight.shape)}, expected an "
            f"offset ({batch}, {2 * count} * groups, {sides[0]}, {sides[1]}), got {tuple(offset.shape)}"
        )
    if mask is not None and mask.shape != (expected := (batch, sets * count, *sides)):
        raise RuntimeError(f"deform_conv2d: expected a mask of shape {expected}, got {tuple(mask.shape)}")
    dy, dx = offset.reshape(batch * sets, *kernel, 2, *sides).unbind(3)
    y, x = dy + rows[:, None, :, None], dx + columns[:, None]
    read = _sampled(input.reshape(batch * sets, channels // sets, *image), y.flatten(1), x.flatten(1))
    if mask is not None:
        read = read * mask.reshape(batch * sets, 1, read.size(2))
    patches = read.reshape(batch, channels * count, *sides)
    return F.conv2d(patches, weight.reshape(filters, -1, 1, 1), bias, groups=channels // depth)


class DeformConv2d(nn.Module):
    """`deform_conv2d` with a weight and a bias, which start as a `Conv2d`'s."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        plain = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        for name in ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups"):
            setattr(self, name, getattr(plain, name))
        self.weight, self.bias = plain.weight, plain.bias

    def reset_parameters(self) -> None:
        nn.Conv2d.reset_parameters(self)  # type: ignore[arg-type]

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )
