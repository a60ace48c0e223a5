"""Layers between images and their sliding windows."""

from eagerflow._ops.nn.pooling import Sizes
from eagerflow.nn import functional as F
from eagerflow.nn.modules._function import FunctionLayer

__all__ = ["Fold", "Unfold"]


class Unfold(FunctionLayer):
    """Each sliding window of ([N,] C, H, W) as a column."""

    _ef_function = F.unfold
    _ef_arguments = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride


class Fold(FunctionLayer):
    """Adds each column to its window of an image: the transpose of `Unfold`."""

    _ef_function = F.fold
    _ef_arguments = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride
