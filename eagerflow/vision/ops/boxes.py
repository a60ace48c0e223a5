"""Boxes, by default as (x1, y1, x2, y2) along the last dimension."""

from __future__ import annotations

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.regions import surviving_boxes
from eagerflow.vision.ops import _formats, _overlap
from eagerflow.vision.ops._calls import one_call

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "distance_box_iou",
    "generalized_box_iou",
    "masks_to_boxes",
    "nms",
    "remove_small_boxes",
]


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Between "xyxy", "xywh" and "cxcywh", or between the rotated "xywhr", "cxcywhr" and "xyxyxyxy"."""
    return _formats.converted("box_convert", boxes, in_fmt, out_fmt)


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The area of each box."""
    sized = _formats.converted(
        "box_area", _overlap.wide(boxes), fmt, "xywhr" if fmt in _formats.ROTATED else "xywh"
    )
    return sized[..., 2] * sized[..., 3]


def _all_pairs(name: str, boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> tuple[Tensor, Tensor]:
    targets = ("xyxyxyxy", "xywhr") if fmt in _formats.ROTATED else ("xyxy", "xyxy")
    a, b = (
        _formats.converted(name, _overlap.wide(each), fmt, new)
        for each, new in zip((boxes1, boxes2), targets)
    )
    return a.unsqueeze(-2), b.unsqueeze(-3)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The intersection over the union, of each of N boxes with each of M, as (..., N, M)."""
    a, b = _all_pairs("box_iou", boxes1, boxes2, fmt)
    return _overlap.rotated_iou(a, b) if fmt in _formats.ROTATED else _overlap.iou(a, b)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou`, less the share of each pair's hull that neither covers."""
    return _overlap.generalized_iou(*_all_pairs("generalized_box_iou", boxes1, boxes2))


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`box_iou`, less a penalty for the distance between the centres."""
    a, b = _all_pairs("distance_box_iou", boxes1, boxes2)
    return _overlap.iou(a, b) - _overlap.distance_penalty(a, b, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`distance_box_iou`, less a penalty for unlike aspect ratios."""
    a, b = _all_pairs("complete_box_iou", boxes1, boxes2)
    overlap = _overlap.iou(a, b)
    return overlap - _overlap.distance_penalty(a, b, eps) - _overlap.aspect_penalty(a, b, overlap, eps)


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """The boxes, cut to an image of (height, width)."""
    height, width = size
    return ef.stack([boxes[..., ::2].clamp(0, width), boxes[..., 1::2].clamp(0, height)], -1).flatten(-2)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of the boxes whose sides are both at least `min_size`."""
    return ef.where((boxes[..., 2:] - boxes[..., :2] >= min_size).all(-1))[0]


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and last column and row that each of (N, H, W) masks covers, or zeros if it is empty."""
    if masks.ndim != 3:
        raise ValueError(f"masks_to_boxes: expected masks of shape (N, H, W), got {tuple(masks.shape)}")
    if not masks.numel():
        return masks.new_zeros(len(masks), 4, dtype=ef.float32)
    covered = [masks.bool().any(dim).byte() for dim in (1, 2)]
    first = [each.argmax(1) for each in covered]
    last = [each.size(1) - 1 - each.flip(1).argmax(1) for each in covered]
    return (ef.stack(first + last, 1) * covered[0].amax(1, True)).float()


def _suppressed(name: str, boxes: Tensor, scores: Tensor, groups: Tensor | None, threshold: float) -> Tensor:
    shapes = [tuple(each.shape) for each in (scores, groups) if each is not None]
    if boxes.numel() and (boxes.shape[1:] != (4,) or set(shapes) != {(len(boxes),)}):
        raise RuntimeError(
            f"{name}: expected boxes of shape (N, 4) and one score and category for each, got "
            f"{tuple(boxes.shape)} and {' and '.join(map(str, shapes))}"
        )
    order = scores.detach().argsort(descending=True, stable=True)
    if not boxes.numel():
        return order[:0]
    boxes = widened(boxes.detach()) if boxes.is_floating_point() else boxes.double()
    if groups is None:
        return order[surviving_boxes(boxes[order], None, float(threshold))]
    labels, ranks = groups[order].sort(stable=True)
    kept = surviving_boxes(boxes[order[ranks]], labels != labels.roll(1), float(threshold))
    return order[ranks[kept].sort().values]


@one_call
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of boxes that no better kept box overlaps by more than `iou_threshold`."""
    return _suppressed("nms", boxes, scores, None, iou_threshold)


@one_call
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each category of `idxs`."""
    return _suppressed("batched_nms", boxes, scores, idxs, iou_threshold)
