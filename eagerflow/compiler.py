"""What scripts say to PyTorch's compiler. Nothing is compiled here, so everything runs eagerly."""

from __future__ import annotations

from typing import Any

from eagerflow._settings import _compile as compile

__all__ = ["compile", "disable", "is_compiling", "is_dynamo_compiling"]


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without parentheses, that returns the function itself."""
    return compile(fn)


def is_compiling() -> bool:
    """False."""
    return False


is_dynamo_compiling = is_compiling
