"""Rotated boxes, as float64 corners (..., 4, 2) that run clockwise on the screen."""

from __future__ import annotations

import math
from collections.abc import Sequence

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor


def _axes(along: Tensor) -> Tensor:
    """Unit rows: this direction, and a quarter turn from it."""
    angle = ef.atan2(along[..., 1], along[..., 0])
    return ef.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], -1).unflatten(-1, (2, 2))


def rectangle(low: Tensor, high: Tensor) -> Tensor:
    return ef.cat([low, high], -1)[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2))


def squared(corners: Tensor) -> Tensor:
    """The rectangle around a parallelogram that keeps its longer sides. A mirrored one is turned over."""
    along, down = corners[..., 1, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 0, :]
    mirrored = along[..., :1] * down[..., 1:] < along[..., 1:] * down[..., :1]
    upright = ef.stack([down[..., 1], -down[..., 0]], -1)
    taller = down.norm(2, -1, True) > along.norm(2, -1, True)
    axes = _axes(ef.where(taller, upright, ef.where(mirrored, -along, along)))
    half = (ef.stack([along, down], -2) @ axes.mT).abs().sum(-2) / 2
    return corners[..., ::2, :].mean(-2, True) + rectangle(-half, half) @ axes


def _cut_sides(corners: Tensor, size: Tensor) -> Tensor:
    """The ends of the part of each side that lies between 0 and `size`, or NaN if none does."""
    sides = corners.roll(-1, -2) - corners
    crossings = ef.stack([-corners - 1e-9, size + 1e-9 - corners]) / sides
    enters, leaves = (
        crossings.amin(0).amax(-1, True).clamp(min=0),
        crossings.amax(0).amin(-1, True).clamp(max=1),
    )
    ends = (ef.where(enters <= leaves, corners + each * sides, math.nan) for each in (enters, leaves))
    return ef.cat(list(ends), -2)


def clamped(name: str, corners: Tensor, canvas: Sequence[int], mode: str) -> Tensor:
    """The least box at the same angle around what lies on the canvas, or zeros if nothing does."""
    if mode != "soft":
        raise NotImplementedError(
            f"{name}: eagerflow lacks hard clamping of rotated boxes; use 'soft' or None"
        )
    origin, size = corners[..., :1, :], corners.new_tensor(canvas[::-1])
    axes = _axes(corners[..., 1, :] - corners[..., 0, :])
    own, frame = ((each - origin) @ axes.mT for each in (corners, rectangle(size * 0, size)))
    shared = ef.cat([(_cut_sides(corners, size) - origin) @ axes.mT, _cut_sides(frame, own[..., 2:3, :])], -2)
    low, high = shared.nan_to_num(math.inf).amin(-2), shared.nan_to_num(-math.inf).amax(-2)
    return ef.where((low <= high)[..., None, :], origin + rectangle(low, high) @ axes, 0)
