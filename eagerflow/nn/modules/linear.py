"""Fully connected layers."""

import math
from typing import Any

from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.aliases import identity
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = ["Bilinear", "Identity", "Linear"]


class Linear(Module):
    """`input @ weight.T + bias` over the last dimension; `weight` is (out_features, in_features).

    It takes (..., in_features) to (..., out_features).

    Args:
        in_features, out_features: The last size of the input, and of the output.
        bias: Whether it learns a bias. That and the weight start uniform within 1 / sqrt(in_features) of 0.

    >>> nn.Linear(16, 3)(torch.randn(8, 5, 16)).shape
    torch.Size([8, 5, 3])
    """

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self._ef_create("weight", (out_features, in_features), device=device, dtype=dtype)
        self._ef_create("bias", (out_features,) if bias else None, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weight and bias uniformly within 1 / sqrt(in_features)."""
        _init_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


class NonDynamicallyQuantizableLinear(Linear):
    """A layer whose owner reads its weight rather than calling it, so quantization must leave it be."""


def _init_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """The default initialiser of linear and convolution layers."""
    fan_in = math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return identity(move(input, input := GONE))


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each of the `out_features`."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if in1_features < 1:
            raise ValueError(f"Bilinear: in1_features must be positive, got {in1_features}")
        self.in1_features = in1_features
        self.in2_features = in2_features
        self.out_features = out_features
        self._ef_create("weight", (out_features, in1_features, in2_features), device=device, dtype=dtype)
        self._ef_create("bias", (out_features,) if bias else None, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weight and bias uniformly within 1 / sqrt(in1_features)."""
        bound = 1 / math.sqrt(self.in1_features)
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = self._ef_settings("in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"
