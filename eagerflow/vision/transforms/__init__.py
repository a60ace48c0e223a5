"""Transforms of PIL images, and of tensors of shape (..., C, H, W)."""

from eagerflow.vision.transforms import functional
from eagerflow.vision.transforms._fixed import *
from eagerflow.vision.transforms._geometry import InterpolationMode
from eagerflow.vision.transforms._random import *
from eagerflow.vision.transforms.autoaugment import *
from eagerflow.vision.transforms.transforms import __all__ as __all__
