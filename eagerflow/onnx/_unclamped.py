"""Functions that would fit an argument to sizes or values before any op sees it, said in other ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from eagerflow._core.values.dtype import bool_
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow.overrides import TorchFunctionMode, resolve_name


def _triangle(upper: bool, input: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    edges = rows.unsqueeze(1) + diagonal
    return select_where(columns >= edges if upper else columns <= edges, input, False).contiguous()


def _roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if dims is None or dims == ():
        return _roll(input.flatten(), shifts, 0).view(input.shape)
    for shift, dim in zip(*(each if isinstance(each, (tuple, list)) else [each] for each in (shifts, dims))):
        size = input.shape[dim]
        input = input.index_select(dim, (arange(size, device=input.device) - shift).remainder(max(size, 1)))
    return input


def _fills_by_mask(input: Tensor, key: Any, value: Any) -> bool:
    is_mask = isinstance(key, Tensor) and key.dtype is bool_ and key.shape == input.shape[: key.ndim]
    return is_mask and isinstance(value, (int, float))


_FORMS: dict[str, Callable[..., Tensor]] = {
    "tril": partial(_triangle, False),
    "triu": partial(_triangle, True),
    "roll": _roll,
}


class Unclamped(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = (resolve_name(func) or "").rpartition(".")[2], kwargs or {}
        if name == "__setitem__" and _fills_by_mask(*args):
            input, mask, value = args
            input.masked_fill_(mask[(..., *[None] * (input.ndim - mask.ndim))], value)
            return None
        form = _FORMS.get(name.rstrip("_"))
        if form is None or "out" in kwargs:
            return func(*args, **kwargs)
        if name.endswith("_"):
            return args[0].copy_(form(*args, **kwargs))
        func(*args, **kwargs)  # which checks the arguments
        return form(*args, **kwargs)
