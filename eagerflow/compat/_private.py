"""Private functions of PyTorch's that libraries call, which `_table.py` puts under their paths."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import eagerflow
from eagerflow._core.mode import switched

torch = importlib.import_module("torch")  # PyTorch's top module holds itself


def hint(tensor: eagerflow.Tensor, *arguments: Any, **keywords: Any) -> None:
    """What a compiler may assume of a tensor. No result depends on it."""


def _check_with(error_type: type[Exception], cond: bool, message: Callable[[], Any] | None = None) -> None:
    """Raise `error_type` unless `cond`."""
    if not isinstance(cond, bool):
        raise TypeError(f"_check: expected a bool, got {type(cond).__name__}")
    if not cond:
        raise error_type("a condition that should hold does not" if message is None else str(message()))


def _check_tensor_all_with(error_type: type[Exception], cond: eagerflow.Tensor, message: Any = None) -> None:
    """Raise `error_type` unless every element of `cond` is true. `message` is a text, or gives one."""
    _check_with(error_type, bool(cond.all()), (lambda: message) if isinstance(message, str) else message)


_check = functools.partial(_check_with, RuntimeError)
_check_tensor_all = functools.partial(_check_tensor_all_with, RuntimeError)


def DisableTorchFunctionSubclass() -> Any:
    """A block in which no subclass's `__torch_function__` is asked."""
    return switched(subclasses_see=False)


def _get_accelerator() -> eagerflow.device:
    return eagerflow.accelerator.current_accelerator() or eagerflow.device("cpu")


@functools.cache
def _log_api_usage_once(event: str) -> None:
    """Print each event once, if `PYTORCH_API_USAGE_STDERR` asks for that."""
    if os.environ.get("PYTORCH_API_USAGE_STDERR"):
        print("PYTORCH_API_USAGE", event, file=sys.stderr)


def _element_size(dtype: eagerflow.dtype) -> int:
    return dtype.itemsize


def is_traceable_wrapper_subclass(t: Any) -> bool:
    """Whether it is a tensor of a subclass that can be taken apart into plain tensors and put together."""
    methods = "__tensor_flatten__", "__tensor_unflatten__"
    return isinstance(t, eagerflow.Tensor) and all(hasattr(t, name) for name in methods)


# How a `DTensor` would lie on its ranks. Libraries keep these in tables, and only a `DTensor` reads them.
@dataclass(frozen=True)
class Replicate:
    """Every rank has all of it."""


@dataclass(frozen=True)
class Shard:
    """Every rank has a part along `dim`."""

    dim: int


@dataclass(frozen=True)
class Partial:
    """Every rank has a term of a reduction."""

    reduce_op: str = "sum"
