"""Copies that join, repeat or rearrange elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import WriteOp, assign, copy
from eagerflow._core.memory.exchange import copy_of_array, peek
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import HostMemory
from eagerflow._core.values.spec import Ints, Layout, Size, Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.runs import rolled
from eagerflow._ops.arguments import as_ints, require_tensor, wrap_dim, wrap_dims
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.basic_keys import pieces
from eagerflow._ops.shape.remap import arranged_like, remap
from eagerflow._ops.shape.slices import diagonal_window, dim_and_size

_SKIPPED = (0,)  # cat accepts this shape beside any other


def _joined(tensors: Sequence[Spec], shape: Ints) -> Spec:
    dtype = tensors[0].dtype
    for each in tensors:
        if each.dtype is not dtype:
            dtype = dtypes.promote_types(dtype, each.dtype)
    return tensors[0].like(shape, dtype)


@op(InPlace.NONE, Kind.OPAQUE, moves=True)
def _cat(dim: int, *tensors: Spec) -> Spec:
    first = tensors[0].shape
    if first == _SKIPPED:
        first = next((each.shape for each in tensors if each.shape != _SKIPPED), first)
    dim = wrap_dim("cat", dim, len(first))
    before, after, length, plain = first[:dim], first[dim + 1 :], 0, True
    for number, each in enumerate(tensors):
        shape = each.shape
        if not shape:
            raise RuntimeError(f"cat: tensor {number} is zero-dimensional and cannot be joined; use stack()")
        if shape == _SKIPPED:
            continue
        if each.ndim != len(first) or shape[:dim] != before or shape[dim + 1 :] != after:
            raise RuntimeError(
                f"cat: sizes of tensors must match except in dimension {dim}: expected {first}, "
                f"got {shape} for tensor {number}"
            )
        length, plain = length + shape[dim], plain and each.contiguous and each.strides == each.shown
    output = _joined(tensors, (*before, length, *after))
    return output if plain else arranged_like(output, {each for each in tensors if each.shape != _SKIPPED})


@_cat.gradient("tensors")
def _(grad: Tensor, dim: int, tensors_spec: Sequence[Spec]) -> list[Tensor]:
    lengths = [0 if each.shape == _SKIPPED else each.shape[dim] for each in tensors_spec]
    parts = pieces(grad, dim % grad.ndim, lengths)
    return [part if each.numel else part.reshape(each.shape) for part, each in zip(parts, tensors_spec)]


@op(InPlace.NONE, Kind.OPAQUE, moves=True)
def _stack(dim: int, *tensors: Spec) -> Spec:
    shape = tensors[0].shape
    dim = wrap_dim("stack", dim, len(shape) + 1)
    for number, each in enumerate(tensors):
        if each.shape != shape:
            raise RuntimeError(
                f"stack: expected tensors of equal size, got {shape} at entry 0 "
                f"and {each.shape} at entry {number}"
            )
    return _joined(tensors, (*shape[:dim], len(tensors), *shape[dim:]))


_stack.gradients(tensors=lambda grad, dim: grad.unbind(dim))


def _as_tensors(name: str, tensors: Any, error: type[Exception]) -> Sequence[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise error(f"{name}: expected a non-empty list of tensors")
    return tensors


@public("concat", "concatenate", method=False, out=True)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along an existing dimension.

    Args:
        tensors: A list or tuple of tensors whose sizes agree, except along `dim`.
        dim: The dimension whose sizes add up. For a new dimension, use `stack`.

    >>> torch.cat([torch.ones(2, 3), torch.ones(2, 5)], dim=1).shape
    torch.Size([2, 8])
    """
    return _cat(operator.index(dim), *_as_tensors("cat", tensors, ValueError))


@public(method=False, out=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new dimension.

    Args:
        tensors: A list or tuple of N tensors.
        dim: Where the new dimension, of size N, goes. To lengthen an existing one, use `cat`.

    >>> torch.stack([torch.ones(3, 4), torch.ones(3, 4)], dim=1).shape
    torch.Size([3, 2, 4])
    """
    return _stack(operator.index(dim), *_as_tensors("stack", tensors, RuntimeError))


@op(InPlace.NONE, Kind.LINEAR, moves=True)
def _flip(input: Spec, dims: Ints) -> Spec:
    return input.compact()


_flip.gradients(input=(_flip, "dims"))


@public()
def flip(input: Tensor, *chosen: Any, dims: Any = None) -> Tensor:
    """A copy with the order reversed along `dims`."""
    require_tensor("flip", input)
    if not chosen and dims is None:
        raise TypeError("flip: missing the argument 'dims'")
    return _flip(input, wrap_dims("flip", chosen or dims, input.ndim)[: input.ndim])


@public()
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """The elements shifted round along `dims`, or in row-major order with none."""
    require_tensor("roll", input)
    shifts, dims = as_ints("roll", shifts), () if dims is None else as_ints("roll", dims)
    if len(shifts) != (len(dims) or 1):
        raise RuntimeError(f"roll: expected one shift per dimension, got shifts {shifts} and dims {dims}")
    if not dims:
        return roll(input.flatten(), shifts, 0).view(input.shape)
    totals = [0] * input.ndim
    for shift, dim in zip(shifts, dims):
        totals[dim_and_size("roll", input, dim, IndexError)[0]] += shift
    return remap(input, None, tuple(map(rolled, input.shape, totals)))


def _repeated(view: Tensor, stretched: Sequence[int], shape: Sequence[int]) -> Tensor:
    return copy(view, view._ef_memory.spec.like(stretched)).view(shape)


@public(function=False)
def repeat(input: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """A copy with the whole tensor repeated along each dimension; extra counts add leading ones.

    The counts are separate numbers, or a tuple, which may be named `repeats`. Each multiplies a size.
    To repeat each element where it stands, use `repeat_interleave`.

    >>> torch.tensor([1, 2]).repeat(2, 3)
    tensor([[1, 2, 1, 2, 1, 2],
            [1, 2, 1, 2, 1, 2]])
    """
    counts = as_ints("repeat", counts if repeats is None else repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat: expected at least {input.ndim} counts, none negative, got {counts}")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape))
    spread = input.view([each for _, size in pairs for each in (1, size)])
    return _repeated(
        spread, [each for pair in pairs for each in pair], [count * size for count, size in pairs]
    )


@public()
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """`repeat`, with missing leading counts taken as 1."""
    require_tensor("tile", input)
    counts = as_ints("tile", counts if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@public()
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each position along `dim`, or each element, repeated in place: one count for all, or one each.

    Given only counts, it repeats their own positions.
    """
    require_tensor("repeat_interleave", input)
    if repeats is None:
        input, repeats = arange(input.numel(), dtype=input.dtype, device=input.device), input
    if dim is None:
        input, dim = input.flatten(), 0
    dim, size = dim_and_size("repeat_interleave", input, dim, IndexError)
    if output_size is not None and isinstance(repeats, Tensor) and repeats.is_meta:
        return input.index_select(dim, repeats.new_empty(output_size))
    counts = peek(repeats) if isinstance(repeats, Tensor) else np.array(operator.index(repeats))
    if counts.dtype.kind != "i" or counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise RuntimeError(
            f"repeat_interleave: expected 1 or {size} integer counts, none negative, got {counts}"
        )
    total = counts.item() * size if counts.size == 1 else sum(counts.tolist())
    if output_size not in (None, total):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but the counts give {total}")
    before, after = input.shape[:dim], input.shape[dim + 1 :]
    shape = input._ef_memory.spec.like((*before, total, *after)).shape
    if counts.size == 1:
        return _repeated(input.unsqueeze(dim + 1), (*before, size, counts.item(), *after), shape)
    with HostMemory("repeat_interleave"):
        return input.index_select(dim, copy_of_array(np.repeat(np.arange(size), counts)))


@op(InPlace.NONE, Kind.LINEAR, moves=True)
def _triangle(input: Spec, diagonal: int, upper: bool) -> Spec:
    """The diagonal touches the matrices."""
    return input.like()


_triangle.gradients(input=(_triangle, "diagonal", "upper"))


@_triangle.composition
def _(input: Tensor, diagonal: int, upper: bool) -> Tensor:
    rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    edges = rows.unsqueeze(1) + diagonal
    return select_where(columns >= edges if upper else columns <= edges, input, False).contiguous()


def _diagonal(name: str, input: Tensor, diagonal: int) -> int:
    require_tensor(name, input)
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {tuple(input.shape)}")
    return max(-input.shape[-2], min(operator.index(diagonal), input.shape[-1]))


@public(out=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above a diagonal, which counts upwards from the main one."""
    return _triangle(input, _diagonal("tril", input, diagonal), False)


@public(out=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below a diagonal, which counts upwards from the main one."""
    return _triangle(input, _diagonal("triu", input, diagonal), True)


_TRIL_, _TRIU_ = WriteOp(_triangle.op, "tril_"), WriteOp(_triangle.op, "triu_")


@public(function=False)
def tril_(input: Tensor, diagonal: int = 0) -> Tensor:
    """`tril`, in place."""
    bind(_TRIL_, [input, input, _diagonal("tril_", input, diagonal), False])
    return input


@public(function=False)
def triu_(input: Tensor, diagonal: int = 0) -> Tensor:
    """`triu`, in place."""
    bind(_TRIU_, [input, input, _diagonal("triu_", input, diagonal), True])
    return input


@op(InPlace.NONE, Kind.LINEAR, moves=True)
def _on_diagonal(input: Spec, whole: Layout, window: Layout, start: int, where: Ints) -> Spec:
    """Zeros, with the input on `diagonal(*where)`, which is `window` from element `start` on."""
    return whole


_on_diagonal.gradients(input=lambda grad, where: grad.diagonal(*where))


@_on_diagonal.composition
def _(input: Tensor, whole: Spec, window: Spec, start: int, where: Ints) -> Tensor:
    result: Tensor = input.new_zeros(whole.shape)
    assign(result.diagonal(*where), input, "diag_embed")
    return result


@public()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices, in `dim1` and `dim2`, with the input's last dimension on a diagonal and zeros elsewhere."""
    _, length = dim_and_size("diag_embed", input, -1, IndexError)
    shape, where = list(input.shape[:-1]), as_ints("diag_embed", (offset, dim1, dim2))
    for dim in sorted(wrap_dims("diag_embed", where[1:], input.ndim + 1)):
        shape.insert(dim, length + abs(where[0]))
    whole = input._ef_memory.spec.like(shape)
    return _on_diagonal(input, whole, *diagonal_window(whole, *where), where)


@public(out=True)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or a matrix with a vector on that diagonal."""
    require_tensor("diag", input)
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got shape {tuple(input.shape)}")
    return input.diagonal(diagonal).clone() if input.ndim == 2 else diag_embed(input, diagonal)


@public(flag=InPlace.RESTRICTING)
def broadcast_to(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view that is broadcast to a shape."""
    require_tensor("broadcast_to", input)
    return input.expand(as_ints("broadcast_to", sizes if size is None else size))


@public(method=False)
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that these shapes broadcast to."""
    given = [as_ints("broadcast_shapes", each) for each in shapes]
    if any(size < 0 for each in given for size in each):
        raise RuntimeError(f"broadcast_shapes: sizes must not be negative, got {given}")
    return Size(broadcast_shape("broadcast_shapes", *given))


@public(method=False, flag=InPlace.RESTRICTING)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, broadcast to one shape."""
    for each in tensors:
        require_tensor("broadcast_tensors", each, "tensors")
    shape = broadcast_shape("broadcast_tensors", *(each.shape for each in tensors))
    return tuple([each.expand(shape) for each in tensors])


@public(method=False, flag=InPlace.RESTRICTING)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """For each vector, a view of its coordinate at each point of their grid; "xy" swaps two axes."""
    if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)):
        tensors = tuple(tensors[0])
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    for each in _as_tensors("meshgrid", tensors, RuntimeError):
        require_tensor("meshgrid", each, "tensors")
        if each.ndim > 1 or each.dtype is not tensors[0].dtype:
            raise RuntimeError(
                f"meshgrid: expected vectors of {tensors[0].dtype}, "
                f"got shape {tuple(each.shape)} of {each.dtype}"
            )
    count = len(tensors)
    grids = broadcast_tensors(
        *(each.view(each.numel(), *(1,) * (count - dim - 1)) for dim, each in enumerate(tensors))
    )
    return tuple([each.transpose(0, 1) for each in grids]) if indexing == "xy" and count > 1 else grids
