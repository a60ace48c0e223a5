"""Process-wide settings that scripts make. On a CPU, what each asks for or permits holds already."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, public
from eagerflow._core.switches import switches
from eagerflow._core.values.tensor import Tensor

_PRECISIONS = ("highest", "high", "medium")


@public(method=False, seen=False)
def set_float32_matmul_precision(precision: str) -> None:
    """Unless "highest", permit TF32 for float32 products on a GPU. The CPU's stay exact."""
    if precision not in _PRECISIONS:
        raise RuntimeError(f"set_float32_matmul_precision: expected one of {_PRECISIONS}, got {precision!r}")
    switches.matmul_precision = precision


@public(method=False, seen=False)
def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return switches.matmul_precision


@public(method=False, seen=False)
def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for results that repeat. For one thread count, those of every CPU kernel do."""
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, got {type(mode).__name__}")
    switches.deterministic, switches.warn_only = mode, warn_only


@public(method=False, seen=False)
def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return switches.deterministic


@public(method=False, seen=False)
def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return switches.warn_only


@public(method=False, seen=False)
def _compile(model: Any = None, **options: Any) -> Any:
    """The function or module itself, which goes on running eagerly. Without one, a decorator."""
    if model is not None and not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    return _compile if model is None else model


@public(method=False, seen=False)
def typename(obj: Any) -> str:
    """A tensor's type string, or any other object's qualified type name."""
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def _assert(condition: Any, message: str) -> None:
    """Raise an AssertionError unless the condition holds."""
    if not condition:
        raise AssertionError(message)


FUNCTIONS["_assert"] = _assert
