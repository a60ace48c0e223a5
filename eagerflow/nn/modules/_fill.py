"""A layer that produces a tensor from data that it holds."""

import math
from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module

__all__ = ["Fill"]


class Fill(Module):
    """Takes no input, and returns a tensor of `shape` filled from `data`: flat values, or one scalar.

    Each call gives the data afresh. With `run_once`, only the first call fills; later ones return
    that same tensor, with whatever was written to it since. That tensor is the buffer `output`, so
    it is saved, loaded and shared with the model.
    """

    data: Tensor
    output: Tensor
    filled: Tensor

    def __init__(
        self,
        shape: int | Sequence[int],
        data: Any,
        run_once: bool = False,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        self.run_once = run_once
        values = ef.as_tensor(data, dtype=dtype, device=device).detach()
        if values.ndim and values.numel() != (count := math.prod(self.shape)):
            raise ValueError(
                f"Fill: shape {self.shape} takes {count} values or a scalar, got {values.numel()}"
            )
        like: dict[str, Any] = {"device": values.device, "dtype": values.dtype, "buffer": True}
        self._ef_create("data", values.shape, **like).copy_(values)
        if run_once:
            ef.fill(self.shape, self.data, out=self._ef_create("output", self.shape, **like))
            self._ef_create("filled", (), device=values.device, dtype=ef.bool, buffer=True).fill_(False)

    def forward(self) -> Tensor:
        if not self.run_once:
            return ef.fill(self.shape, self.data)
        if not self.filled:
            ef.fill(self.shape, self.data, out=self.output)
            self.filled.fill_(True)
        return self.output

    def extra_repr(self) -> str:
        return self._ef_settings("shape", "run_once")
