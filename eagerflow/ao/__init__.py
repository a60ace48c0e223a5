"""PyTorch's other path to `eagerflow.quantization`."""

from eagerflow.ao import quantization

__all__ = ["quantization"]
