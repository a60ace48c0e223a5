"""Traces, which replay a model with none of its Python. `script` compiles nothing."""

from typing import Any, Final, TypeVar

from eagerflow._core.mode import current_mode
from eagerflow.jit._replayer import TracerWarning
from eagerflow.jit._script import ScriptFunction, ScriptModule, TracedModule
from eagerflow.jit._trace import freeze, load, optimize_for_inference, save, trace, trace_module
from eagerflow.jit._unseen import RECORDER

__all__ = [
    "Final", "ScriptFunction", "ScriptModule", "TracedModule", "TracerWarning", "annotate", "export",
    "freeze", "ignore", "is_scripting", "is_tracing", "load", "optimize_for_inference", "save",
    "script", "script_if_tracing", "trace", "trace_module", "unused",
]  # fmt: skip

_T = TypeVar("_T")


def script(obj: _T, *arguments: Any, **options: Any) -> _T:
    """The function, class or module itself. Example inputs and options could only guide a compiler."""
    return obj


export = unused = script_if_tracing = script


def ignore(drop: Any = False, **options: Any) -> Any:
    """A decorator, with or without parentheses, that returns the function itself."""
    return script if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: _T) -> _T:
    """The value itself."""
    return the_value


def is_scripting() -> bool:
    """False."""
    return False


def is_tracing() -> bool:
    """Whether this thread is recording a model, for a trace or an export."""
    return RECORDER in current_mode().entered
