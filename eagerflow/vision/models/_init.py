"""Initialisation that several families share."""

from collections.abc import Callable
from functools import partial
from typing import Any

from eagerflow import nn

Fill = Callable[[Any], Any]
by_fan_out = partial(nn.init.kaiming_normal_, mode="fan_out")


def initialise(model: nn.Module, convolution: Fill | None = None, linear: Fill | None = None) -> None:
    """Fill the weights of each kind of layer that has a rule, and zero their biases."""
    for module in model.modules():
        fill = convolution if isinstance(module, nn.Conv2d) else isinstance(module, nn.Linear) and linear
        if fill:
            fill(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def initialise_by_fan_out(model: nn.Module) -> None:
    """He's normal by fan-out for convolutions, and a deviation of 0.01 for linear layers."""
    initialise(model, by_fan_out, partial(nn.init.normal_, std=0.01))
