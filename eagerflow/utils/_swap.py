"""Exchanging two tensors behind the backs of those who hold them."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Give each of two leaves the other's memory, gradient, class and attributes."""
    require_tensor("swap_tensors", t1, "t1")
    require_tensor("swap_tensors", t2, "t2")
    if not (t1.is_leaf and t2.is_leaf):
        raise RuntimeError("swap_tensors: expected two leaves; detach() a tensor that has a history")
    contents = [
        (type(each), dict(vars(each)), Tensor.detach(each), each.requires_grad, each.grad)
        for each in (t2, t1)
    ]
    for tensor, (cls, attributes, data, requires_grad, grad) in zip((t1, t2), contents):
        tensor.__class__, tensor.__dict__, tensor.requires_grad = cls, attributes, False
        tensor.data = data
        tensor.requires_grad, tensor.grad = requires_grad, grad
