"""The base class of all layers and models."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import eagerflow as ef
from eagerflow._core.memory.gate import refuse_protected
from eagerflow._core.values.device import META, as_device
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.casts import parse_to
from eagerflow.autograd import no_grad
from eagerflow.nn.modules._hooks import (
    CallMethods,
    register_module_backward_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
)
from eagerflow.nn.modules._state_dict import _EXTRA_STATE, IncompatibleKeys, StateDictMethods
from eagerflow.nn.modules._tree import (
    assign_member,
    begin,
    delete_member,
    register_module_buffer_registration_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from eagerflow.nn.parameter import is_lazy

__all__ = [
    "Module", "register_module_backward_hook",
    "register_module_buffer_registration_hook", "register_module_forward_hook",
    "register_module_forward_pre_hook", "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook", "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]  # fmt: skip

_EXTRA_STATE_KEY_SUFFIX, _IncompatibleKeys = _EXTRA_STATE, IncompatibleKeys  # as loaders import them

Self = TypeVar("Self", bound="Module")


class Module(CallMethods, StateDictMethods):
    """A layer or a model: assign parameters and child modules in `__init__`, and define `forward`.

    Call the module itself, not its `forward`, so that hooks run. `parameters`, `state_dict`, `to`, `train`
    and `eval` reach all its children; keep a list of them in a `ModuleList`. Each private name is
    PyTorch's, with its meaning, or begins with `_ef_`, so that none collides with a subclass's.

    >>> class Classifier(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.hidden = nn.Linear(4, 16)
    ...         self.scores = nn.Linear(16, 3)
    ...
    ...     def forward(self, x):
    ...         return self.scores(self.hidden(x).relu())
    >>> Classifier()(torch.randn(8, 4)).shape
    torch.Size([8, 3])
    """

    training: bool
    call_super_init = False  # whether the bases that follow `Module` are initialised too

    # These three are in no base, since `super(Module, self)` is how programs get round them.
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            given = f"the keyword '{next(iter(kwargs))}'" if kwargs else f"{len(args)}"
            raise TypeError(f"{type(self).__name__}: Module.__init__ takes no arguments, got {given}")
        begin(self)
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if not assign_member(self, name, value):
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if not delete_member(self, name):
            super().__delattr__(name)

    def train(self: Self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, or with False in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: Self) -> Self:
        """Evaluation mode: dropout is off and batch norm uses its running statistics.

        It reaches all children, and returns the module; `train()` switches back. Gradients are still recorded
        outside `no_grad`.

        >>> nn.Dropout(0.5).eval()(torch.ones(3))
        tensor([1., 1., 1.])
        """
        return self.train(False)

    def apply(self: Self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or with `set_to_none=False` fill them with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif (grad := parameter.grad) is not None:
                if grad.requires_grad:
                    grad = parameter.grad = grad.detach()
                grad.zero_()

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor by `fn`. Parameters stay the same objects, so ties and optimizers hold."""
        if recurse:
            for child in self.children():
                child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is not None:
                _convert_in_place(parameter, fn)
        for name, buffer in self._buffers.items():
            # Other models hold this very object, or a copy would not be lazy.
            if buffer is not None and (self._ef_built_in_scope or is_lazy(buffer)):
                _convert_in_place(buffer, fn)
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to_empty(self: Self, *, device: Any, recurse: bool = True) -> Self:
        """Give all tensors new, uninitialised memory on a device. Tied ones stay tied."""
        if device is not None and (device := as_device(device)) is META:
            _part_from_tensors(self, recurse)
        return _convert(self, lambda tensor: ef.empty_like(tensor, device=device), recurse)

    def share_memory(self: Self) -> Self:
        """Move parameters, their gradients and buffers to memory that other processes see."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def to(self: Self, *args: Any, **kwargs: Any) -> Self:
        """Move all tensors to a device, and cast the floating-point ones. Arguments as for `Tensor.to`."""
        if "copy" in kwargs:
            raise RuntimeError("Module.to converts in place and takes no copy=; use copy.deepcopy first")
        dtype, device, _ = parse_to(args, kwargs.get("dtype"), kwargs.get("device"))
        if dtype is not None and not dtype._inexact:
            raise TypeError(f"Module.to only accepts floating point dtypes, got {dtype}; use Module.type")
        if device is META:
            _part_from_tensors(self)
        unformatted = {name: value for name, value in kwargs.items() if name != "memory_format"}

        def convert(tensor: Tensor) -> Tensor:
            if not tensor.dtype._inexact:
                return tensor.to(device)
            return tensor.to(*args, **(kwargs if tensor.ndim in (4, 5) else unformatted))

        return _convert(self, convert)

    def type(self: Self, dst_type: Any) -> Self:
        """Cast all tensors, the integer ones too."""
        return _convert(self, lambda tensor: tensor.type(dst_type))

    def half(self: Self) -> Self:
        """Cast the floating-point tensors to float16."""
        return self.to(ef.float16)

    def float(self: Self) -> Self:
        """Cast the floating-point tensors to float32."""
        return self.to(ef.float32)

    def double(self: Self) -> Self:
        """Cast the floating-point tensors to float64."""
        return self.to(ef.float64)

    def bfloat16(self: Self) -> Self:
        """Cast the floating-point tensors to bfloat16."""
        return self.to(ef.bfloat16)

    def cuda(self: Self, device: Any = None) -> Self:
        """Move all tensors to a CUDA device."""
        return self.to(ef.empty(0, device="cpu").cuda(device).device)

    def compile(self, **options: Any) -> None:
        """Have calls of this module run as `compile` would run them. Its keys and class stay as they are."""
        from eagerflow._graph.runner import caller

        self._compiled_call_impl = caller(**options)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__.copy()
        state.pop("_compiled_call_impl", None)
        return state

    def cpu(self: Self) -> Self:
        """Move all tensors to the CPU."""
        return self.to("cpu")

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets; override it to show a layer's settings."""
        return ""

    def _ef_settings(self, *names: str) -> str:
        """Attributes as `name=value`, for `extra_repr`."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _ef_child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._ef_child_reprs()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children)
        return self._get_name() + "(\n  " + body.replace("\n", "\n  ") + "\n)"


def _convert(model: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
    """`_apply`, but a buffer that several modules hold is converted once, and stays one."""
    buffers = {id(buffer): buffer for buffer in model.buffers()}
    converted: dict[int, Tensor] = {}

    def once(tensor: Tensor) -> Tensor:
        if id(tensor) not in buffers:
            return fn(tensor)
        if id(tensor) not in converted:
            converted[id(tensor)] = fn(tensor)
        return converted[id(tensor)]

    return model._apply(once) if recurse else model._apply(once, False)


def _part_from_tensors(model: Module, recurse: bool = True) -> None:
    """Hold copies on the same memory, so that going to meta takes the values from nobody else."""
    copies: dict[Tensor, Tensor] = {}
    for module in model.modules() if recurse else [model]:
        for members in (module._parameters, module._buffers):
            for name, tensor in members.items():
                if tensor is not None and not tensor.is_meta:
                    if tensor not in copies:
                        copies[tensor] = copy.copy(tensor)
                        copies[tensor].grad = copy.copy(tensor.grad)
                    members[name] = copies[tensor]


def _convert_in_place(tensor: Tensor, fn: Callable[[Tensor], Tensor]) -> None:
    with no_grad():
        converted = fn(tensor)
        if converted is tensor:
            return
        refuse_protected("Module.to", [tensor])
        grad = tensor.grad if tensor.is_leaf else None
        tensor.data = converted
        if grad is not None:
            grad.data = fn(grad)
