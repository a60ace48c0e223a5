"""Convolution layers, plain and transposed, in one to three dimensions."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn.modules.linear import _init_by_fan_in
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_Sizes = int | Sequence[int]
_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _ef_dims = 0  # a subclass that does not say has as many as its kernel_size
    weight: Parameter
    bias: Parameter | None
    padding: Any  # a tuple, or "same" or "valid"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: _Sizes,
        padding: str | _Sizes,
        dilation: _Sizes,
        transposed: bool,
        output_padding: _Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self._ef_dims = self._ef_dims or len(kernel_size)
        self.transposed = transposed
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._ef_per_dimension("kernel_size", kernel_size)
        self.stride = self._ef_per_dimension("stride", stride)
        self.padding = padding if isinstance(padding, str) else self._ef_per_dimension("padding", padding)
        self.dilation = self._ef_per_dimension("dilation", dilation)
        self.output_padding = self._ef_per_dimension("output_padding", output_padding)
        self.groups = groups
        self.padding_mode = padding_mode
        self._ef_check_arguments()
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self._ef_create("weight", (rows, columns // groups, *self.kernel_size), device=device, dtype=dtype)
        self._ef_create("bias", (out_channels,) if bias else None, device=device, dtype=dtype)
        self.reset_parameters()

    def _ef_per_dimension(self, name: str, value: _Sizes) -> tuple[int, ...]:
        sizes = tuple(value) if isinstance(value, Iterable) else (value,)
        if len(sizes) not in (1, self._ef_dims):
            raise ValueError(f"{self._get_name()}: {name} takes 1 or {self._ef_dims} integers, got {value}")
        return tuple(map(operator.index, sizes)) * (self._ef_dims // len(sizes))

    def _ef_check_arguments(self) -> None:
        layer = self._get_name()
        if self.groups <= 0:
            raise ValueError(f"{layer}: groups must be a positive integer, got {self.groups}")
        for name in ("in_channels", "out_channels"):
            if (channels := getattr(self, name)) % self.groups:
                raise ValueError(
                    f"{layer}: {name} must be divisible by groups, got {channels} and {self.groups}"
                )
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if self.padding_mode not in modes:
            raise ValueError(f"{layer}: padding_mode must be one of {modes}, got {self.padding_mode!r}")
        if isinstance(self.padding, str):
            if self.transposed or self.padding not in ("same", "valid"):
                allowed = "integers" if self.transposed else "integers, 'same' or 'valid'"
                raise ValueError(f"{layer}: padding takes {allowed}, got {self.padding!r}")
            if self.padding == "same" and set(self.stride) != {1}:
                raise ValueError(f"{layer}: padding='same' needs stride 1, got stride={self.stride}")

    def reset_parameters(self) -> None:
        """Draw weight and bias uniformly within 1 / sqrt(fan_in)."""
        _init_by_fan_in(self.weight, self.bias)

    def extra_repr(self) -> str:
        text = (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
        )
        zeros, ones = (0,) * self._ef_dims, (1,) * self._ef_dims
        for name, default in (
            ("padding", zeros),
            ("dilation", ones),
            ("output_padding", zeros),
            ("groups", 1),
        ):
            if getattr(self, name) != default:
                text += f", {name}={getattr(self, name)}"
        if self.bias is None:
            text += ", bias=False"
        return text if self.padding_mode == "zeros" else f"{text}, padding_mode={self.padding_mode}"


class _Conv(_ConvNd):
    _ef_function: ClassVar[str]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: str | _Sizes = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, False, 0
        super().__init__(in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode), 0
        return getattr(F, self._ef_function)(
            input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `F.pad` takes it: before and after, last dimension first."""
        if self.padding == "same":
            totals = [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size)]
        else:
            totals = [0] * self._ef_dims if self.padding == "valid" else [2 * side for side in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class _ConvTransposeNd(_ConvNd):
    _ef_function: ClassVar[str]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, True, output_padding
        super().__init__(in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks one of the sizes that a stride leaves open, in place of `output_padding`."""
        geometry = self.stride, self.padding, self.kernel_size, self._ef_dims, self.dilation
        extra = self._output_padding(input, output_size, *geometry)
        return getattr(F, self._ef_function)(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _output_padding(
        self, input: Tensor, output_size: Sequence[int] | None, stride: Sequence[int], padding: Any,
        kernel_size: Sequence[int], num_spatial_dims: int, dilation: Sequence[int] | None = None,
    ) -> Any:  # fmt: skip
        if output_size is None:
            return self.output_padding
        layer, dims = self._get_name(), num_spatial_dims
        if len(output_size) not in (dims, input.ndim):
            raise ValueError(
                f"{layer}: output_size takes {dims} or {input.ndim} sizes, got {tuple(output_size)}"
            )
        geometry = zip(input.shape[-dims:], stride, padding, dilation or [1] * dims, kernel_size)
        smallest = [(n - 1) * step - 2 * pad + gap * (k - 1) + 1 for n, step, pad, gap, k in geometry]
        extra = tuple(wanted - least for wanted, least in zip(output_size[-dims:], smallest))
        if not all(0 <= added < step for added, step in zip(extra, stride)):
            largest = [least + step - 1 for least, step in zip(smallest, stride)]
            raise ValueError(
                f"{layer}: for input shape {tuple(input.shape)} output_size must lie between {smallest} and "
                f"{largest}, got {list(output_size[-dims:])}"
            )
        return extra


class Conv1d(_Conv):
    """Convolution over (N, C, L); `weight` is (out_channels, in_channels / groups, *kernel_size).

    The channels come before the length, and N may be left out. The output is (N, out_channels, L'), where
    L' = (L + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    The arguments are those of `Conv2d`, with one number where it takes a pair.

    >>> nn.Conv1d(4, 8, kernel_size=3)(torch.randn(2, 4, 100)).shape
    torch.Size([2, 8, 98])
    """

    _ef_dims, _ef_function = 1, "conv1d"


class Conv2d(_Conv):
    """Convolution over (N, C, H, W); `weight` is (out_channels, in_channels / groups, *kernel_size).

    N may be left out. The output is (N, out_channels, H', W'), where
    H' = (H + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1, and W' likewise.

    Args:
        in_channels, out_channels: C, and the number of filters.
        kernel_size: A filter's size. This and the next three are a number or (height, width).
        stride: The step from one window to the next.
        padding: What is added on both sides; or "valid" for none, or "same" to keep the size at stride 1.
        dilation: The step between a filter's taps.
        groups: Splits both sets of channels into so many separate convolutions; C makes it depthwise.
        bias: Whether it learns a number to add to each output channel.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    >>> conv = nn.Conv2d(3, 16, kernel_size=3, stride=2, padding=1)
    >>> conv(torch.randn(8, 3, 32, 32)).shape
    torch.Size([8, 16, 16, 16])
    """

    _ef_dims, _ef_function = 2, "conv2d"


class Conv3d(_Conv):
    """Convolution over (N, C, D, H, W); `weight` is (out_channels, in_channels / groups, *kernel_size)."""

    _ef_dims, _ef_function = 3, "conv3d"


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`; `weight` is (in_channels, out_channels / groups, *kernel_size)."""

    _ef_dims, _ef_function = 1, "conv_transpose1d"


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`; `weight` is (in_channels, out_channels / groups, *kernel_size).

    It takes ([N,] in_channels, H, W) to ([N,] out_channels, H', W'), where
    H' = (H - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1.

    The arguments are those of `Conv2d`, but `stride` enlarges the image, `padding` crops it, and
    `padding_mode` must be "zeros". `output_padding` adds to the bottom and the right, to choose among the
    sizes that a strided convolution takes to H.

    >>> doubling = nn.ConvTranspose2d(16, 3, kernel_size=4, stride=2, padding=1)
    >>> doubling(torch.randn(8, 16, 7, 7)).shape
    torch.Size([8, 3, 14, 14])
    """

    _ef_dims, _ef_function = 2, "conv_transpose2d"


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`; `weight` is (in_channels, out_channels / groups, *kernel_size)."""

    _ef_dims, _ef_function = 3, "conv_transpose3d"
