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
from eagerflow.vision.ops.drop_block import DropBlock2d, DropBlock3d, drop_block2d, drop_block3d
from eagerflow.vision.ops.feature_pyramid_network import FeaturePyramidNetwork
from eagerflow.vision.ops.misc import *
from eagerflow.vision.ops.poolers import MultiScaleRoIAlign
from eagerflow.vision.ops.ps_roi_align import PSRoIAlign, ps_roi_align
from eagerflow.vision.ops.ps_roi_pool import PSRoIPool, ps_roi_pool
from eagerflow.vision.ops.roi_align import RoIAlign, roi_align
from eagerflow.vision.ops.roi_pool import RoIPool, roi_pool
from eagerflow.vision.ops.stochastic_depth import StochasticDepth, stochastic_depth

__all__ = [
    "DeformConv2d",
    "DropBlock2d",
    "DropBlock3d",
    "FeaturePyramidNetwork",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "StochasticDepth",
    "complete_box_iou_loss",
    "deform_conv2d",
    "distance_box_iou_loss",
    "drop_block2d",
    "drop_block3d",
    "generalized_box_iou_loss",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
    "sigmoid_focal_loss",
    "stochastic_depth",
]
__all__ += boxes.__all__
__all__ += misc.__all__
