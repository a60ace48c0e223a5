"""Which layers are replaced, and by what."""

import copy
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from eagerflow import nn
from eagerflow._core.mode import warn
from eagerflow._core.values.device import CPU
from eagerflow._core.values.dtype import dtype as _dtype
from eagerflow._core.values.dtype import float32, int8
from eagerflow._interpreters.calibrate import Calibration
from eagerflow._ops.nn.quantized import MOST_TERMS
from eagerflow.autograd._modes import no_grad
from eagerflow.quantization._layers import QuantizedConv, QuantizedLinear

_CONVS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Below these, rounding the input costs more than the integer product saves.
_LEAST_CHANNELS = 16
_LEAST_TERMS = 64
_LEAST_LINEAR_WEIGHTS = 2**16


def _working_copy(name: str, model: nn.Module, inplace: bool) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name}: expected a Module, got {type(model).__name__}")
    for key, each in model.named_parameters():
        if each.is_floating_point() and (each.dtype is not float32 or each.device != CPU):
            raise RuntimeError(
                f"{name}: expected float32 parameters on the CPU; {key} is {each.dtype} on {each.device}; "
                "call model.float().cpu() first"
            )
    return (model if inplace else copy.deepcopy(model)).eval()


def _plain(model: nn.Module, *kinds: type) -> list[Any]:
    """The layers that do just what these classes do: no subclass, hook or replaced `forward`."""
    return [
        each
        for each in model.modules()
        if type(each) in kinds
        and not (each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each))
    ]


def _terms(layer: Any) -> int:
    """How many products make one output."""
    return math.prod(layer.weight.shape[1:]) if len(layer.weight) else 0


def _gains(layer: Any) -> bool:
    outputs, inputs = layer.weight.shape[:2]
    if not _LEAST_TERMS <= _terms(layer) <= MOST_TERMS:
        return False
    if isinstance(layer, nn.Linear):
        return bool(outputs >= _LEAST_CHANNELS and outputs * inputs >= _LEAST_LINEAR_WEIGHTS)
    sides = inputs, outputs // layer.groups
    whole_vectors = layer.groups == 1 or not any(each % _LEAST_CHANNELS for each in sides)
    return bool(min(sides) >= _LEAST_CHANNELS and whole_vectors)  # oneDNN does not pad a group's channels


def _replaced(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in replacements:
                parent._modules[name] = replacements[child]
    return replacements.get(model, model)


def _folded(conv: Any, norm: Any) -> nn.Module:
    """A convolution that gives `norm(conv(x))`. It has its own parameters, since others may share these."""
    factor = (norm.running_var.double() + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = ((0 if conv.bias is None else conv.bias) - norm.running_mean.double()) * factor
    folded: nn.Module = copy.deepcopy(conv)
    folded.weight = nn.Parameter((conv.weight * factor.view(-1, *[1] * (conv.weight.ndim - 1))).float())
    folded.bias = nn.Parameter((shift if norm.bias is None else shift + norm.bias).float())
    return folded


def quantize_dynamic(
    model: nn.Module,
    qconfig_spec: Collection[type | str] | None = None,
    dtype: _dtype = int8,
    mapping: None = None,
    inplace: bool = False,
) -> nn.Module:
    """The model in evaluation mode, with a `QuantizedLinear` for each `Linear`.

    `qconfig_spec` narrows that to a set of module classes and names, and whatever lies under them.
    """
    if dtype is not int8 or mapping is not None or isinstance(qconfig_spec, Mapping):
        raise NotImplementedError(
            "quantize_dynamic: only dtype=qint8 is supported, with no mapping or qconfig"
        )
    if isinstance(qconfig_spec, str | type):
        raise TypeError(f"quantize_dynamic: qconfig_spec must be a set, such as {{{qconfig_spec!r}}}")
    model = _working_copy("quantize_dynamic", model, inplace)
    layers = [each for each in _plain(model, nn.Linear) if 0 < _terms(each) <= MOST_TERMS]
    if qconfig_spec is not None:
        roots = [model.get_submodule(name) for name in qconfig_spec if isinstance(name, str)]
        roots += [each for each in model.modules() if type(each) in qconfig_spec]
        if recurrent := [each for each in roots if isinstance(each, nn.RNNBase | nn.RNNCellBase)]:
            kind = type(recurrent[0]).__name__
            warn(f"quantize_dynamic: {kind} has no int8 form, so it stays as it is")
        chosen = {each for root in roots for each in root.modules()}
        layers = [each for each in layers if each in chosen]
    return _replaced(model, {layer: QuantizedLinear(layer) for layer in layers})


def quantize_static(model: nn.Module, batches: Iterable[Any], inplace: bool = False) -> nn.Module:
    """The model in evaluation mode, with batch norms folded, and int8 layers wherever they are quicker.

    Each of `batches` is a typical input, or a tuple of the model's arguments. They set the range of each
    convolution's input, and must between them take every path through the model.
    """
    if hasattr(batches, "shape"):
        raise TypeError("quantize_static: expected an iterable of batches; pass [batch] or images.split(64)")
    model = _working_copy("quantize_static", model, inplace)
    norms = [each for each in _plain(model, *_NORMS) if each.running_var is not None]
    seen = Calibration(model, batches, _plain(model, *_CONVS), norms)
    replacements: dict[nn.Module, nn.Module] = {}
    with no_grad():
        for conv, (low, high) in seen.ranges.items():
            if conv in seen.borrowed:
                continue
            layer = conv
            if (norm := seen.sole_norm(conv)) is not None:
                layer, replacements[norm] = _folded(conv, norm), nn.Identity().eval()
            replacements[conv] = QuantizedConv(layer, low, high) if _gains(layer) else layer
    replacements |= {each: QuantizedLinear(each) for each in _plain(model, nn.Linear) if _gains(each)}
    return _replaced(model, replacements)
