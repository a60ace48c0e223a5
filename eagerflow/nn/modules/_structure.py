"""Layers that compute nothing: they reshape or branch their input, and share its memory."""

from typing import Any

import eagerflow as ef
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module

__all__ = ["MultiOut", "Reshape"]


class Reshape(Module):
    """`input.reshape(*shape)`. The shape includes the batch dimension; one size may be -1."""

    def __init__(self, *shape: Any) -> None:
        super().__init__()
        self.shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], (tuple, list)) else shape

    def forward(self, input: Tensor) -> Tensor:
        return move(input, input := GONE).reshape(self.shape)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.shape))


class MultiOut(Module):
    """A tuple of `n` independent branches of the input, which share one buffer until one is written."""

    def __init__(self, n: int) -> None:
        super().__init__()
        if n < 1:
            raise ValueError(f"MultiOut: n must be at least 1, got {n}")
        self.n = n

    def forward(self, input: Tensor) -> tuple[Tensor, ...]:
        return ef.multi_out(input, self.n)

    def extra_repr(self) -> str:
        return self._ef_settings("n")
