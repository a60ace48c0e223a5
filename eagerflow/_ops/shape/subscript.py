"""`x[key]` and `x[key] = value`.

A key's integers, slices and Nones make one view. Its tensors then index that view.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from eagerflow._core.dispatch.api import entry_for, public, tensor_attribute
from eagerflow._core.dispatch.op import OPERAND_TYPES, as_operand
from eagerflow._core.dispatch.writes import assign
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import NoDataError
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import indexing
from eagerflow._ops.arguments import all_samples, require_tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.along import gathered
from eagerflow._ops.shape.basic_keys import selected, sliced, subscripts
from eagerflow._ops.shape.masks import nonzero, selected_by
from eagerflow._ops.shape.take import check_bounds, put_anywhere, put_at, take_at

_ALL = slice(None)
_PLAIN_BOUNDS = {int, type(None)}
_BASIC = {int, slice, type(None)}
_LONGEST_LIST_AS_TUPLE = 31
_BY_KEY = indexing("index", IndexError, True, True)

# Index tensors, by the dimension of the view that each stands for.
Indices: TypeAlias = dict[int, Tensor]


def _is_position(index: Tensor) -> bool:
    """Whether it is one number, and the same for all the samples of any `vmap`."""
    return not index.ndim and all_samples(index) is index


def _normalised(part: Any) -> Any:
    """One part of a key as an int, None, Ellipsis, a slice of ints, an integer tensor or a mask."""
    if type(part) is int or part is None or part is Ellipsis:
        return part
    if type(part) is slice:
        bounds = part.start, part.stop, part.step
        if _PLAIN_BOUNDS.issuperset(map(type, bounds)):
            return part
        return slice(*[None if each is None else operator.index(each) for each in bounds])
    if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and part.dtype != np.uint8:
        part = part.astype(np.int64)
    if isinstance(part, (bool, np.bool_, np.ndarray, list, tuple, range)):
        part = tensor(part)
        part = part.long() if part.is_floating_point() and not part.numel() else part
    if isinstance(part, Tensor):
        if part.dtype in (dtypes.bool_, dtypes.uint8):
            return part.bool()
        if part.dtype in (dtypes.int64, dtypes.int32) or not (part.ndim or part.dtype._inexact):
            return part.item() if _is_position(part) else part
        raise IndexError(f"tensors used as indices must be int64, int32, uint8 or bool, got {part.dtype}")
    if hasattr(part, "__index__"):
        return operator.index(part)
    raise IndexError(
        "only integers, slices, ..., None, and integer or bool tensors are valid indices, "
        f"got {type(part).__name__}"
    )


def _parts(key: Any) -> Sequence[Any]:
    """As in PyTorch, a short list that holds more than numbers is a tuple of indices."""
    if type(key) is list and len(key) <= _LONGEST_LIST_AS_TUPLE:
        return (key,) if all(isinstance(each, (int, float, np.generic)) for each in key) else key
    return key if isinstance(key, tuple) else (key,)


def _dims_indexed(part: Any) -> int:
    if isinstance(part, Tensor):
        return part.ndim if part.dtype is dtypes.bool_ else 1
    return part is not None and part is not Ellipsis


def _resolved(input: Tensor, key: Any) -> tuple[list[Any], Indices]:
    """The basic part of a key, and its index tensors with their bounds checked."""
    parts = [_normalised(part) for part in _parts(key)]
    shape = input._ef_memory.spec.shape
    if len(parts) <= len(shape) and _BASIC.issuperset(map(type, parts)):
        return parts, {}
    spare = len(shape) - sum(map(_dims_indexed, parts))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {len(shape)} (shape {shape})")
    basic: list[Any] = []
    indices: Indices = {}
    dim = place = 0  # in the input, and in the view
    for part in parts:
        if part is Ellipsis:
            basic += [_ALL] * spare
            dim, place, spare = dim + spare, place + spare, 0
        elif not isinstance(part, Tensor):
            basic.append(part)
            dim, place = dim + (part is not None), place + (type(part) is not int)
        else:
            found = _index_tensors(part, shape, dim)
            indices.update(enumerate(found, place))
            basic += [_ALL if _dims_indexed(part) else None] * len(found)
            dim, place = dim + _dims_indexed(part), place + len(found)
    return basic, indices


def _index_tensors(part: Tensor, shape: tuple[int, ...], dim: int) -> Sequence[Tensor]:
    if part.dtype is not dtypes.bool_:
        check_bounds("index", part, dim, shape[dim], -shape[dim])
        return (part,)
    if part.shape != shape[dim : dim + part.ndim]:
        raise IndexError(
            f"the shape of the mask {tuple(part.shape)} does not match the shape of the indexed tensor "
            f"{shape} from dimension {dim}"
        )
    return nonzero(part, as_tuple=True)


def _arranged(input: Tensor, basic: list[Any], indices: Indices) -> tuple[Tensor, int]:
    """A view in which the indexed dimensions are consecutive, and the first of them.

    Where other dimensions lie between them, they go to the front.
    """
    view = input if all(part == _ALL for part in basic) else sliced(input, tuple(basic))
    dims = list(indices)
    if dims[-1] - dims[0] < len(dims):
        return view, dims[0]
    others = [dim for dim in range(view.ndim) if dim not in indices]
    # An index of no dimensions, which is mapped, is like a number: it parts nothing.
    starts = {sum(each < dim for each in others) for dim in dims if indices[dim].ndim}
    start = starts.pop() if len(starts) == 1 else 0
    return view.permute(*others[:start], *dims, *others[start:]), start


def _get_any(input: Tensor, key: Any) -> Tensor:
    if type(key) is list and set(map(type, key)) == {int}:
        key = tensor(key)
    if type(key) is Tensor and (shape := input._ef_memory.spec.shape):
        spec = key._ef_memory.spec
        if spec.dtype is dtypes.int64 and (spec.ndim or _is_position(key)):
            return gathered(input, 0, key, _BY_KEY) if spec.ndim else selected(input, 0, key.item())
        if spec.dtype is dtypes.bool_ and spec.shape == shape:
            return selected_by(input, key)
    basic, indices = _resolved(input, key)
    if not indices:
        return sliced(input, tuple(basic))
    result: Tensor = take_at(*_arranged(input, basic, indices), *indices.values())
    return result


def _as_value(value: Any, target: Tensor, ndim: int) -> Any:
    """A number, or a tensor less the leading dimensions of size 1 that it has beyond `ndim`."""
    if not isinstance(value, Tensor):
        is_data = isinstance(value, (list, tuple, range))
        value = (
            tensor(value, dtype=target.dtype, device=target.device)
            if is_data
            else as_operand("setitem", "value", value)
        )
        if not isinstance(value, Tensor):
            return value
    shape = value._ef_memory.spec.shape
    extra = len(shape) - ndim
    return value.view(shape[extra:]) if extra > 0 and shape[:extra] == (1,) * extra else value


def _set_any(input: Tensor, key: Any, value: Any) -> None:
    if type(value) in (int, float) and _is_whole_mask(key, input):
        select_where(key.to(input.device), input.new_full((), value), input, out=input)
        return
    try:
        basic, indices = _resolved(input, key)
    except NoDataError:
        put_anywhere(input, value)
        return
    if indices:
        _put(input, basic, indices, value, False)
    else:
        view = sliced(input, tuple(basic))
        assign(view, _as_value(value, view, view._ef_memory.spec.ndim), "setitem")


def _is_whole_mask(key: Any, input: Tensor) -> bool:
    return isinstance(key, Tensor) and key.dtype is dtypes.bool_ and key.shape == input.shape


def _put(input: Tensor, basic: list[Any], indices: Indices, value: Any, accumulate: bool) -> None:
    view, start = _arranged(input, basic, indices)
    ndim = view.ndim - len(indices) + max(each.ndim for each in indices.values())
    put_at(view, _as_value(value, view, ndim), start, accumulate, list(indices.values()))


@public()
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`. With `accumulate` the values are added, once for each repeat of an index."""
    require_tensor("index_put_", input)
    if isinstance(indices, Tensor) or not indices or not all(isinstance(each, Tensor) for each in indices):
        raise TypeError("index_put_: indices must be a tuple of one or more tensors")
    # A 0-d index would select a view, and leave nothing to accumulate by.
    try:
        basic, found = _resolved(input, tuple([each if each.ndim else each.view(1) for each in indices]))
    except NoDataError:
        return put_anywhere(input, values)
    _put(input, basic, found, values, bool(accumulate))
    return input


@public()
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)


def _contains(input: Tensor, element: Any) -> bool:
    if not isinstance(element, OPERAND_TYPES):
        raise RuntimeError(f"`in` on a tensor expects a Tensor or a number, got {type(element).__name__}")
    return bool((input == element).sum())


_get, _set = subscripts(entry_for(_get_any, False), entry_for(_set_any, False))
tensor_attribute("__getitem__", _get, shortcuts=False)
tensor_attribute("__setitem__", _set, shortcuts=False)
tensor_attribute("__contains__", _contains)
tensor_attribute("__reversed__", lambda self: self.flip(0) if self.ndim else self)
