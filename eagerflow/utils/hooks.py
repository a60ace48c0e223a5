"""What registering a hook returns."""

from eagerflow.autograd._backward import RemovableHandle

__all__ = ["RemovableHandle"]
