"""`Variable`, from the time when tensors could not record."""

from __future__ import annotations

import warnings
from typing import Any

from eagerflow._core.values.tensor import Tensor


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: expected a Tensor, got {type(data).__name__}; use tensor()")
        if volatile:
            warnings.warn("Variable: volatile has no effect; use no_grad()", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_VariableType):
    """`Variable(data, requires_grad)` is a new leaf on the tensor's memory. Every tensor is an instance."""
