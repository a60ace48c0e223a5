"""The tensors that a module trains."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.overrides import NO_HANDLER
from eagerflow._core.memory.gate import make_plain
from eagerflow._core.values.tensor import Tensor, on_memory

__all__ = ["Buffer", "Parameter", "UninitializedParameter"]


class Parameter(Tensor):
    """A leaf on the memory of `data`. Assigned to a module's attribute, it joins `parameters()`."""

    __slots__ = ()
    __torch_function__ = NO_HANDLER
    _ef_is_parameter = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        data = ef.empty(0) if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a Tensor, got {type(data).__name__}; use tensor(data)")
        make_plain(data._ef_memory.storage)
        return on_memory(data._ef_memory, cls=cls).requires_grad_(requires_grad)  # type: ignore[return-value]

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class UninitializedParameter(Parameter):
    """A lazy layer's parameter until its size is known. It can be converted and given to an optimizer."""

    __slots__ = ()

    def _ef_refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("a lazy layer's parameter has no values yet; run one batch through the model first")

    normal_ = uniform_ = fill_ = zero_ = copy_ = detach = numel = _ef_refuse

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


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
