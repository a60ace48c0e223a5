"""What recurrent layers and cells share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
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


def checked_state(name: str, hx: Any, shapes: Sequence[tuple[int, ...]]) -> Sequence[Tensor]:
    """The user's h, or (h, c), as a sequence."""
    state = (hx,) if len(shapes) == 1 else hx
    if isinstance(state, Tensor) or len(state) != len(shapes):
        got = "one Tensor" if isinstance(state, Tensor) else f"{len(state)} values"
        raise RuntimeError(f"{name}: expected the state as a pair (h, c), got {got}")
    for part, tensor, shape in zip("hc", state, shapes):
        require_tensor(name, tensor, "hx")
        if tensor.shape != shape:
            raise RuntimeError(
                f"{name}: Expected hidden state {part} of size {shape}, got {list(tensor.shape)}; "
                "a state's batch dimension is the one before its last, and unbatched input has none"
            )
    return state


def as_hx(state: Sequence[Tensor]) -> Any:
    return state[0] if len(state) == 1 else tuple(state)
