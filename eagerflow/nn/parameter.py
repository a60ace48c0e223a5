"""The tensors that a module trains."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.overrides import NO_HANDLER
from eagerflow._core.memory.gate import make_plain
from eagerflow._core.values.tensor import Tensor, on_memory

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class Parameter(Tensor):
    """A leaf on the memory of `data`. Assigned to a module's attribute, it joins `parameters()`.

    A plain tensor that is assigned so is neither trained nor saved. With a false `requires_grad` a parameter
    is saved but frozen.

    >>> model = nn.Module()
    >>> model.scale = nn.Parameter(torch.ones(3))
    >>> [name for name, _ in model.named_parameters()]
    ['scale']
    """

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


class UninitializedTensorMixin:
    """A lazy layer's tensor until its size is known. It can be converted and given to an optimizer."""

    __slots__ = ()
    __torch_function__ = NO_HANDLER
    cls_to_become: type

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of this shape, whose values are still to be set."""
        self.data = ef.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    def _ef_refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("a lazy layer's parameter has no values yet; run one batch through the model first")

    normal_ = uniform_ = fill_ = zero_ = copy_ = detach = numel = _ef_refuse

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter whose size is not known yet. `materialize` makes it a `Parameter`."""

    __slots__ = ()
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return Parameter.__new__(cls, ef.empty(0, device=device, dtype=dtype), requires_grad)

    def __init__(self, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> None:
        pass


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    """A buffer whose size is not known yet. `materialize` makes it a `Tensor`."""

    __slots__ = ()
    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        buffer = on_memory(ef.empty(0, device=device, dtype=dtype)._ef_memory, cls=cls)
        buffer.__dict__.update(_is_buffer=True, persistent=persistent)
        return buffer.requires_grad_(requires_grad)


def is_lazy(param: Any) -> bool:
    """Whether it is a parameter or a buffer whose size is not known yet."""
    return isinstance(param, UninitializedTensorMixin)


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
