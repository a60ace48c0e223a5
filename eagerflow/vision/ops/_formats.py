"""The ways to write a box. Angles are degrees, counter-clockwise in an image whose y axis points down."""

from __future__ import annotations

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor

UPRIGHT = ("xyxy", "xywh", "cxcywh")
ROTATED = ("xywhr", "cxcywhr", "xyxyxyxy")
_LENGTHS = dict(zip(UPRIGHT + ROTATED, (4, 4, 4, 5, 5, 8)))


def check(name: str, boxes: Tensor, format: str) -> None:
    if format not in _LENGTHS:
        raise ValueError(f"{name}: unsupported box format {format!r}; expected one of {list(_LENGTHS)}")
    if boxes.shape[-1:] != (_LENGTHS[format],):
        raise ValueError(
            f"{name}: expected {format} boxes of shape (..., {_LENGTHS[format]}), got {tuple(boxes.shape)}"
        )


def _upright(boxes: Tensor, old: str, new: str) -> Tensor:
    first, second = boxes.split(2, -1)
    size = second - first if old == "xyxy" else second
    start = first - size / 2 if old == "cxcywh" else first
    if new == "xyxy":
        return ef.cat([start, first + size / 2 if old == "cxcywh" else first + size], -1)
    if new == "xywh":
        return ef.cat([start, size], -1)
    return ef.cat([(first + second) / 2 if old == "xyxy" else first + size / 2, size], -1)


def _rotated(boxes: Tensor, old: str, new: str) -> Tensor:
    if old == "xyxyxyxy":
        start, second, third, _ = boxes.split(2, -1)
        along, down = second - start, third - second
        angle = ef.atan2(-along[..., 1:], along[..., :1]).rad2deg()
        sides = ef.cat([along.norm(2, -1, True), down.norm(2, -1, True), angle], -1)
    else:
        start, sides = boxes.split([2, 3], -1)
        width, height, angle = sides.split(1, -1)
        cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
        along, down = width * ef.cat([cos, -sin], -1), height * ef.cat([sin, cos], -1)
        start = start - (along + down) / 2 if old == "cxcywhr" else start
    if new == "xyxyxyxy":
        return ef.cat([start, start + along, start + along + down, start + down], -1)
    return ef.cat([start + (along + down) / 2 if new == "cxcywhr" else start, sides], -1)


def converted(name: str, boxes: Tensor, old: str, new: str) -> Tensor:
    check(name, boxes, old)
    if new not in (family := UPRIGHT if old in UPRIGHT else ROTATED):
        raise ValueError(f"{name}: unsupported conversion; {old} converts to one of {family}, got {new!r}")
    if old == new:
        return boxes.clone()
    if old in UPRIGHT:
        return _upright(boxes, old, new)
    return _rotated(boxes if boxes.is_floating_point() else boxes.float(), old, new)
