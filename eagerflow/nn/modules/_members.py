"""Reading a module's parameter, buffer or child as an attribute."""

from __future__ import annotations

from typing import Any

from eagerflow._core.machine import search_on_miss, type_attribute

KINDS = ("_parameters", "_buffers", "_modules")


def find_member(module: Any, name: str) -> Any:
    """`Module.__getattr__`. After a class's first call, the compiled build finds its members without one."""
    cls, state = type(module), module.__dict__
    if type_attribute(cls, "__getattr__") is find_member:
        search_on_miss(cls, KINDS)
    for kind in KINDS:
        if kind in state and name in state[kind]:
            return state[kind][name]
    if name in module._ef_computed:
        return module._ef_computed[name](module)
    raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
