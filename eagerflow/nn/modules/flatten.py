"""Layers that merge or split dimensions, and share their input's memory."""

from collections.abc import Sequence

from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module

__all__ = ["Flatten", "Unflatten"]


class Flatten(Module):
    """Merges the dimensions from `start_dim` to `end_dim`; by default all but the batch.

    >>> nn.Flatten()(torch.zeros(8, 16, 4, 4)).shape
    torch.Size([8, 256])
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return move(input, input := GONE).flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return self._ef_settings("start_dim", "end_dim")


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
        return self._ef_settings("dim", "unflattened_size")
