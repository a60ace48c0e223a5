"""Layers that move pixels between channels and space."""

from eagerflow.nn import functional as F
from eagerflow.nn.modules._function import FunctionLayer

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(FunctionLayer):
    """(..., C * r * r, H, W) rearranged to (..., C, H * r, W * r)."""

    _ef_function = F.pixel_shuffle
    _ef_arguments = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor


class PixelUnshuffle(FunctionLayer):
    """The inverse of `PixelShuffle`."""

    _ef_function = F.pixel_unshuffle
    _ef_arguments = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor
