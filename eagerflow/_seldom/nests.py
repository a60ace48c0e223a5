"""The layout of nested tensors."""

from eagerflow.nested._tensor import jagged

__all__ = ["jagged"]
