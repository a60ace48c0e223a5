"""What scripts say to PyTorch's compiler. Nothing is compiled here, so everything runs eagerly."""

from __future__ import annotations

from typing import Any, TypeVar

from eagerflow._settings import _compile as compile

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable",
    "is_compiling", "is_dynamo_compiling", "is_exporting", "reset",
]  # fmt: skip

_T = TypeVar("_T")


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without parentheses, that returns the function itself."""
    return compile(fn)


def allow_in_graph(fn: _T) -> _T:
    """A decorator that returns the function itself."""
    return fn


assume_constant_result = allow_in_graph


def is_compiling() -> bool:
    """False."""
    return False


is_dynamo_compiling = is_exporting = is_compiling


def reset() -> None:
    """Forget all compiled code, of which there is none."""


def cudagraph_mark_step_begin() -> None:
    """Let compiled code overwrite its earlier results, of which there are none."""
