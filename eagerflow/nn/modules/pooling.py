"""Pooling layers."""

from collections.abc import Sequence
from typing import ClassVar

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints
from eagerflow._ops.nn.pooling import OutputSize, Sizes
from eagerflow.nn import functional as F
from eagerflow.nn.modules._function import FunctionLayer
from eagerflow.nn.modules.utils import _ntuple

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d",
    "FractionalMaxPool3d", "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d",
    "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _MaxPoolNd(FunctionLayer):
    _ef_shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    _ef_arguments = (*_ef_shown, "return_indices")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode


class _AvgPoolNd(FunctionLayer):
    _ef_shown = ("kernel_size", "stride", "padding")
    _ef_arguments: ClassVar[tuple[str, ...]] = (
        *_ef_shown,
        "ceil_mode",
        "count_include_pad",
        "divisor_override",
    )
    divisor_override: int | None = None  # PyTorch's pickles of AvgPool1d lack it

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override


class _AdaptiveMaxPoolNd(FunctionLayer):
    _ef_shown = ("output_size",)
    _ef_arguments = (*_ef_shown, "return_indices")

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices


class _AdaptiveAvgPoolNd(FunctionLayer):
    _ef_shown = _ef_arguments = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size


class MaxPool1d(_MaxPoolNd):
    """The maximum of each window of ([N,] C, L)."""

    _ef_function = F.max_pool1d


class MaxPool2d(_MaxPoolNd):
    """The maximum of each window of ([N,] C, H, W).

    The output's height is (H + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    Args:
        kernel_size: A window's size. This and the next three are a number or (height, width).
        stride: The step from one window to the next; by default `kernel_size`.
        padding: How much minus infinity is added on both sides.
        dilation: The step between a window's elements.
        return_indices: Also gives where each maximum was, for `MaxUnpool2d`.
        ceil_mode: Keeps a last window that reaches beyond the edge.

    >>> nn.MaxPool2d(2)(torch.arange(8.0).view(1, 2, 4))
    tensor([[[5., 7.]]])
    """

    _ef_function = F.max_pool2d


class MaxPool3d(_MaxPoolNd):
    """The maximum of each window of ([N,] C, D, H, W)."""

    _ef_function = F.max_pool3d


class AvgPool1d(_AvgPoolNd):
    """The mean of each window of ([N,] C, L)."""

    _ef_function = F.avg_pool1d
    _ef_arguments = _AvgPoolNd._ef_arguments[:-1]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        sizes = (kernel_size, kernel_size if stride is None else stride, padding)
        kernel_size, stride, padding = (as_ints("AvgPool1d", each) for each in sizes)
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window of ([N,] C, H, W)."""

    _ef_function = F.avg_pool2d


class AvgPool3d(_AvgPoolNd):
    """The mean of each window of ([N,] C, D, H, W)."""

    _ef_function = F.avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that cover ([N,] C, L) evenly."""

    _ef_function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that cover ([N,] C, H, W) evenly."""

    _ef_function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that cover ([N,] C, D, H, W) evenly."""

    _ef_function = F.adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover ([N,] C, L) evenly."""

    _ef_function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover ([N,] C, H, W) evenly.

    `output_size` is a number or (height, width), where None keeps a size. With 1 it gives each channel's
    mean, whatever the size of the image.

    >>> nn.AdaptiveAvgPool2d(1)(torch.randn(8, 64, 7, 9)).shape
    torch.Size([8, 64, 1, 1])
    """

    _ef_function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover ([N,] C, D, H, W) evenly."""

    _ef_function = F.adaptive_avg_pool3d


class _LPPoolNd(FunctionLayer):
    _ef_arguments = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode


class LPPool1d(_LPPoolNd):
    """`sum(window ** norm_type) ** (1 / norm_type)` for each window of ([N,] C, L)."""

    _ef_function = F.lp_pool1d


class LPPool2d(_LPPoolNd):
    """`sum(window ** norm_type) ** (1 / norm_type)` for each window of ([N,] C, H, W)."""

    _ef_function = F.lp_pool2d


class LPPool3d(_LPPoolNd):
    """`sum(window ** norm_type) ** (1 / norm_type)` for each window of ([N,] C, D, H, W)."""

    _ef_function = F.lp_pool3d


class _MaxUnpoolNd(FunctionLayer):
    _ef_dims: ClassVar[int]
    _ef_shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        sizes = (kernel_size, kernel_size if stride is None else stride, padding)
        self.kernel_size, self.stride, self.padding = map(_ntuple(self._ef_dims), sizes)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:  # type: ignore[override]
        return self._ef_call(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Zeros, with each maximum back where `MaxPool1d` found it."""

    _ef_dims, _ef_function = 1, F.max_unpool1d


class MaxUnpool2d(_MaxUnpoolNd):
    """Zeros, with each maximum back where `MaxPool2d` found it."""

    _ef_dims, _ef_function = 2, F.max_unpool2d


class MaxUnpool3d(_MaxUnpoolNd):
    """Zeros, with each maximum back where `MaxPool3d` found it."""

    _ef_dims, _ef_function = 3, F.max_unpool3d


class _FractionalMaxPoolNd(FunctionLayer):
    _ef_dims: ClassVar[int]
    _ef_shown = ("kernel_size", "output_size", "output_ratio")
    _ef_arguments = (*_ef_shown, "return_indices", "_random_samples")

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.output_size, self.output_ratio = (
            None if each is None else _ntuple(self._ef_dims)(each)
            for each in (kernel_size, output_size, output_ratio)
        )
        if (output_size is None) == (output_ratio is None) or not all(
            0 < each < 1 for each in self.output_ratio or ()
        ):
            raise ValueError(
                f"{self._get_name()}: expected either output_size, or output_ratio between 0 and 1"
            )
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """`MaxPool2d` with random strides that give `output_size`, or `output_ratio` of the input's size."""

    _ef_dims, _ef_function = 2, F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """`MaxPool3d` with random strides that give `output_size`, or `output_ratio` of the input's size."""

    _ef_dims, _ef_function = 3, F.fractional_max_pool3d
