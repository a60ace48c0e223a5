"""Automatic differentiation."""

from eagerflow.autograd._backward import backward, grad
from eagerflow.autograd._function import Function
from eagerflow.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from eagerflow.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
