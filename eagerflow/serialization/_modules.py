"""A whole module's state. A file holds it as PyTorch does, which keeps this release's internals out of it."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from eagerflow.nn import Module, RNNBase
from eagerflow.nn.modules._hooks import _WithOptions
from eagerflow.nn.modules.rnn import _KINDS
from eagerflow.nn.utils.weight_norm import _Normalised
from eagerflow.serialization._source import CheckpointError

_MEMBERS = {"_parameters": "_parameter_names", "_buffers": "_buffer_names", "_modules": "_module_names"}
# For each dict of hooks, those that list its hooks' options.
_HOOK_OPTIONS = {
    "_forward_pre_hooks": {"with_kwargs": "_forward_pre_hooks_with_kwargs"},
    "_forward_hooks": {
        "with_kwargs": "_forward_hooks_with_kwargs",
        "always_call": "_forward_hooks_always_called",
    },
}
_PLAIN = dict(vars(Module()))


@dataclass
class WeightNorm:
    """Stands for the forward pre-hook by which PyTorch normalises a weight."""

    name: str
    dim: int


def state_for_file(module: Module, state: Any) -> Any:
    if not isinstance(state, dict) or not all(names in state for names in _MEMBERS.values()):
        return state
    state = dict(state)
    state.pop("_built_in_scope", None)
    for members, names in _MEMBERS.items():
        state[members] = {name: state.pop(name) for name in state.pop(names) if name in state}
    state.update({name: OrderedDict(state[name]) for name in _PLAIN if "_hooks" in name and name in state})
    for hooks, options in _HOOK_OPTIONS.items():
        given = state.get(hooks, {})
        wrapped = {key: hook for key, hook in given.items() if isinstance(hook, _WithOptions)}
        for option, listed in options.items():
            state[listed] = OrderedDict((key, True) for key, each in wrapped.items() if getattr(each, option))
        given.update({key: each.hook for key, each in wrapped.items()})
    state["_is_full_backward_hook"] = True if state.get("_backward_hooks") else None
    for number, (name, compute) in enumerate(state.pop("_computed", {}).items(), 1):
        if isinstance(compute, _Normalised):
            state["_forward_pre_hooks"][-number] = WeightNorm(
                name, -1 if compute.dim is None else compute.dim
            )
            state["_forward_pre_hooks"].move_to_end(-number, last=False)
        else:
            state.setdefault("_computed", {})[name] = compute
    if isinstance(module, RNNBase) and state.pop("_names", None):
        state["_flat_weights"] = [state["_parameters"].get(name) for name in state["_flat_weights_names"]]
    return state


def state_from_file(module: Module, state: Any) -> Any:
    if not isinstance(state, dict) or not all(members in state for members in _MEMBERS):
        return state
    # What the file lacks is newer than the file, and starts as in a new module.
    state = {name: each.copy() if hasattr(each, "copy") else each for name, each in _PLAIN.items()} | state
    for members, names in _MEMBERS.items():
        values = state.pop(members)
        state.update(values, **{names: dict.fromkeys(values)})
    if state.pop("_is_full_backward_hook", None) is False and state["_backward_hooks"]:
        raise CheckpointError("a module has a hook from register_backward_hook, which eagerflow lacks")
    for hooks, options in _HOOK_OPTIONS.items():
        listed = {option: state.pop(name, ()) for option, name in options.items()}
        for key, hook in list(state[hooks].items()):
            chosen = {option: key in keys for option, keys in listed.items()}
            if isinstance(hook, WeightNorm):
                del state[hooks][key]
                state.pop(hook.name, None)
                normalised = _Normalised(hook.name, None if hook.dim == -1 else hook.dim)
                state["_computed"] = {**state.get("_computed", {}), hook.name: normalised}
            elif any(chosen.values()):
                state[hooks][key] = _WithOptions(hook, **chosen)
    if isinstance(module, RNNBase):
        state.pop("_flat_weights", None)
        state.setdefault("proj_size", 0)
        state["_flat_weights_names"] = [name for names in state["_all_weights"] for name in names]
        state["_names"] = [
            [next((name for name in names if name.startswith(kind)), None) for kind in _KINDS]
            for names in state["_all_weights"]
        ]
    return state
