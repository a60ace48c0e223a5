"""Fully connected layers."""

import math
from typing import Any

from eagerflow._core.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = ["Linear"]


class Linear(Module):
    """`input @ weight.T + bias` over the last dimension; `weight` is (out_features, in_features)."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self._create("weight", (out_features, in_features), device=device, dtype=dtype)
        self._create("bias", (out_features,) if bias else None, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weight and bias uniformly within 1 / sqrt(in_features)."""
        init_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


def init_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """The default initialiser of linear and convolution layers."""
    fan_in = math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)
