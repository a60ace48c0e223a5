"""Private functions of PyTorch's that libraries call, which `_table.py` puts under their paths."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import eagerflow
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.mode import switched
from eagerflow._core.values.storage import finish_graphs
from eagerflow._interop import printing
from eagerflow._interpreters.autocast import Autocast
from eagerflow._ops.pointwise.casts import parse_to

torch = importlib.import_module("torch")  # PyTorch's top module holds itself
TransformGetItemToIndex = nullcontext  # indexing by a mapped number needs no block here


def hint(tensor: eagerflow.Tensor, *arguments: Any, **keywords: Any) -> None:
    """What a compiler may assume of a tensor. No result depends on it."""


def graph_break(msg: str = "") -> None:
    """Run the kernels that compiled code has put off so far."""
    finish_graphs()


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


def show() -> str:
    """The versions, backends and instruction set, as `eagerflow info` prints them."""
    return importlib.import_module("eagerflow._info").describe({})


def parallel_info() -> str:
    return f"Threads: {eagerflow.get_num_threads()}\nInter-op threads: {eagerflow.get_num_interop_threads()}"


def _get_default_device() -> str:
    return eagerflow.get_default_device().type


class _PrintOptions:
    """The current ones, to read."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(printing._options, name)


PRINT_OPTS = _PrintOptions()


def _add_suffixes(tensor_str: str, suffixes: list[str], indent: int, force_newline: bool) -> str:
    return printing.with_suffixes(tensor_str, suffixes, force_newline, indent)


def _str_intern(inp: eagerflow.Tensor, *, tensor_contents: str | None = None) -> str:
    """A subclass's tensor as text, with the elements that it has printed itself."""
    if tensor_contents is None:
        return eagerflow.Tensor.__repr__(inp)
    prefix = f"{type(inp).__name__}("
    return printing.with_suffixes(prefix + tensor_contents, printing.suffixes_of(inp), indent=len(prefix))


def _element_size(dtype: eagerflow.dtype) -> int:
    return dtype.itemsize


def _parse_to(
    *arguments: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False, **others: Any
) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format that a call of `to` asks for."""
    dtype, device, flags = parse_to(arguments, dtype, device)
    return device, dtype, non_blocking or flags[:1] == [True], others.get("memory_format")


def _softmax_backward_data(grad_output: Any, output: Any, dim: int, input_dtype: Any) -> Any:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


def _cast(value: Any, device_type: str, dtype: eagerflow.dtype) -> Any:
    """With its tensors on that type of device cast as autocast would."""
    from eagerflow.utils._pytree import tree_map

    return tree_map(functools.partial(Autocast({device_type: dtype}).cast, how=Cast.LOWER), value)


get_autocast_cpu_dtype = functools.partial(eagerflow.get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(eagerflow.get_autocast_dtype, "cuda")
is_autocast_cpu_enabled = functools.partial(eagerflow.is_autocast_enabled, "cpu")


class Event(eagerflow.cuda.Event):
    """An event of the accelerator's."""

    def __init__(self, device: Any = None, **options: bool) -> None:
        super().__init__(**options)
        self.device = eagerflow.cuda.current_stream(device).device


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
