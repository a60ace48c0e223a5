"""What recurrent layers and cells share."""

from __future__ import annotations

import math

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import init
from eagerflow.nn.modules.module import Module


def elman_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def init_by_hidden_size(layer: Module, hidden_size: int) -> None:
    bound = 1 / math.sqrt(hidden_size) if hidden_size else 0.0
    for parameter in layer.parameters():
        init.uniform_(parameter, -bound, bound)


def check_features(name: str, input: Tensor, input_size: int) -> None:
    if input.shape[-1] != input_size:
        raise RuntimeError(
            f"{name}: input.size(-1) must be equal to input_size. Expected {input_size}, "
            f"got {input.shape[-1]} (input shape {tuple(input.shape)})"
        )
