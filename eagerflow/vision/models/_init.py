"""Initialisation that several families share."""

from eagerflow import nn


def initialise_by_fan_out(model: nn.Module) -> None:
    """He's normal by fan-out for convolutions, a deviation of 0.01 for linear layers, and zero biases."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
        elif isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.01)
        else:
            continue
        if module.bias is not None:
            nn.init.zeros_(module.bias)
