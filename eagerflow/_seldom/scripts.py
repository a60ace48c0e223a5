"""The names of `jit` that are at the top too."""

from eagerflow.jit import ScriptFunction, ScriptModule, fork, wait

__all__ = ["ScriptFunction", "ScriptModule", "fork", "wait"]
