"""Ops that share their input's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.declaration import function_op, view_op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.views import Window, mirror_view, window_of
from eagerflow._core.dispatch.writes import check_not_leaf, copy
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.memory.exchange import unmirrored
from eagerflow._core.memory.gate import make_plain
from eagerflow._core.mode import InPlace, forgo_shortcut, local, switched
from eagerflow._core.tape import Leaf
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints, Spec, strides_in_order
from eagerflow._core.values.storage import View, kind_of_views
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import as_ints, require_tensor, wrap_dim, wrap_dims


def _resolved_shape(name: str, input: Spec, shape: Ints) -> Ints:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known > 0 and min(shape) == -1:
        filled = tuple(input.numel // known if size == -1 else size for size in shape)
    else:
        filled = shape
    if min(filled, default=0) < 0 or math.prod(filled) != input.numel:
        raise RuntimeError(
            f"{name}: shape {list(shape)} is invalid for input of size {input.numel} {input.shape}"
        )
    return filled


def _regrouped_strides(input: Spec, shape: Ints) -> Ints | None:
    """Strides that read the same elements in the same order under `shape`, if there are any."""
    if input.shape == shape:
        return input.strides
    if input.contiguous:
        return strides_in_order(shape, range(len(shape)))
    runs: list[list[int]] = []  # [elements, stride] of each evenly spaced run, the innermost last
    for size, stride in zip(input.shape, input.strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size > 1:
            runs.append([size, stride])
    strides, (left, step) = [], runs.pop()
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return tuple(reversed(strides))


def _regrouped(name: str, input: Spec, shape: Ints) -> Window:
    shape = _resolved_shape(name, input, shape)
    strides = _regrouped_strides(input, shape)
    if strides is None:
        raise RuntimeError(
            f"view: size {shape} is not compatible with the input's size {input.shape} and stride "
            f"{input.strides}; use reshape(), which copies when it must"
        )
    return input.window(shape, strides), 0


@view_op
def _view(input: Spec, shape: Ints) -> Window:
    return _regrouped("view", input, shape)


@view_op
def _reshape(input: Spec, shape: Ints) -> Window:
    return _regrouped("reshape", input, shape)


@view_op
def _flatten(input: Spec, shape: Ints) -> Window:
    return _regrouped("flatten", input, shape)


def _viewable_as(input: Tensor, shape: Ints) -> Tensor:
    require_tensor("reshape", input)
    spec = input._ef_memory.spec
    if spec.contiguous or _regrouped_strides(spec, _resolved_shape("reshape", spec, shape)) is not None:
        return input
    return copy(input, spec.like())


@public(function=False)
def view(input: Tensor, *shape: Any, size: Any = None, dtype: DType | None = None) -> Tensor:
    """The same elements under another shape, of which one size may be -1; or its bytes as another dtype.

    The shape is separate sizes, or a tuple, which may be named `size`. It never copies, so it raises
    where the strides do not allow that shape, as after `transpose`; `reshape` copies there.

    >>> x = torch.zeros(4)
    >>> x.view(2, -1)[1] = 5
    >>> x
    tensor([0., 0., 5., 5.])
    """
    if dtype is not None or (shape and isinstance(shape[0], DType)):
        dtype = dtype or shape[0]
        return _view(input, input.shape) if dtype is input.dtype else _view_dtype(unmirrored(input), dtype)
    return _view(move(input, input := GONE), as_ints("view", shape if size is None else size))


@function_op(Kind.VIEW, repeats=True)
def _view_dtype(input: Tensor, dtype: DType) -> Tensor:
    memory = input._ef_memory
    spec = memory.spec
    shape, (start, *strides) = (
        spec.shape,
        [each * spec.dtype.itemsize for each in (memory.offset, *spec.strides)],
    )
    row = 0
    if dtype.itemsize != spec.dtype.itemsize:
        if not shape or spec.strides[-1] != 1:
            raise RuntimeError(f"view: {spec.dtype} as {dtype} needs a last dimension of stride 1")
        row, strides[-1] = shape[-1] * spec.dtype.itemsize, dtype.itemsize
        shape = (*shape[:-1], row // dtype.itemsize)
    if any(each % dtype.itemsize for each in (start, row, *strides)):
        raise RuntimeError(f"view: the offset, strides and rows of {spec} are no whole numbers of {dtype}")
    make_plain(memory.storage)
    window = spec.like(shape, dtype).window(shape, tuple(each // dtype.itemsize for each in strides))
    return on_memory(View(memory.storage, window, start // dtype.itemsize))


@public()
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements under another shape: a view where strides allow, else a copy.

    The `shape` is a tuple or, for the method, separate sizes. One size may be -1, and is worked out from
    the others. The elements keep their row-major order; to reorder dimensions, use `permute`.

    >>> torch.arange(6).reshape(2, -1)
    tensor([[0, 1, 2],
            [3, 4, 5]])
    """
    shape = as_ints("reshape", sizes if shape is None else shape)
    return _reshape(_viewable_as(move(input, input := GONE), shape), shape)


@public(function=False, flag=InPlace.RESTRICTING)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """A view with the shape of `other`."""
    require_tensor("view_as", other, "other")
    return _view(move(input, input := GONE), other._ef_memory.spec.shape)


@public(function=False, flag=InPlace.RESTRICTING)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """Reshaped to the shape of `other`."""
    require_tensor("reshape_as", other, "other")
    return reshape(move(input, input := GONE), other.shape)


@public()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The dimensions from `start_dim` to `end_dim` merged into one.

    Both ends are included. The result is a view where strides allow, or else a copy.

    >>> torch.zeros(8, 3, 4, 4).flatten(start_dim=1).shape
    torch.Size([8, 48])
    """
    require_tensor("flatten", input)
    shape = input._ef_memory.spec.shape
    start, end = wrap_dim("flatten", start_dim, len(shape)), wrap_dim("flatten", end_dim, len(shape)) + 1
    if start >= end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    shape = (*shape[:start], math.prod(shape[start:end]), *shape[end:])
    return _flatten(_viewable_as(move(input, input := GONE), shape), shape)


@public(flag=InPlace.RESTRICTING)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """One dimension split into several, of which one size may be -1."""
    spec = input._ef_memory.spec
    dim = wrap_dim("unflatten", dim, spec.ndim)
    if not sizes or not spec.ndim:
        raise RuntimeError("unflatten: sizes must not be empty, and the input must have a dimension")
    sizes = _resolved_shape("unflatten", spec.like((spec.shape[dim],)), as_ints("unflatten", sizes))
    return _view(move(input, input := GONE), (*spec.shape[:dim], *sizes, *spec.shape[dim + 1 :]))


def _with_dims(input: Spec, dims: Sequence[int]) -> Window:
    return input.window(tuple(input.shape[dim] for dim in dims), tuple(input.strides[dim] for dim in dims)), 0


@view_op
def _permute(input: Spec, dims: Ints) -> Window:
    if len(dims) != input.ndim:
        raise RuntimeError(f"permute: expected {input.ndim} dimensions for shape {input.shape}, got {dims}")
    return _with_dims(input, wrap_dims("permute", dims, input.ndim))


@public()
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the dimensions in another order.

    Dimension i of the result is dimension `dims[i]` of the input. `dims` is a tuple or, for the method,
    separate numbers.

    >>> image = torch.zeros(32, 64, 3)  # height, width, channels
    >>> image.permute(2, 0, 1).shape
    torch.Size([3, 32, 64])
    """
    return _permute(move(input, input := GONE), as_ints("permute", order if dims is None else dims))


@view_op
def _transpose(input: Spec, dim0: int, dim1: int) -> Window:
    first, second = wrap_dim("transpose", dim0, input.ndim), wrap_dim("transpose", dim1, input.ndim)
    return _with_dims(input, [{first: second, second: first}.get(dim, dim) for dim in range(input.ndim)])


@public("swapaxes", "swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped.

    `dim0` and `dim1` may count from the end. The result is seldom contiguous, so follow it with
    `reshape`, not `view`.

    >>> torch.zeros(8, 2, 5).transpose(-1, -2).shape
    torch.Size([8, 5, 2])
    """
    return _transpose(move(input, input := GONE), dim0, dim1)


@public(flag=InPlace.RESTRICTING)
def t(input: Tensor) -> Tensor:
    """A matrix transposed; a vector or 0-d tensor as it is."""
    if input.ndim > 2:
        raise RuntimeError(
            f"t: expected at most 2 dimensions, got shape {tuple(input.shape)}; use transpose()"
        )
    return _transpose(move(input, input := GONE), 0, -1)


def _matrices_transposed(input: Tensor) -> Tensor:
    if input.ndim == 1:
        raise RuntimeError("mT: expected a matrix or a batch of matrices, got a vector")
    return _transpose(input, -2 if input.ndim else 0, -1)


def _dimensions_reversed(self: Tensor) -> Tensor:
    return _permute(self, tuple(range(self.ndim))[::-1])


tensor_attribute("T", property(_dimensions_reversed, doc="Dimensions reversed."))
tensor_attribute("mT", property(_matrices_transposed, doc="The last two dimensions swapped."))


@view_op
def _squeeze(input: Spec, dims: Ints | None) -> Window:
    chosen = range(input.ndim) if dims is None else wrap_dims("squeeze", dims, input.ndim)
    return _with_dims(input, [dim for dim, size in enumerate(input.shape) if size != 1 or dim not in chosen])


@public()
def squeeze(input: Tensor, *dims: Any, dim: Any = None) -> Tensor:
    """A view without the dimensions of size 1: all of them, or those among `dim`.

    A named dimension of another size stays. With none named, a batch of one sample loses its dimension too.

    >>> x = torch.zeros(1, 3, 1)
    >>> x.squeeze().shape, x.squeeze(-1).shape
    (torch.Size([3]), torch.Size([1, 3]))
    """
    chosen = dims or dim
    return _squeeze(input, None if chosen is None or dims == (None,) else as_ints("squeeze", chosen))


@view_op
def _unsqueeze(input: Spec, dim: int) -> Window:
    dim = wrap_dim("unsqueeze", dim, input.ndim + 1)
    shape, strides = input.shape, input.strides
    stride = shape[dim] * strides[dim] if dim < input.ndim else 1
    return input.window((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:])), 0


@public()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1.

    `dim` is the new dimension's place in the result, so 0 adds a batch dimension and -1 a last one.

    >>> torch.zeros(3, 4).unsqueeze(0).shape
    torch.Size([1, 3, 4])
    """
    return _unsqueeze(move(input, input := GONE), dim)


@view_op
def _expand(input: Spec, sizes: Ints) -> Window:
    added = len(sizes) - input.ndim
    kept = list(zip(input.shape, sizes[added:], strict=False))
    if added < 0 or any(old != 1 and size not in (-1, old) for old, size in kept):
        raise RuntimeError(f"expand: shape {input.shape} cannot become {sizes}; only sizes of 1 can grow")
    shape = (*sizes[:added], *(old if size == -1 else size for old, size in kept))
    strides = [
        stride if size in (-1, old) else 0 for stride, (old, size) in zip(input.strides, kept, strict=True)
    ]
    for dim in reversed(range(added)):
        strides.insert(0, 0 if shape[dim] != 1 or not strides else strides[0] * shape[dim + 1])
    return input.window(shape, tuple(strides)), 0


@public(function=False)
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view that repeats dimensions of size 1 and adds leading ones; -1 keeps a size.

    The new shape is separate sizes, or a tuple, which may be named `size`. The repeats share their memory;
    `repeat` makes copies.

    >>> torch.tensor([[1], [2]]).expand(-1, 3)
    tensor([[1, 1, 1],
            [2, 2, 2]])
    """
    return _expand(input, as_ints("expand", sizes if size is None else size))


@public(function=False, flag=InPlace.RESTRICTING)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Expanded to the shape of `other`."""
    require_tensor("expand_as", other, "other")
    return _expand(input, other._ef_memory.spec.shape)


@public()
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the input's storage by explicit sizes, strides and offset."""
    shape, strides = as_ints("as_strided", size), as_ints("as_strided", stride)
    own = input._ef_memory
    start = own.offset if storage_offset is None else as_ints("as_strided", storage_offset)[0]
    if len(shape) != len(strides) or start < 0 or (strides and min(strides) < 0):
        raise RuntimeError(
            f"as_strided: expected one stride per size and nothing negative, got {shape}, {strides}"
        )
    spec = own.spec.window(shape, strides)
    if storage_offset is None and own.spec.dense and spec.span <= own.spec.span:
        return window_of(input, spec, 0)
    forgo_shortcut()
    if not spec.numel:
        return window_of(input, spec, start - own.offset)
    if (end := start + spec.span) * spec.itemsize > own.storage.nbytes:
        raise RuntimeError(
            f"as_strided: sizes {shape}, strides {strides} and offset {start} leave the storage"
        )
    for source in (input,) if input._base is None else (input, input._base):
        memory = source._ef_memory
        if memory.spec.dense and memory.offset <= start and end <= memory.offset + memory.spec.span:
            view = window_of(source, spec, start - memory.offset)
            return view if type(view._ef_memory) is kind_of_views(own) else mirror_view(view)
    if input.requires_grad and local.mode.grad_enabled:
        raise RuntimeError(
            "as_strided: cannot differentiate a view outside a dense tensor; call contiguous() first"
        )
    return on_memory(kind_of_views(own)(input.view(input.shape)._ef_memory.storage, spec, start))


def _metadata_variant(function: Any, *aliases: str) -> None:
    """`name_` for a view op: the tensor itself takes the new shape."""
    name = f"{function.__name__}_"

    def variant(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        if local.mode.grad_enabled:
            check_not_leaf(name, input, False)
        node = input._ef_history()
        if node is None or type(node) is Leaf or local.mode.grad_enabled:
            result = function(input, *arguments, **keywords)
        else:
            with switched(grad_enabled=True):
                result = function(input, *arguments, **keywords)
        input._ef_memory = result._ef_memory
        if type(node) is Leaf:
            node._spec = result._ef_memory.spec
        else:
            input._ef_set_history(result._ef_node)
        return input

    variant.__name__, variant.__doc__ = name, f"`{function.__name__}`, applied to this tensor itself."
    for each in (name, *aliases):
        tensor_attribute(each, variant)


for _function in (squeeze, unsqueeze, t, as_strided):
    _metadata_variant(_function)
_metadata_variant(transpose, "swapaxes_", "swapdims_")
