"""The tensors that a module trains."""

from __future__ import annotations

import eagerflow as ef
from eagerflow._core.gate import make_plain
from eagerflow._core.tensor import Tensor, on_memory

__all__ = ["Buffer", "Parameter"]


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


class _BufferType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and "_is_buffer" in instance.__dict__


class Buffer(metaclass=_BufferType):
    """Gives a tensor on the memory of `data` that, assigned to a module's attribute, joins `buffers()`."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Tensor:  # type: ignore[misc]
        data = ef.empty(0) if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Buffer: expected a Tensor, got {type(data).__name__}; use tensor(data)")
        buffer: Tensor = data.detach().requires_grad_(data.requires_grad)
        buffer.__dict__.update(_is_buffer=True, persistent=persistent)
        return buffer
