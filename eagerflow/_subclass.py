"""Subclasses of `Tensor`: making their instances, and the `__torch_function__` that they inherit."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import GeneratorType
from typing import Any

from eagerflow._core.dispatch.api import tensor_attribute
from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_instance


def as_subclass(input: Tensor, cls: type) -> Tensor:
    """This tensor, with its memory and history, as an instance of `cls`."""
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"as_subclass: expected a subclass of Tensor, got {cls!r}")
    return as_instance(input, cls)


def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Tensor:
    """A leaf of class `cls` on the memory of `data`."""
    result = as_subclass(data, cls)
    result._ef_node = result._base = None
    return result.requires_grad_(require_grad)


def _make_wrapper_subclass(cls: type, *arguments: Any, **keywords: Any) -> Tensor:
    """A tensor of class `cls` with no elements of its own, which answers through `__torch_dispatch__`."""
    return import_module("eagerflow.compat._wrappers").make_wrapper(cls, *arguments, **keywords)


def _converted(result: Any, cls: type) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else as_instance(result, cls)
    if isinstance(result, GeneratorType):
        return (_converted(each, cls) for each in result)
    if isinstance(result, (tuple, list)) and any(isinstance(each, (Tensor, tuple, list)) for each in result):
        return getattr(result, "_make", type(result))([_converted(each, cls) for each in result])
    return result


def _is_of_pytorch(func: Any) -> bool:
    """PyTorch itself, if it is imported too, would ask again and again."""
    module = getattr(getattr(func, "__objclass__", func), "__module__", None) or ""
    return (
        module.partition(".")[0] == "torch"
        and getattr(sys.modules.get("torch"), "Tensor", Tensor) is not Tensor
    )


def _torch_function(
    cls: type, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
) -> Any:
    """Call `func`, and give the tensors that it returns this class. Override it to intercept calls."""
    if not all(issubclass(cls, each) for each in types) or _is_of_pytorch(func):
        return NotImplemented
    with switched(subclasses_see=False):
        return _converted(func(*args, **(kwargs or {})), cls)


tensor_attribute("as_subclass", as_subclass, seen=False)
tensor_attribute("_make_subclass", staticmethod(_make_subclass), seen=False)
tensor_attribute("_make_wrapper_subclass", staticmethod(_make_wrapper_subclass), seen=False)
tensor_attribute("__torch_function__", classmethod(_torch_function), seen=False)
