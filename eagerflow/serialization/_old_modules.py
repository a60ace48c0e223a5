"""Modules that an older PyTorch pickled: they get the attributes that make them compute what they did."""

from __future__ import annotations

import dis
import functools
import inspect
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.homes import is_built_in
from eagerflow.nn.modules.batchnorm import _NormBase
from eagerflow.nn.modules.conv import _ConvNd
from eagerflow.nn.modules.loss import _Loss
from eagerflow.nn.modules.rnn import _KINDS
from eagerflow.serialization._source import CheckpointError

State = dict[str, Any]


class ThnnBackend:
    """Until PyTorch 1.3 every module pointed at the table of kernels. It is dropped."""


@functools.lru_cache(maxsize=1024)
def _default_settings(cls: type) -> State:
    """The defaults of the arguments that our constructors keep as attributes of the same name."""
    ours = filter(is_built_in, cls.__mro__)
    constructors = [inspect.unwrap(vars(each)["__init__"]) for each in ours if "__init__" in vars(each)]
    kept = {
        step.argval
        for constructor in constructors
        for step in dis.get_instructions(constructor)
        if step.opname == "STORE_ATTR"
    }
    return {
        name: argument.default
        for constructor in reversed(constructors)
        for name, argument in inspect.signature(constructor).parameters.items()
        if name in kept and argument.default is not argument.empty
    }


def upgrade(module: nn.Module, state: State) -> None:
    """Complete a state in PyTorch's form. A new option's default is the behaviour from before it."""
    if isinstance(state.get("_backend"), ThnnBackend):
        del state["_backend"]
    added = next((rule(module, state) for kind, rule in _RULES.items() if isinstance(module, kind)), {})
    cls: Any = type(module)
    members = state["_parameters"], state["_buffers"], state["_modules"]
    for name, value in (_default_settings(cls) | added).items():
        if not any(name in each for each in members):
            state.setdefault(name, value)


def _convolution(module: Any, state: State) -> State:
    mode = state.get("padding_mode", "zeros")
    if mode != "zeros" and not any(name.endswith("padding_repeated_twice") for name in state):
        # Until 1.5 the only other mode was circular, whose padding counted both sides together.
        if mode != "circular":
            state["padding_mode"] = "zeros"
        elif any(each % 2 for each in state["padding"]):
            raise CheckpointError(
                f"a convolution from before PyTorch 1.5 has lopsided circular padding, {state['padding']}; "
                "save its state_dict(), and pad with nn.functional.pad"
            )
        else:
            state["padding"] = tuple(each // 2 for each in state["padding"])
    dims = len(state.get("kernel_size", ()))
    transposed = isinstance(module, (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d))
    return {"dilation": (1,) * dims, "output_padding": (0,) * dims, "transposed": transposed}


def _normalisation(module: Any, state: State) -> State:
    if "num_batches_tracked" not in state:
        mean = state["_buffers"].get("running_mean")
        count = None if mean is None else ef.zeros((), dtype=ef.int64, device=mean.device)
        state["_buffers"].setdefault("num_batches_tracked", count)
    return {}


def _loss(module: Any, state: State) -> State:
    if state.get("reduction") == "elementwise_mean":
        state["reduction"] = "mean"
    averaged = "mean" if state.get("size_average", True) else "sum"
    return {"reduction": averaged if state.get("reduce", True) else "none"}


def _upsampling(module: Any, state: State) -> State:
    mode = state.get("mode", "bilinear" if isinstance(module, nn.UpsamplingBilinear2d) else "nearest")
    before_1_6 = "_non_persistent_buffers_set" not in state  # which came with the change of default
    return {
        "mode": mode,
        "align_corners": True if "linear" in mode else None,
        "recompute_scale_factor": True if before_1_6 and state.get("size") is None else None,
    }


def _recurrent(module: Any, state: State) -> State:
    state.pop("all_weights", None)  # at first the lists held the parameters, and not their names
    if not isinstance(state.get("_all_weights", [[None]])[0][0], str):
        state["_all_weights"] = [
            [name for kind in _KINDS if (name := f"{kind}_l{layer}{suffix}") in state["_parameters"]]
            for layer in range(state["num_layers"])
            for suffix in (("", "_reverse") if state["bidirectional"] else ("",))
        ]
    return {"nonlinearity": state["mode"].removeprefix("RNN_").lower()} if isinstance(module, nn.RNN) else {}


def _attention(module: Any, state: State) -> State:
    separate = dict.fromkeys(f"{letter}_proj_weight" for letter in "qkv")
    return {"kdim": state["embed_dim"], "vdim": state["embed_dim"], "_qkv_same_embed_dim": True, **separate}


# Each gives the attributes, other than defaults, for a file that lacks them.
_RULES = {
    _ConvNd: _convolution,
    _NormBase: _normalisation,
    _Loss: _loss,
    nn.Upsample: _upsampling,
    nn.RNNBase: _recurrent,
    nn.MultiheadAttention: _attention,
    nn.ParameterList: lambda module, state: {"_size": len(state["_parameters"])},
    nn.ParameterDict: lambda module, state: {"_keys": dict.fromkeys(state["_parameters"])},
}
