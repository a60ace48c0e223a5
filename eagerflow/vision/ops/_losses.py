"""Losses of detectors. Boxes are (x1, y1, x2, y2), each against the one at the same index."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.vision.ops import _overlap


def _reduced(name: str, loss: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: reduction should be 'none', 'mean' or 'sum', got {reduction!r}")
    if reduction == "none":
        return loss
    return loss.mean() if reduction == "mean" and loss.numel() else loss.sum()


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 less the generalized IoU."""
    loss = 1 - _overlap.generalized_iou(_overlap.wide(boxes1), _overlap.wide(boxes2), eps)
    return _reduced("generalized_box_iou_loss", loss, reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 less the distance IoU."""
    a, b = _overlap.wide(boxes1), _overlap.wide(boxes2)
    loss = 1 - _overlap.iou(a, b, eps) + _overlap.distance_penalty(a, b, eps)
    return _reduced("distance_box_iou_loss", loss, reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 less the complete IoU."""
    a, b = _overlap.wide(boxes1), _overlap.wide(boxes2)
    overlap = _overlap.iou(a, b, eps)
    loss = 1 - overlap + _overlap.distance_penalty(a, b, eps) + _overlap.aspect_penalty(a, b, overlap, eps)
    return _reduced("complete_box_iou_loss", loss, reduction)


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """Cross entropy of logits, times the error to the power `gamma`. Unless -1, `alpha` weighs the ones."""
    if not 0 <= alpha <= 1 and alpha != -1:
        raise ValueError(f"sigmoid_focal_loss: alpha should be between 0 and 1, or -1 for none, got {alpha}")
    error = targets * (-inputs).sigmoid() + (1 - targets) * inputs.sigmoid()
    loss = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none") * error**gamma
    if alpha >= 0:
        loss = loss * (alpha * targets + (1 - alpha) * (1 - targets))
    return _reduced("sigmoid_focal_loss", loss, reduction)
