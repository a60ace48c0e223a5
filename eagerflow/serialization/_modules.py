"""A whole module's state. A file holds it as PyTorch does, which keeps our internals out of the file."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from eagerflow import nn
from eagerflow.nn.modules._members import KINDS
from eagerflow.nn.modules._state_dict import _WrappedHook, bind_load_hooks
from eagerflow.nn.modules._tree import new_state
from eagerflow.nn.modules.conv import _ConvNd
from eagerflow.nn.utils.parametrize import _Parametrized
from eagerflow.nn.utils.prune._base import BasePruningMethod, Pruned
from eagerflow.nn.utils.spectral_norm import _PowerIteration, _Spectral
from eagerflow.nn.utils.weight_norm import _Normalised
from eagerflow.serialization._old_modules import State, upgrade
from eagerflow.serialization._source import CheckpointError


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
    if not isinstance(state, dict) or not all(kind in state for kind in KINDS):
        return state
    state = dict(state)
    state.pop("_ef_built_in_scope", None)
    state.update({name: OrderedDict(state.get(name, ())) for name in new_state() if "_hooks" in name})
    _export_hooks(state)
    # What PyTorch's layers read, and ours work out or do without.
    if isinstance(module, nn.RNNBase) and "_flat_weights_names" in state:
        state["_flat_weights"] = [state["_parameters"].get(name) for name in state["_flat_weights_names"]]
    elif isinstance(module, _ConvNd) and module.padding_mode != "zeros":
        state["_reversed_padding_repeated_twice"] = module._reversed_padding_repeated_twice
    elif isinstance(module, nn.TransformerEncoderLayer):
        state["activation_relu_or_gelu"] = 0
    return state


def _export_hooks(state: State) -> None:
    before = state["_forward_pre_hooks"]
    for number, (name, compute) in enumerate(state.pop("_ef_computed", {}).items(), 1):
        if isinstance(compute, _Normalised):
            before[-number] = _WeightNorm(name, -1 if compute.dim is None else compute.dim)
            before.move_to_end(-number, last=False)
        elif isinstance(compute, _Spectral):
            method = compute.method
            stand_in = _SpectralNorm(name, method.dim, method.iterations, method.eps, compute.called)
            before.update({key: stand_in for key, hook in before.items() if hook is compute})


def state_from_file(module: nn.Module, state: Any) -> Any:
    if not isinstance(state, dict) or not all(kind in state for kind in KINDS):
        return state
    state = dict(state)
    upgrade(module, state)
    # What the file lacks is newer than the file, and starts as in a new module.
    state = new_state() | state
    _import_hooks(module, state)
    if isinstance(module, nn.RNNBase):
        state.pop("_flat_weights", None)
        state["_flat_weights_names"] = [name for names in state["_all_weights"] for name in names]
    return state


def _import_hooks(module: nn.Module, state: State) -> None:
    if state["_is_full_backward_hook"] is not True and state["_backward_hooks"]:
        raise CheckpointError("a module has a hook from register_backward_hook; remove it before saving")
    chains = state["_modules"].get("parametrizations")
    computed: State = {name: _Parametrized(name) for name in chains} if type(chains) is nn.ModuleDict else {}
    before = state["_forward_pre_hooks"]
    for key, hook in list(before.items()):
        if isinstance(hook, _WeightNorm):
            computed[hook.name] = _Normalised(hook.name, None if hook.dim == -1 else hook.dim)
            del before[key]
        elif isinstance(hook, BasePruningMethod):
            computed[hook._tensor_name] = Pruned(hook)
        elif isinstance(hook, _SpectralNorm):
            method = _PowerIteration(hook.dim, hook.n_power_iterations, hook.eps)
            before[key] = computed[hook.name] = _Spectral(hook.name, method)
            before[key].called = hook.called
    for name in computed:
        state.pop(name, None)  # PyTorch keeps the last value
    if computed:
        state["_ef_computed"] = computed
    for hooks in (state["_state_dict_hooks"], state["_load_state_dict_pre_hooks"]):
        for key in [key for key, each in hooks.items() if type(getattr(each, "hook", each)) is _VersionHook]:
            del hooks[key]
    bind_load_hooks(module, state["_load_state_dict_pre_hooks"])
