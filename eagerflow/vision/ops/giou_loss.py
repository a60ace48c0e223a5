"""Where torchvision keeps `generalized_box_iou_loss`."""

from eagerflow.vision.ops._losses import generalized_box_iou_loss

__all__ = ["generalized_box_iou_loss"]
