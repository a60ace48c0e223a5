"""Run PyTorch programs unchanged: after `install()`, `torch` and `torchvision` mean eagerflow."""

from eagerflow.compat._view import install

__all__ = ["install"]
