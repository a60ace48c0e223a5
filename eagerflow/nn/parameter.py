"""The tensors that a module trains."""

from __future__ import annotations

import eagerflow as ef
from eagerflow._core.gate import make_plain
from eagerflow._core.tensor import Tensor, on_memory

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf on the memory of `data`. Assigned to a module's attribute, it joins `parameters()`."""

    __slots__ = ()
    _copies_grad = False  # a deep copy of a model starts with no gradients

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        data = ef.empty(0) if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a Tensor, got {type(data).__name__}; use tensor(data)")
        make_plain(data._memory.storage)
        return on_memory(data._memory, cls=cls).requires_grad_(requires_grad)  # type: ignore[return-value]

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
