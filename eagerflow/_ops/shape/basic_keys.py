"""The views that integers, slices, None and Ellipsis pick. Positions keep changing, so none is cached."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.entry import Entry
from eagerflow._core.dispatch.views import ViewOp, Window
from eagerflow._core.dispatch.writes import assign
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor, TensorCore

_FAR = FAR = (
    2**20
)  # a step this far past the end is never taken, and is capped so that its stride cannot overflow


def out_of_bounds(index: int, dim: int, size: int) -> str:
    return f"index {index} is out of bounds for dimension {dim} with size {size}"


def _selected(frame: Spec, dim: int, index: int) -> Window:
    if not frame.ndim:
        raise IndexError("invalid index of a 0-dim tensor; use item() to get its number")
    shape, strides = frame.shape, frame.strides
    size = shape[dim]
    if not -size <= index < size:
        raise IndexError(out_of_bounds(index, dim, size))
    row = frame.window(shape[:dim] + shape[dim + 1 :], strides[:dim] + strides[dim + 1 :])
    return row, index % size * strides[dim]


def _sliced(frame: Spec, key: tuple[Any, ...]) -> Window:
    sizes, steps, spare = frame.shape, frame.strides, frame.ndim
    for part in key:
        if part is not None and part is not Ellipsis:
            spare -= 1
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {frame.ndim} (shape {sizes})")
    shape: list[int] = []
    strides: list[int] = []
    offset = dim = 0
    for part in key:
        if part is None:
            shape.append(1)
            strides.append(sizes[dim] * steps[dim] if dim < frame.ndim else 1)
        elif part is Ellipsis:
            shape.extend(sizes[dim : dim + spare])
            strides.extend(steps[dim : dim + spare])
            dim, spare = dim + spare, 0
        elif type(part) is slice:
            size = sizes[dim]
            start, stop, step = part.indices(size)
            if step < 0:
                raise ValueError(f"a slice's step must be greater than zero, got {step}; use flip()")
            shape.append((stop - start + step - 1) // step if stop > start else 0)
            strides.append(steps[dim] if step == 1 else steps[dim] * min(step, size + _FAR))
            offset, dim = offset + start * steps[dim], dim + 1
        elif -sizes[dim] <= part < sizes[dim]:
            offset, dim = offset + part % sizes[dim] * steps[dim], dim + 1
        else:
            raise IndexError(out_of_bounds(part, dim, sizes[dim]))
    return frame.window(tuple(shape) + sizes[dim:], tuple(strides) + steps[dim:]), offset


_SELECT, _SLICE = ViewOp("select", _selected), ViewOp("slice", _sliced)


def selected(input: Tensor, dim: int, index: int) -> Tensor:
    return bind(_SELECT, [input, dim, index])


def sliced(input: Tensor, key: tuple[Any, ...]) -> Tensor:
    return bind(_SLICE, [input, key])


def _is_basic(part: Any) -> bool:
    if type(part) is slice:
        return _is_bound(part.start) and _is_bound(part.stop) and _is_bound(part.step)
    return part is Ellipsis or _is_bound(part)


def _is_bound(value: Any) -> bool:
    return value is None or type(value) is int


def _basic_view(input: Tensor, key: Any) -> Tensor | None:
    """None if the key needs tidying, or has tensors."""
    if type(key) is int:
        return selected(input, 0, key)
    parts = key if type(key) is tuple else (key,)
    for part in parts:
        if not _is_basic(part):
            return None
    return sliced(input, parts)


def subscripts(get_any: Entry, set_any: Entry) -> tuple[Any, Any]:
    """`x[key]` and `x[key] = value`, given the ways for any key and value."""

    def get(input: Tensor, key: Any) -> Tensor:
        view = _basic_view(input, key)
        return get_any.call((input, key), None) if view is None else view

    def put(input: Tensor, key: Any, value: Any) -> None:
        view = _basic_view(input, key)
        if view is not None and _fits_as_it_is(value, view):
            assign(view, value, "setitem")
        else:
            set_any.call((input, key, value), None)

    return get, put


def _fits_as_it_is(value: Any, view: Tensor) -> bool:
    if isinstance(value, TensorCore):
        tensor = value
        return tensor._memory.spec.ndim <= view._memory.spec.ndim
    return type(value) is float or type(value) is int
