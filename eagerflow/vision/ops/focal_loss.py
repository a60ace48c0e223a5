"""Where torchvision keeps `sigmoid_focal_loss`."""

from eagerflow.vision.ops._losses import sigmoid_focal_loss

__all__ = ["sigmoid_focal_loss"]
