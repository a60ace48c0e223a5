"""Building blocks of image models."""

from eagerflow.vision.ops.misc import MLP, Conv2dNormActivation, Permute, SqueezeExcitation
from eagerflow.vision.ops.stochastic_depth import StochasticDepth, stochastic_depth

__all__ = [
    "MLP",
    "Conv2dNormActivation",
    "Permute",
    "SqueezeExcitation",
    "StochasticDepth",
    "stochastic_depth",
]
