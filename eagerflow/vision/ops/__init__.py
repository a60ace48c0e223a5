"""Building blocks of image models, and operations on boxes."""

from eagerflow.vision.ops import boxes, misc
from eagerflow.vision.ops._losses import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)
from eagerflow.vision.ops.boxes import *
from eagerflow.vision.ops.deform_conv import DeformConv2d, deform_conv2d
from eagerflow.vision.ops.misc import *
from eagerflow.vision.ops.roi_align import RoIAlign, roi_align
from eagerflow.vision.ops.stochastic_depth import StochasticDepth, stochastic_depth

__all__ = [
    "DeformConv2d",
    "RoIAlign",
    "StochasticDepth",
    "complete_box_iou_loss",
    "deform_conv2d",
    "distance_box_iou_loss",
    "generalized_box_iou_loss",
    "roi_align",
    "sigmoid_focal_loss",
    "stochastic_depth",
]
__all__ += boxes.__all__
__all__ += misc.__all__
