"""Automatic differentiation."""

from eagerflow.autograd._backward import backward, grad
from eagerflow.autograd._function import Function
from eagerflow.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = ["Function", "backward", "enable_grad", "grad", "inference_mode", "no_grad", "set_grad_enabled"]
