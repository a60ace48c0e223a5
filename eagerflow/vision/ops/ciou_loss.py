"""Where torchvision keeps `complete_box_iou_loss`."""

from eagerflow.vision.ops._losses import complete_box_iou_loss

__all__ = ["complete_box_iou_loss"]
