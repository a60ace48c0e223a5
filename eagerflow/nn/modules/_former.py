"""Modules that version 0.1 pickled, which kept their members and their hooks' options differently."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_NAME_LISTS = {"_parameters": "_parameter_names", "_buffers": "_buffer_names", "_modules": "_module_names"}


@dataclass(frozen=True)
class WithOptions:
    """A forward hook and the options that it was registered with."""

    hook: Any
    with_kwargs: bool
    always_call: bool = False


def is_former(state: dict[str, Any]) -> bool:
    return "_parameter_names" in state and "_parameters" not in state


def upgrade(module: Any) -> None:
    """Rearrange the attributes. The dicts of hooks stay the same objects, since handles point at them."""
    state = vars(module)
    for kind, names in _NAME_LISTS.items():
        state[kind] = {name: state.pop(name) for name in state.pop(names) if name in state}
    for name in ("_built_in_scope", "_computed"):
        if name in state:
            state[f"_ef{name}"] = state.pop(name)
    for kind in ("_forward_pre_hooks", "_forward_hooks"):
        for key, hook in list(state[kind].items()):
            if isinstance(hook, WithOptions):
                state[kind][key] = hook.hook
                if hook.with_kwargs:
                    state[f"{kind}_with_kwargs"][key] = True
                if hook.always_call:
                    state[f"{kind}_always_called"][key] = True
    state["_is_full_backward_hook"] = True if state["_backward_hooks"] else None
