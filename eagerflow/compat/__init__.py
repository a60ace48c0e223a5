"""Run PyTorch programs unchanged: after `install()`, `torch` and `torchvision` mean eagerflow."""

from eagerflow.compat._imports import install

__all__ = ["install"]
