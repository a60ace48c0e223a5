"""Pooling layers."""

from collections.abc import Callable
from typing import Any, ClassVar

from eagerflow._core.tensor import Tensor
from eagerflow._ops.arguments import as_ints
from eagerflow._ops.pooling import OutputSize, Sizes
from eagerflow.nn import functional as F
from eagerflow.nn.modules.module import Module

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdaptiveMaxPool3d",
    "AvgPool1d", "AvgPool2d", "AvgPool3d",
    "MaxPool1d", "MaxPool2d", "MaxPool3d",
]  # fmt: skip


class _Pool(Module):
    """Calls `_function` with the attributes `_arguments`, and shows the attributes `_shown`."""

    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[tuple[str, ...]]
    _shown: ClassVar[tuple[str, ...]]

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, *[getattr(self, name) for name in self._arguments])

    def extra_repr(self) -> str:
        return self._settings(*self._shown)


class _MaxPool(_Pool):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    _arguments = (*_shown, "return_indices")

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


class _AvgPool(_Pool):
    _shown = ("kernel_size", "stride", "padding")
    _arguments: ClassVar[tuple[str, ...]] = (*_shown, "ceil_mode", "count_include_pad", "divisor_override")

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


class _AdaptiveMaxPool(_Pool):
    _shown = ("output_size",)
    _arguments = (*_shown, "return_indices")

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices


class _AdaptiveAvgPool(_Pool):
    _shown = _arguments = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size


class MaxPool1d(_MaxPool):
    """The maximum of each window of ([N,] C, L)."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPool):
    """The maximum of each window of ([N,] C, H, W)."""

    _function = F.max_pool2d


class MaxPool3d(_MaxPool):
    """The maximum of each window of ([N,] C, D, H, W)."""

    _function = F.max_pool3d


class AvgPool1d(_AvgPool):
    """The mean of each window of ([N,] C, L)."""

    _function = F.avg_pool1d
    _arguments = _AvgPool._arguments[:-1]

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


class AvgPool2d(_AvgPool):
    """The mean of each window of ([N,] C, H, W)."""

    _function = F.avg_pool2d


class AvgPool3d(_AvgPool):
    """The mean of each window of ([N,] C, D, H, W)."""

    _function = F.avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover ([N,] C, L) evenly."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover ([N,] C, H, W) evenly."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover ([N,] C, D, H, W) evenly."""

    _function = F.adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover ([N,] C, L) evenly."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover ([N,] C, H, W) evenly."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover ([N,] C, D, H, W) evenly."""

    _function = F.adaptive_avg_pool3d
