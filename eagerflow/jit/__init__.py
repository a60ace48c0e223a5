"""Traces, which replay a model with none of its Python. `script` compiles nothing."""

from typing import Any, Final, TypeVar

from eagerflow._core.mode import current_mode
from eagerflow.futures import Future
from eagerflow.jit._language import (
    Attribute,
    enable_onednn_fusion,
    fork,
    isinstance,
    onednn_fusion_enabled,
    set_fusion_strategy,
    strict_fusion,
    wait,
)
from eagerflow.jit._replayer import TracerWarning
from eagerflow.jit._script import ScriptFunction, ScriptModule, TracedModule
from eagerflow.jit._trace import freeze, load, optimize_for_inference, save, trace, trace_module
from eagerflow.jit._unseen import RECORDER

__all__ = [
    "Attribute", "Final", "Future", "ScriptFunction", "ScriptModule", "TracedModule", "TracerWarning",
    "annotate", "enable_onednn_fusion", "export", "fork", "freeze", "ignore", "interface", "is_scripting",
    "is_tracing", "isinstance", "load", "onednn_fusion_enabled", "optimize_for_inference", "save", "script",
    "script_if_tracing", "script_method", "set_fusion_strategy", "strict_fusion", "trace", "trace_module",
    "unused", "wait",
]  # fmt: skip

_T = TypeVar("_T")


def script(obj: _T, *arguments: Any, **options: Any) -> _T:
    """The function, class or module itself. Example inputs and options could only guide a compiler."""
    return obj


export = interface = unused = script_if_tracing = script_method = script


def ignore(drop: Any = False, **options: Any) -> Any:
    """A decorator, with or without parentheses, that returns the function itself."""
    return script if type(drop) is bool else drop


def annotate(the_type: Any, the_value: _T) -> _T:
    """The value itself."""
    return the_value


def is_scripting() -> bool:
    """False."""
    return False


def is_tracing() -> bool:
    """Whether this thread is recording a model, for a trace or an export."""
    return RECORDER in current_mode().entered
