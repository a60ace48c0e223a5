"""The marks that models carry for PyTorch's static quantization."""

from typing import Any

from eagerflow import nn


class _Stub(nn.Identity):
    def __init__(self, qconfig: Any = None) -> None:
        super().__init__()
        self.qconfig = qconfig


class QuantStub(_Stub):
    """Gives back its input. `quantize_static` finds the places to convert at by itself."""


class DeQuantStub(_Stub):
    """Gives back its input, as `QuantStub` does."""
