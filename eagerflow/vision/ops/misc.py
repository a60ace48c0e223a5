"""Common runs of layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.tensor import Tensor

__all__ = [
    "MLP",
    "Conv2dNormActivation",
    "Conv3dNormActivation",
    "FrozenBatchNorm2d",
    "Permute",
    "SqueezeExcitation",
]

_Layer = Callable[..., nn.Module]


def _in_place(inplace: bool | None) -> dict[str, bool]:
    return {} if inplace is None else {"inplace": inplace}


class FrozenBatchNorm2d(nn.Module):
    """Batch norm whose statistics, weight and bias are fixed buffers."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, value in {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}.items():
            self.register_buffer(name, ef.full((num_features,), value))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return x * scale.view(1, -1, 1, 1) + (self.bias - self.running_mean * scale).view(1, -1, 1, 1)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


class _ConvNormActivation(nn.Sequential):
    _ef_dims: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = ...,
        activation_layer: _Layer | None = nn.ReLU,
        dilation: Any = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            sizes, gaps = (
                each if isinstance(each, Sequence) else [each] * self._ef_dims
                for each in (kernel_size, dilation)
            )
            padding = tuple((size - 1) // 2 * gap for size, gap in zip(sizes, gaps))
        norm_layer = getattr(nn, f"BatchNorm{self._ef_dims}d") if norm_layer is ... else norm_layer
        convolution = getattr(nn, f"Conv{self._ef_dims}d")
        bias = norm_layer is None if bias is None else bias
        super().__init__(
            convolution(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        )
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer(**_in_place(inplace)))
        self.out_channels = out_channels


class Conv2dNormActivation(_ConvNormActivation):
    """A convolution, a batch norm and an activation. By default it is padded, with a bias only if no norm."""

    _ef_dims = 2


class Conv3dNormActivation(_ConvNormActivation):
    """`Conv2dNormActivation` for volumes."""

    _ef_dims = 3


class MLP(nn.Sequential):
    """Linear layers of these widths, each before dropout; all but the last have a norm and activation."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        norm_layer: _Layer | None = None,
        activation_layer: _Layer = nn.ReLU,
        inplace: bool | None = None,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        for count, (before, width) in enumerate(zip([in_channels, *hidden_channels], hidden_channels), 1):
            self.append(nn.Linear(before, width, bias))
            if count < len(hidden_channels):
                if norm_layer is not None:
                    self.append(norm_layer(width))
                self.append(activation_layer(**_in_place(inplace)))
            self.append(nn.Dropout(dropout, **_in_place(inplace)))


class Permute(nn.Module):
    """Reorders dimensions."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.dims)


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate computed from the means of all channels."""

    def __init__(
        self,
        input_channels: int,
        squeeze_channels: int,
        activation: _Layer = nn.ReLU,
        scale_activation: _Layer = nn.Sigmoid,
    ) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1 = nn.Conv2d(input_channels, squeeze_channels, 1)
        self.fc2 = nn.Conv2d(squeeze_channels, input_channels, 1)
        self.activation, self.scale_activation = activation(), scale_activation()

    def forward(self, input: Tensor) -> Tensor:
        return input * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(input)))))
