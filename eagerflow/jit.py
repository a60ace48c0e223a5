"""Nothing is compiled: each of these returns its argument, which goes on running eagerly."""

from typing import Any, Final, TypeVar

__all__ = [
    "Final", "annotate", "export", "ignore", "is_scripting", "is_tracing", "script", "script_if_tracing",
    "trace", "unused",
]  # fmt: skip

_T = TypeVar("_T")


def script(obj: _T, *arguments: Any, **options: Any) -> _T:
    """The function, class or module itself. Example inputs and options could only guide a compiler."""
    return obj


trace = export = unused = script_if_tracing = script


def ignore(drop: Any = False, **options: Any) -> Any:
    """A decorator, with or without parentheses, that returns the function itself."""
    return script if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: _T) -> _T:
    """The value itself."""
    return the_value


def is_scripting() -> bool:
    """False."""
    return False


is_tracing = is_scripting
