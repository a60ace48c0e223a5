"""Tensors that hold no elements, and answer through `__torch_dispatch__`.

Such a class is asked about each public call: under the name that `_aten.py` has for it, or else as the
public function itself, which it can call again on the tensors that it holds.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

import eagerflow as ef
from eagerflow import Tensor
from eagerflow._core.dispatch.overrides import takes_part, with_handlers
from eagerflow._core.values.dtype import ALL
from eagerflow._core.values.storage import View
from eagerflow._core.values.tensor import on_memory
from eagerflow._ops.pointwise.casts import parse_to
from eagerflow._ops.reduce.sort import Ranked
from eagerflow.compat import _aten as aten


def make_wrapper(
    cls: Any,
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    if not hasattr(cls, "__torch_dispatch__"):
        raise TypeError(f"_make_wrapper_subclass: {cls.__name__} must define __torch_dispatch__")
    if getattr(cls.__torch_function__, "__func__", None) is not _answer:
        if takes_part(cls):
            raise NotImplementedError(
                f"_make_wrapper_subclass: {cls.__name__} has a __torch_function__ too; set that to "
                "torch._C._disabled_torch_function_impl"
            )
        cls.__torch_function__ = classmethod(_answer)
        for name, method in {"__reduce_ex__": _reduce, "__deepcopy__": _deepcopy}.items():
            if getattr(cls, name) is getattr(Tensor, name):
                setattr(cls, name, method)
    model = ef.empty(size, dtype=dtype, layout=layout, device="meta")._ef_memory.spec
    nothing = ef.empty(0, dtype=dtype, device=device)._ef_memory
    spec = model.window(model.shape, model.strides if strides is None else tuple(strides))
    return on_memory(View(nothing.storage, spec.on(nothing.spec.device), 0), cls=cls).requires_grad_(
        requires_grad
    )


def _reduce(wrapper: Tensor, protocol: int = 0) -> tuple[Any, ...]:
    facts = tuple(wrapper.shape), wrapper.stride(), wrapper.dtype, None, wrapper.device, wrapper.requires_grad
    return make_wrapper, (type(wrapper), *facts), vars(wrapper)


def _deepcopy(wrapper: Tensor, memo: dict[int, Any]) -> Tensor:
    result = memo[id(wrapper)] = make_wrapper(*_reduce(wrapper)[1])
    vars(result).update(copy.deepcopy(vars(wrapper), memo))
    return result


def _ask(function: Any, *arguments: Any, **keywords: Any) -> Any:
    classes = [type(each) for each in with_handlers((*arguments, *keywords.values()))]
    if not (wrappers := tuple(each for each in classes if hasattr(each, "__torch_dispatch__"))):
        return function(*arguments, **keywords)
    return wrappers[0].__torch_dispatch__(function, wrappers, arguments, keywords)


def _to(input: Tensor, *arguments: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    dtype, device, flags = parse_to(arguments, dtype, device)
    options = dict(zip(("non_blocking", "copy"), flags)) | options
    if not options.pop("copy", False) and dtype in (None, input.dtype) and device in (None, input.device):
        return input
    return _ask(aten._to_copy.default, input, dtype=dtype, device=device, **options)


def _subscript(input: Tensor, key: Any) -> Tensor:
    """One operator for each integer, slice and None, and then one for all the tensors."""
    items = [
        ef.as_tensor(each) if _is_array(each) else each for each in (key if type(key) is tuple else [key])
    ]
    spans = [0 if each is None or each is ... else _span(each) for each in items]
    indices: list[Tensor | None] = []
    dim, skipped = 0, input.ndim - sum(spans)
    if skipped < 0:
        raise IndexError(f"too many indices for a tensor of shape {tuple(input.shape)}")
    for item, span in zip(items, spans):
        if item is ...:
            indices, dim, skipped = indices + [None] * skipped, dim + skipped, 0
        elif item is None:
            input, indices, dim = _ask(aten.unsqueeze.default, input, dim), [*indices, None], dim + 1
        elif isinstance(item, slice):
            if item != slice(None):
                bounds = (each if each is None else operator.index(each) for each in (item.start, item.stop))
                step = 1 if item.step is None else item.step
                input = _ask(aten.slice.Tensor, input, dim, *bounds, step)
            indices, dim = [*indices, None], dim + 1
        elif isinstance(item, Tensor) and (item.ndim or not span):
            indices, dim = [*indices, item], dim + span
        else:
            input = _ask(aten.select.int, input, dim, operator.index(item))
    while indices and indices[-1] is None:
        indices.pop()
    return _ask(aten.index.Tensor, input, indices) if indices else input


def _is_array(item: Any) -> bool:
    return isinstance(item, (bool, list)) or (not isinstance(item, Tensor) and getattr(item, "ndim", 0) > 0)


def _span(item: Any) -> int:
    return item.ndim if isinstance(item, Tensor) and item.dtype in (ef.bool, ef.uint8) else 1


def _narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    ef.empty(input.shape, device="meta").narrow(dim, start, length)  # which checks them
    start = operator.index(start) + input.shape[dim] * (start < 0)
    return _ask(aten.slice.Tensor, input, dim, start, start + operator.index(length), 1)


def _sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    pair = _ask(aten.sort.stable, input, stable=stable, dim=dim, descending=descending)
    return Ranked(*pair)


def _squeeze(input: Tensor, dim: Any = None) -> Tensor:
    return _ask(aten.squeeze.default, input) if dim is None else _ask(aten.squeeze.dim, input, dim)


def _flip(input: Tensor, *listed: Any, dims: Any = None) -> Tensor:
    dims = dims if not listed else listed[0] if isinstance(listed[0], Sequence) else listed
    return _ask(aten.flip.default, input, list(dims))


def _matmul(input: Tensor, other: Tensor) -> Tensor:
    return _ask(aten.mm.default if input.ndim == other.ndim == 2 else ef.matmul, input, other)


def _sparse_mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    if reduce == "sum":
        return _ask(aten.mm.default, sparse, dense)
    return _ask(aten._sparse_mm_reduce_impl.default, sparse, dense, reduce)[0]


def _asking(overload: Any) -> Callable[..., Any]:
    return lambda *arguments, **keywords: _ask(overload, *arguments, **keywords)


_CALLS: dict[str, Callable[..., Any]] = {
    **{name: _asking(getattr(aten, name).Tensor) for name in ("add", "add_", "sub", "sub_")},
    **{
        name: _asking(getattr(aten, name).default)
        for name in ("clone", "detach", "index_select", "mm", "unsqueeze")
    },
    **{each._method: lambda input, dtype=each: _to(input, dtype) for each in ALL if each._method},
    **dict.fromkeys(("cat", "concat"), _asking(aten.cat.default)),
    "__getitem__": _subscript,
    "__iter__": lambda input: iter(input.unbind()),
    "contiguous": lambda input: (
        input if input.is_contiguous() else input.clone(memory_format=ef.contiguous_format)
    ),
    "cpu": lambda input: _to(input, "cpu"),
    "cuda": lambda input, device="cuda", non_blocking=False: _to(input, device, non_blocking=non_blocking),
    "flip": _flip,
    "matmul": _matmul,
    "narrow": _narrow,
    "pin_memory": _asking(aten._pin_memory.default),
    "select": _asking(aten.select.int),
    "sort": _sort,
    "sparse.mm": _sparse_mm,
    "squeeze": _squeeze,
    "to": _to,
    "unbind": lambda input, dim=0: tuple(_ask(aten.unbind.int, input, dim)),
}


def _answer(cls: type, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
    name, kwargs = getattr(func, "__name__", ""), kwargs or {}
    call = _CALLS.get("sparse.mm" if func is ef.sparse.mm else name)
    if call is not None and "out" not in kwargs and args:
        result = call(*args, **kwargs)
    else:
        result = _ask(func, *args, **kwargs)
    writes = name.endswith("_") and not name.endswith("__")
    return args[0] if writes and isinstance(args[0], cls) else result
