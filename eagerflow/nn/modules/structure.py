"""Layers that compute nothing: they reshape or branch their input, and share its memory."""

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.reuse import GONE, move
from eagerflow._core.tensor import Tensor
from eagerflow._ops.memory import identity
from eagerflow.nn.modules.module import Module

__all__ = ["Flatten", "Identity", "MultiOut", "Reshape", "Unflatten"]


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return identity(move(input, input := GONE))


class Flatten(Module):
    """Merges the dimensions from `start_dim` to `end_dim`; by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return move(input, input := GONE).flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return self._settings("start_dim", "end_dim")


class Unflatten(Module):
    """Splits dimension `dim` into the sizes `unflattened_size`, of which one may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        if not isinstance(unflattened_size, (tuple, list)):
            raise TypeError(f"Unflatten: unflattened_size must be a tuple of ints, got {unflattened_size!r}")
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return move(input, input := GONE).unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return self._settings("dim", "unflattened_size")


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
        return self._settings("n")
