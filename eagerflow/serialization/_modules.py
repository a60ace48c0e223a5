"""A whole module's state. A file holds it as PyTorch does, which keeps our internals out of the file."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from eagerflow import nn
from eagerflow.nn.modules._hooks import _WithOptions
from eagerflow.nn.modules._state_dict import _WrappedHook
from eagerflow.nn.modules.conv import _ConvNd
from eagerflow.nn.modules.rnn import _KINDS
from eagerflow.nn.utils.parametrize import _Parametrized
from eagerflow.nn.utils.spectral_norm import _PowerIteration, _Spectral
from eagerflow.nn.utils.weight_norm import _Normalised
from eagerflow.serialization._old_modules import State, upgrade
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
_NEW_MODULE = dict(vars(nn.Module()))


@dataclass
class _WeightNorm:
    name: str
    dim: int


@dataclass
class _SpectralNorm:
    name: str
    dim: int
    n_power_iterations: int
    eps: float
    called: bool = True


class _VersionHook:
    """It converts checkpoints from before PyTorch 1.0, and is dropped."""


# Each holds the attributes of one of PyTorch's hook classes.
STAND_INS: dict[str, type] = {
    "torch.nn.utils.weight_norm.WeightNorm": _WeightNorm,
    "torch.nn.utils.spectral_norm.SpectralNorm": _SpectralNorm,
    "torch.nn.utils.spectral_norm.SpectralNormStateDictHook": _VersionHook,
    "torch.nn.utils.spectral_norm.SpectralNormLoadStateDictPreHook": _VersionHook,
    "torch.nn.modules.module._WrappedHook": _WrappedHook,
}


def state_for_file(module: nn.Module, state: Any) -> Any:
    if not isinstance(state, dict) or not all(names in state for names in _MEMBERS.values()):
        return state
    state = dict(state)
    state.pop("_built_in_scope", None)
    for members, names in _MEMBERS.items():
        state[members] = {name: state.pop(name) for name in state.pop(names) if name in state}
    state.update({name: OrderedDict(state.get(name, ())) for name in _NEW_MODULE if name.endswith("_hooks")})
    _export_hooks(state)
    # What PyTorch's layers read, and ours work out or do without.
    if isinstance(module, nn.RNNBase) and state.pop("_names", None):
        state["_flat_weights"] = [state["_parameters"].get(name) for name in state["_flat_weights_names"]]
    elif isinstance(module, _ConvNd) and module.padding_mode != "zeros":
        state["_reversed_padding_repeated_twice"] = module._margins()
    elif isinstance(module, nn.TransformerEncoderLayer):
        state["activation_relu_or_gelu"] = 0
    return state


def _export_hooks(state: State) -> None:
    for hooks, options in _HOOK_OPTIONS.items():
        wrapped = {key: hook for key, hook in state[hooks].items() if isinstance(hook, _WithOptions)}
        for option, listed in options.items():
            state[listed] = OrderedDict((key, True) for key, each in wrapped.items() if getattr(each, option))
        state[hooks].update({key: each.hook for key, each in wrapped.items()})
    state["_is_full_backward_hook"] = True if state["_backward_hooks"] else None
    before = state["_forward_pre_hooks"]
    for number, (name, compute) in enumerate(state.pop("_computed", {}).items(), 1):
        if isinstance(compute, _Normalised):
            before[-number] = _WeightNorm(name, -1 if compute.dim is None else compute.dim)
            before.move_to_end(-number, last=False)
        elif isinstance(compute, _Spectral):
            method = compute.method
            stand_in = _SpectralNorm(name, method.dim, method.iterations, method.eps, compute.called)
            before.update({key: stand_in for key, hook in before.items() if hook is compute})


def state_from_file(module: nn.Module, state: Any) -> Any:
    if not isinstance(state, dict) or not all(members in state for members in _MEMBERS):
        return state
    state = dict(state)
    upgrade(module, state)
    # What the file lacks is newer than the file, and starts as in a new module.
    state = {
        name: each.copy() if hasattr(each, "copy") else each for name, each in _NEW_MODULE.items()
    } | state
    for members, names in _MEMBERS.items():
        values = state.pop(members)
        state.update(values, **{names: dict.fromkeys(values)})
    _import_hooks(state)
    if isinstance(module, nn.RNNBase):
        state.pop("_flat_weights", None)
        state["_flat_weights_names"] = [name for names in state["_all_weights"] for name in names]
        state["_names"] = [
            [next((name for name in names if name.startswith(kind)), None) for kind in _KINDS]
            for names in state["_all_weights"]
        ]
    return state


def _import_hooks(state: State) -> None:
    if state.pop("_is_full_backward_hook", None) is not True and state["_backward_hooks"]:
        raise CheckpointError("a module has a hook from register_backward_hook; remove it before saving")
    chains = state.get("parametrizations")
    computed: State = {name: _Parametrized(name) for name in chains} if type(chains) is nn.ModuleDict else {}
    before = state["_forward_pre_hooks"]
    for key, hook in list(before.items()):
        if isinstance(hook, _WeightNorm):
            computed[hook.name] = _Normalised(hook.name, None if hook.dim == -1 else hook.dim)
            del before[key]
        elif isinstance(hook, _SpectralNorm):
            method = _PowerIteration(hook.dim, hook.n_power_iterations, hook.eps)
            before[key] = computed[hook.name] = _Spectral(hook.name, method)
            before[key].called = hook.called
    for name in computed:
        state.pop(name, None)  # PyTorch keeps the last value
    if computed:
        state["_computed"] = computed
    for hooks in ("_state_dict_hooks", "_load_state_dict_pre_hooks"):
        given = state[hooks].items()
        state[hooks] = {
            key: each for key, each in given if type(getattr(each, "hook", each)) is not _VersionHook
        }
    for hooks, options in _HOOK_OPTIONS.items():
        listed = {option: state.pop(name, ()) for option, name in options.items()}
        for key, hook in list(state[hooks].items()):
            if any((chosen := {option: key in keys for option, keys in listed.items()}).values()):
                state[hooks][key] = _WithOptions(hook, **chosen)
