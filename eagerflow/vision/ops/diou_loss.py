"""Where torchvision keeps `distance_box_iou_loss`."""

from eagerflow.vision.ops._losses import distance_box_iou_loss

__all__ = ["distance_box_iou_loss"]
