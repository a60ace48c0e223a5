"""The transform classes, under the path that torchvision gives them too."""

from eagerflow.vision.transforms import _fixed, _random, autoaugment
from eagerflow.vision.transforms._fixed import *  # noqa: F403
from eagerflow.vision.transforms._geometry import InterpolationMode
from eagerflow.vision.transforms._random import *  # noqa: F403
from eagerflow.vision.transforms.autoaugment import *  # noqa: F403

__all__ = ["InterpolationMode"]
__all__ += _fixed.__all__
__all__ += _random.__all__
__all__ += autoaugment.__all__
