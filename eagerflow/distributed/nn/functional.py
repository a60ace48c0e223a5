"""Collectives that return their results, and whose gradients are collectives too.

Every rank must run backward through them, in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow import distributed as dist
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import Function
from eagerflow.distributed import ReduceOp
from eagerflow.distributed._group import Group

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "all_to_all_single", "broadcast", "gather", "reduce",
    "reduce_scatter", "scatter",
]  # fmt: skip


class _Linear(Function):
    """`move(*tensors)`, whose gradient is `back(*grads)`."""

    @staticmethod
    def forward(ctx: Any, move: Callable[..., Any], back: Callable[..., Any], *tensors: Tensor) -> Any:
        ctx.back = back
        return move(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        found = ctx.back(*grads)
        return None, None, *(found if isinstance(found, tuple) else (found,))


def _blanks(like: Tensor, group: Group) -> list[Tensor]:
    return [like.new_zeros(like.shape) for _ in range(dist.get_world_size(group))]


def _shaped(tensors: Sequence[Tensor]) -> Callable[[Tensor], list[Tensor]]:
    shapes = [each.shape for each in tensors]
    return lambda like: [like.new_empty(shape) for shape in shapes]


def _linear(name: str, op: ReduceOp) -> ReduceOp:
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise NotImplementedError(f"{name}: only ReduceOp.SUM and AVG have a gradient, got {op.name}")
    return op


def _written(collective: Callable[..., Any], *arguments: Any) -> Callable[[Tensor], Tensor]:
    def move(tensor: Tensor) -> Tensor:
        collective(result := tensor.clone(), *arguments)
        return result

    return move


def broadcast(tensor: Tensor, src: int, group: Group = None) -> Tensor:
    """The `tensor` of rank `src`."""

    def back(grad: Tensor) -> Tensor:
        total = reduce(grad, src, ReduceOp.SUM, group)
        return total if dist.get_rank() == src else total.new_zeros(total.shape)

    return _Linear.apply(_written(dist.broadcast, src, group), back, tensor)


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """On rank `dst` the combination of all the ranks' tensors; on the others a copy of their own."""

    def back(grad: Tensor) -> Tensor:
        share = 1 if _linear("reduce", op) is ReduceOp.SUM else dist.get_world_size(group)
        return broadcast(grad, dst, group) / share

    return _Linear.apply(_written(dist.reduce, dst, op, group), back, tensor)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """The combination of all the ranks' tensors."""
    move = _written(dist.all_reduce, op, group)
    return _Linear.apply(move, lambda grad: all_reduce(grad, _linear("all_reduce", op), group), tensor)


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    """Every rank's tensor."""

    def move(own: Tensor) -> tuple[Tensor, ...]:
        dist.all_gather(parts := _blanks(own, group), own, group)
        return tuple(parts)

    def back(*grads: Tensor) -> Tensor:
        return reduce_scatter(grads[0].new_empty(grads[0].shape), grads, ReduceOp.SUM, group)

    return _Linear.apply(move, back, tensor)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None
) -> Tensor:
    """On rank i, the combination of all the ranks' `input_list[i]`. `output` gets its values too."""

    def move(*parts: Tensor) -> Tensor:
        dist.reduce_scatter(output, parts, op, group)
        return output.clone()

    def back(grad: Tensor) -> tuple[Tensor, ...]:
        share = 1 if _linear("reduce_scatter", op) is ReduceOp.SUM else dist.get_world_size(group)
        return all_gather(grad / share, group)

    return _Linear.apply(move, back, *input_list)


def gather(tensor: Tensor, dst: int = 0, group: Group = None) -> tuple[Tensor, ...]:
    """On rank `dst` every rank's tensor; on the others zeros."""

    def move(own: Tensor) -> tuple[Tensor, ...]:
        parts = _blanks(own, group)
        dist.gather(own, parts if dist.get_rank() == dst else None, dst, group)
        return tuple(parts)

    return _Linear.apply(move, lambda *grads: scatter(grads, dst, group), tensor)


def scatter(tensors: Sequence[Tensor], src: int = 0, group: Group = None) -> Tensor:
    """On rank i, the `tensors[i]` of rank `src`."""

    def move(*parts: Tensor) -> Tensor:
        own = parts[0].new_empty(parts[0].shape)
        dist.scatter(own, parts if dist.get_rank() == src else None, src, group)
        return own

    return _Linear.apply(move, lambda grad: gather(grad, src, group), *tensors)


def all_to_all(
    output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: Group = None
) -> tuple[Tensor, ...]:
    """On rank j, input j of each rank. The outputs get their values too."""
    room = _shaped(input_tensor_list)

    def move(*parts: Tensor) -> tuple[Tensor, ...]:
        dist.all_to_all(output_tensor_list, parts, group)
        return tuple(each.clone() for each in output_tensor_list)

    return _Linear.apply(move, lambda *grads: all_to_all(room(grads[0]), grads, group), *input_tensor_list)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
) -> Tensor:
    """`all_to_all` on parts of the first dimension. `output` gets the values too."""
    room = _shaped([input])

    def move(whole: Tensor) -> Tensor:
        dist.all_to_all_single(output, whole, output_split_sizes, input_split_sizes, group)
        return output.clone()

    def back(grad: Tensor) -> Tensor:
        return all_to_all_single(room(grad)[0], grad, input_split_sizes, output_split_sizes, group)

    return _Linear.apply(move, back, input)
