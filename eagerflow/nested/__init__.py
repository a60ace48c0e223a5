"""Batches of tensors that differ in size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nested._tensor import NestedTensor, jagged

__all__ = [
    "as_nested_tensor", "masked_select", "narrow", "nested_tensor", "nested_tensor_from_jagged",
    "to_padded_tensor",
]  # fmt: skip


def as_nested_tensor(ts: Any, dtype: Any = None, device: Any = None, layout: Any = None) -> NestedTensor:
    """Of copies of tensors, or of the rows of one tensor, with their histories."""
    if isinstance(ts, NestedTensor):
        return ts.to(device=device, dtype=dtype)
    if not isinstance(ts, (Tensor, list, tuple)) or not all(isinstance(each, Tensor) for each in ts):
        raise TypeError("as_nested_tensor: expected a tensor, or a list or tuple of tensors")
    copy = not isinstance(ts, Tensor)
    parts = [each.to(device or ts[0].device, dtype or ts[0].dtype, copy=copy) for each in ts]
    return NestedTensor.checked(parts, layout)


def nested_tensor(
    tensor_list: Sequence[Any],
    *,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> NestedTensor:
    """Of copies of tensors, arrays or lists, with no history."""
    parts = [ef.as_tensor(each, dtype=dtype).detach() for each in tensor_list]
    return as_nested_tensor(parts, dtype, device, layout).requires_grad_(requires_grad)


def to_padded_tensor(input: NestedTensor, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
    """`input.to_padded_tensor`."""
    if not isinstance(input, NestedTensor):
        raise TypeError(f"to_padded_tensor: expected a nested tensor, got {type(input).__name__}")
    return input.to_padded_tensor(padding, output_size)


def nested_tensor_from_jagged(
    values: Tensor,
    offsets: Tensor | None = None,
    lengths: Tensor | None = None,
    jagged_dim: int | None = None,
    min_seqlen: int | None = None,
    max_seqlen: int | None = None,
) -> NestedTensor:
    """Of views of `values`, which begin at `offsets` and are as long as `lengths`. One of those may do."""
    if offsets is None:
        if lengths is None:
            raise RuntimeError("nested_tensor_from_jagged: at least one of offsets or lengths is required")
        offsets = ef.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    sizes, dim = (
        (offsets.diff() if lengths is None else lengths).tolist(),
        1 if jagged_dim is None else jagged_dim,
    )
    if dim < 1 or not all((min_seqlen or 0) <= each <= (max_seqlen or each) for each in sizes):
        raise ValueError(
            f"nested_tensor_from_jagged: jagged_dim={dim} or the lengths {sizes} are out of range"
        )
    parts = [values.narrow(dim - 1, *each) for each in zip(offsets[:-1].tolist(), sizes, strict=True)]
    return NestedTensor(parts, dim)


def narrow(tensor: Tensor, dim: int, start: Any, length: Any, layout: Any = ef.strided) -> NestedTensor:
    """Of views: each row of `tensor` from its own `start`, for its own `length`. `dim` must be 1."""
    if layout is not jagged or dim != 1:
        raise RuntimeError("nested.narrow: expected layout=jagged and dim=1")
    starts, lengths = (ef.as_tensor(each).expand(len(tensor)).tolist() for each in (start, length))
    return NestedTensor([row.narrow(0, *own) for row, *own in zip(tensor, starts, lengths)], 1)


def masked_select(tensor: Tensor, mask: Tensor) -> NestedTensor:
    """Of what a mask keeps of each line along the last dimension."""
    lines = (each.reshape(-1, tensor.shape[-1]) for each in (tensor, mask.expand(tensor.shape)))
    return NestedTensor([ef.masked_select(line, kept) for line, kept in zip(*lines)], 1)
