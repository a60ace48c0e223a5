"""Tensors from before PyTorch 1.0, which were pickled as a call of their class and then a state."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.tensor_types import TensorType
from eagerflow._ops.create.filled import empty
from eagerflow.autograd import Variable
from eagerflow.nn import Parameter
from eagerflow.serialization._tensors import expect, tensor_v1

_FORMS = {Variable: ((), (Tensor,)), Parameter: ((), (Tensor,), (Tensor, bool))}


def begun(cls: Any, arguments: Any) -> Tensor | None:
    """The tensor that this call stands for, if it stands for one."""
    if isinstance(cls, TensorType) and not arguments:
        return empty(0, dtype=cls.dtype)  # the storage brings the device
    if any(cls is each and tuple(map(type, arguments)) in forms for each, forms in _FORMS.items()):
        data = arguments[0] if arguments else empty(0)
        default = cls is Parameter and data.is_floating_point()
        return cls(data, arguments[1] if len(arguments) == 2 else default)
    return None


def finish(tensor: Any, state: Any) -> bool:
    """Give a tensor its state, if that is of an old form. Its hooks and gradient are dropped."""
    if type(tensor) not in (Tensor, Parameter) or type(state) is not tuple or not 3 <= len(state) <= 5:
        return False
    requires_grad = False
    match state:
        case (requires_grad, _, _):
            data = tensor
        case (data, _, _, requires_grad, _):
            expect(data, Tensor)
        case _:
            data = tensor_v1(*state)
    tensor.requires_grad_(False)._ef_memory = data._ef_memory
    tensor.requires_grad_(bool(expect(requires_grad, int)))
    return True
