"""Transforms of functions, which nest: `vmap`, derivatives in both modes, and modules as functions."""

from eagerflow.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from eagerflow.func._functionalize import debug_unwrap, functionalize
from eagerflow.func._modules import functional_call, replace_all_batch_norm_modules_, stack_module_state
from eagerflow.func._rearrange import rearrange
from eagerflow.func._vmap import vmap

__all__ = [
    "debug_unwrap",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "rearrange",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
