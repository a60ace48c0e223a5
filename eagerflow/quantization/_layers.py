"""The layers that stand in for float ones. All their state is in buffers."""

from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import copy_of_array, peek, share_array
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.nn.quantized import WEIGHT_LIMIT, int8_conv, int8_linear
from eagerflow.nn import Linear, Module
from eagerflow.nn import functional as F

_TINY = float(np.finfo(np.float32).tiny)


def _rounded(weight: Tensor) -> tuple[Array, Array, Array]:
    """The weight as int8, and for each output channel its step and the sum of its integers."""
    rows = peek(weight).reshape(len(weight), -1)
    steps = np.maximum(np.abs(rows).max(1) / WEIGHT_LIMIT, _TINY)
    if not np.isfinite(steps).all():
        raise ValueError(
            f"cannot quantize a weight of shape {tuple(weight.shape)} that holds NaN or infinity"
        )
    integers = np.rint(rows / steps[:, None]).astype(np.int8)
    return integers.reshape(weight.shape), steps.astype(np.float64), integers.sum(1)


def _read_only(weight: Tensor) -> Tensor:
    """A write to a copy of the weight would be lost, so it is refused."""
    array = peek(weight).view()
    array.flags.writeable = False
    result = share_array(array)
    result._ef_stands_for = "a quantized layer's weight or bias"
    return result


class _Quantized(Module):
    weight_int8: Tensor
    scale: Tensor

    def __init__(self, integers: Array, **floats: Any) -> None:
        super().__init__()
        self.register_buffer("weight_int8", copy_of_array(integers))
        for name, values in floats.items():
            self.register_buffer(
                name, None if values is None else copy_of_array(np.asarray(values, np.float32))
            )
        self.eval()

    def _ef_misfit(self, target: Tensor, key: str, value: Any, assign: bool) -> str | None:
        problem = super()._ef_misfit(target, key, value, assign)
        if (
            not problem
            and target is self.weight_int8
            and ((value > WEIGHT_LIMIT) | (value < -WEIGHT_LIMIT)).any()
        ):
            return f"{key} must lie within ±{WEIGHT_LIMIT}, or sums could saturate."
        return problem


class QuantizedLinear(_Quantized):
    """`layer` with int8 weights. Each row of the input is rounded to 256 levels of its own range."""

    sums: Tensor
    bias: Tensor | None

    def __init__(self, layer: Linear) -> None:
        integers, steps, sums = _rounded(layer.weight)
        bias = None if layer.bias is None else peek(layer.bias)
        super().__init__(integers, scale=steps, sums=sums * steps, bias=bias)
        self.in_features, self.out_features = layer.in_features, layer.out_features

    @property
    def weight(self) -> Tensor:
        """A read-only float32 copy of the rounded weight, for code that reads it."""
        return _read_only(self.weight_int8 * self.scale.unsqueeze(1))

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = int8_linear(input, self.weight_int8, self.scale, self.sums, self.bias)
        return output

    def extra_repr(self) -> str:
        return self._ef_settings("in_features", "out_features")


class QuantizedConv(_Quantized):
    """A `Conv1d`, `Conv2d` or `Conv3d` with int8 weights, whose input is clamped to [`low`, `high`]."""

    offset: Tensor
    grid: Tensor

    def __init__(self, layer: Any, low: float, high: float) -> None:
        if not -np.inf < low <= high < np.inf:
            raise ValueError(f"QuantizedConv: expected a finite range, got [{low}, {high}]")
        low, high = min(low, 0), max(high, 0)
        step = float(np.float32(max((high - low) / 255, _TINY)))
        zero = round(-low / step)
        integers, steps, sums = _rounded(layer.weight)
        bias = 0 if layer.bias is None else peek(layer.bias)
        scale = steps * step
        super().__init__(integers, scale=scale, offset=bias - zero * sums * scale, grid=(step, zero))
        for name in ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups"):
            setattr(self, name, getattr(layer, name))
        self.padding_mode, self._margins = layer.padding_mode, layer._reversed_padding_repeated_twice
        sides = self._margins if self.padding_mode == "zeros" else [0] * len(self._margins)
        self._geometry = layer.stride, tuple(zip(sides[::2], sides[1::2]))[::-1], layer.dilation, layer.groups

    @property
    def weight(self) -> Tensor:
        """A read-only float32 copy of the rounded weight, for code that reads it."""
        steps = (self.scale / self.grid[0]).view(-1, 1, *[1] * len(self.kernel_size))
        return _read_only(self.weight_int8 * steps)

    @property
    def bias(self) -> Tensor:
        """A read-only copy of the bias, which the layer keeps as a part of its `offset`."""
        sums = self.weight_int8.flatten(1).sum(1).double()
        return _read_only((self.offset + self.grid[1] * sums * self.scale).float())

    def forward(self, input: Tensor) -> Tensor:
        require_tensor("QuantizedConv", input)
        if input.ndim == self.weight_int8.ndim - 1:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        if self.padding_mode != "zeros":
            input = F.pad(input, self._margins, mode=self.padding_mode)
        output: Tensor = int8_conv(
            input, self.weight_int8, self.scale, self.offset, self.grid, *self._geometry
        )
        return output

    def extra_repr(self) -> str:
        return self._ef_settings("in_channels", "out_channels", "kernel_size", "stride", "padding")
