"""Choosing the strides of convolutions' filters alone."""

from __future__ import annotations

from typing import Any, TypeVar

import eagerflow as ef

__all__ = ["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"]

_Module = TypeVar("_Module", bound="ef.nn.Module")


def _convert(module: _Module, memory_format: Any, *kinds: type) -> _Module:
    for each in module.modules():
        if isinstance(each, kinds):
            each.weight.data = each.weight.detach().clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: _Module, memory_format: Any) -> _Module:
    """Give the weight of each `Conv2d` and `ConvTranspose2d` in a model this memory format."""
    return _convert(module, memory_format, ef.nn.Conv2d, ef.nn.ConvTranspose2d)


def convert_conv3d_weight_memory_format(module: _Module, memory_format: Any) -> _Module:
    """Give the weight of each `Conv3d` and `ConvTranspose3d` in a model this memory format."""
    return _convert(module, memory_format, ef.nn.Conv3d, ef.nn.ConvTranspose3d)
