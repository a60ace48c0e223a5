"""How much boxes overlap. The operands broadcast, so these serve both all pairs and matched pairs."""

from __future__ import annotations

import math

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor


def wide(boxes: Tensor) -> Tensor:
    """Areas overflow a narrow dtype."""
    return boxes if boxes.itemsize >= 4 else boxes.float() if boxes.is_floating_point() else boxes.int()


def _product(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Tensor) -> Tensor:
    return _product(_sides(boxes))


def _hull_sides(a: Tensor, b: Tensor) -> Tensor:
    return (ef.maximum(a[..., 2:], b[..., 2:]) - ef.minimum(a[..., :2], b[..., :2])).clamp(min=0)


def intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = _product((ef.minimum(a[..., 2:], b[..., 2:]) - ef.maximum(a[..., :2], b[..., :2])).clamp(min=0))
    return shared, area(a) + area(b) - shared


def iou(a: Tensor, b: Tensor, eps: float = 0) -> Tensor:
    shared, union = intersection_and_union(a, b)
    return shared / (union + eps if eps else union)


def generalized_iou(a: Tensor, b: Tensor, eps: float = 0) -> Tensor:
    (shared, union), hull = intersection_and_union(a, b), _product(_hull_sides(a, b))
    return shared / (union + eps) - (hull - union) / (hull + eps)


def distance_penalty(a: Tensor, b: Tensor, eps: float) -> Tensor:
    """The squared distance between the centres, over the squared diagonal of the hull."""
    apart = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    return apart.square().sum(-1) / (_hull_sides(a, b).square().sum(-1) + eps)


def aspect_penalty(a: Tensor, b: Tensor, overlap: Tensor, eps: float) -> Tensor:
    first, second = ((sides[..., 0] / sides[..., 1]).atan() for sides in (_sides(a), _sides(b)))
    mismatch = (2 / math.pi * (first - second)).square()
    return (mismatch / (1 - overlap + mismatch + eps)).detach() * mismatch


def rotated_iou(corners: Tensor, frames: Tensor) -> Tensor:
    """Of xyxyxyxy and xywhr boxes. One's outline, clamped into the other, encloses what they share."""
    origin, sides, angle = frames[..., None, :].split([2, 2, 1], -1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    x, y = (corners.unflatten(-1, (4, 2)) - origin).split(1, -1)
    starts = ef.cat([x * cos - y * sin, x * sin + y * cos], -1)
    edges = starts.roll(-1, -2) - starts
    steps = edges.masked_fill(edges == 0, 1)
    bends = ef.cat([ef.zeros_like(starts[..., :1]), -starts / steps, (sides - starts) / steps], -1)
    outline = starts[..., None, :] + bends.clamp(0, 1).sort(-1).values[..., None] * edges[..., None, :]
    x, y = ef.minimum(outline.flatten(-3, -2).clamp(min=0), sides).unbind(-1)
    shared = (x * y.roll(-1, -1) - y * x.roll(-1, -1)).sum(-1).abs() / 2
    union = _product(edges.norm(2, -1)) + _product(frames[..., 2:4]) - shared
    return shared / union.masked_fill(union == 0, 1)
