"""Joining a layer with the batch norm and the ReLU after it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eagerflow import nn
from eagerflow.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

_NORM_AFTER: dict[type, type] = {
    nn.Linear: nn.BatchNorm1d,
    **dict.fromkeys((nn.Conv1d, nn.ConvTranspose1d), nn.BatchNorm1d),
    **dict.fromkeys((nn.Conv2d, nn.ConvTranspose2d), nn.BatchNorm2d),
    **dict.fromkeys((nn.Conv3d, nn.ConvTranspose3d), nn.BatchNorm3d),
}


def _joined(modules: list[Any]) -> nn.Module:
    parts, rectified = (modules[:-1], True) if type(modules[-1]) is nn.ReLU else (modules, False)
    kinds = [type(each) for each in parts]
    if len(parts) == 2 and _NORM_AFTER.get(kinds[0]) is kinds[1]:
        layer = (fuse_linear_bn_eval if kinds[0] is nn.Linear else fuse_conv_bn_eval)(*parts)
    elif len(parts) == 1 and rectified and kinds[0] in (*_NORM_AFTER, nn.BatchNorm2d, nn.BatchNorm3d):
        layer = parts[0]
    else:
        raise AssertionError(
            "fuse_modules: expected a linear layer or a convolution, then its batch norm, a ReLU or both; "
            f"got {', '.join(type(each).__name__ for each in modules)}"
        )
    return nn.Sequential(layer, modules[-1]) if rectified else layer


def _fuse_known(modules: list[Any], is_qat: bool, additional: Mapping[Any, Any]) -> list[nn.Module]:
    """The hooks that see the input or the output of the whole move to it."""
    before, after = list(modules[0]._forward_pre_hooks.values()), list(modules[-1]._forward_hooks.values())
    own = additional.get(tuple(map(type, modules)))
    fused = own(is_qat, *modules) if own else _joined(modules)
    for each in fused.modules():
        each._forward_pre_hooks.clear()
        each._forward_hooks.clear()
    for hook in before:
        fused.register_forward_pre_hook(hook)
    for hook in after:
        fused.register_forward_hook(hook)
    fused.training = modules[0].training
    return [fused, *(nn.Identity().train(fused.training) for _ in modules[1:])]


def fuse_modules(
    model: nn.Module,
    modules_to_fuse: Sequence[Any],
    inplace: bool = False,
    fuser_func: Callable[..., list[nn.Module]] = _fuse_known,
    fuse_custom_config_dict: Mapping[str, Any] | None = None,
) -> nn.Module:
    """Make each list of children, such as `["conv", "bn", "relu"]`, one module in the place of its first.

    The others become `Identity`. A batch norm is folded into the weights, which needs eval mode.
    """
    model = model if inplace else copy.deepcopy(model)
    additional = (fuse_custom_config_dict or {}).get("additional_fuser_method_mapping", {})
    is_one = all(isinstance(each, str) for each in modules_to_fuse)
    for paths in filter(None, [modules_to_fuse] if is_one else modules_to_fuse):
        fused = fuser_func([model.get_submodule(path) for path in paths], False, additional)
        for path, module in zip(paths, fused, strict=True):
            model.set_submodule(path, module)
    return model
