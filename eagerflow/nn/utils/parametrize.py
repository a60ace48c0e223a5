"""Making a module's tensor a function of other tensors, computed whenever it is read."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import no_grad
from eagerflow.autograd._modes import is_grad_enabled
from eagerflow.nn.modules._tree import Computed
from eagerflow.nn.modules.container import ModuleDict, ModuleList
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

_Module = TypeVar("_Module", bound=Module)


class _Cache(threading.local):
    values: dict[Module, tuple[bool, Tensor]] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor only once in this block, on this thread."""
    before = _cache.values
    _cache.values = {} if before is None else before
    try:
        yield
    finally:
        _cache.values = before


def _require_like(original: Tensor, result: Any, source: str) -> None:
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (original.shape, original.dtype):
        got = (
            f"{tuple(result.shape)} and {result.dtype}"
            if isinstance(result, Tensor)
            else type(result).__name__
        )
        raise ValueError(
            f"parametrize: {source} must give a tensor of shape {tuple(original.shape)} and dtype "
            f"{original.dtype}, got {got}; pass unsafe=True if it is meant to change them"
        )


def _keep(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


class ParametrizationList(ModuleList):
    """A chain of modules and its input: `original`, or `original0`, `original1`... if there are several."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: expected at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        inputs: Any = original
        with no_grad():
            for module in reversed(modules):
                try:
                    inputs = module.right_inverse(inputs) if hasattr(module, "right_inverse") else inputs
                except NotImplementedError:
                    pass
        self.is_tensor = isinstance(inputs, Tensor)
        inputs = [inputs] if self.is_tensor else inputs
        if not isinstance(inputs, Sequence) or not all(isinstance(each, Tensor) for each in inputs):
            raise ValueError("parametrize: right_inverse must give a tensor or a sequence of tensors")
        self.ntensors = len(inputs)
        for name, tensor in zip(self._ef_originals(), inputs):
            if isinstance(original, Parameter):
                tensor = Parameter(tensor.detach(), original.requires_grad)
            _keep(self, name, tensor)
        if not unsafe:
            _require_like(original, self(), "a parametrization")
        if self.is_tensor:  # the same object, which an optimizer may hold
            original.data = self.original.detach()
            _keep(self, "original", original)

    def _ef_originals(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the chain gives `value`."""
        with no_grad():
            for module in reversed(list(self)):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(f"parametrization {type(module).__name__} has no right_inverse")
                value = module.right_inverse(value)
            originals, values = (
                [getattr(self, name) for name in self._ef_originals()],
                [value] if self.is_tensor else value,
            )
            if len(values) != len(originals):
                raise ValueError(f"right_inverse: expected {len(originals)} tensors, got {len(values)}")
            for original, each in zip(originals, values):
                _require_like(original, each, "right_inverse")
            for original, each in zip(originals, values):
                original.copy_(each)

    def forward(self) -> Tensor:
        first, *rest = self
        value = first(*(getattr(self, name) for name in self._ef_originals()))
        for module in rest:
            value = module(value)
        return value


@dataclass(frozen=True)
class _Parametrized(Computed):
    name: str

    def __call__(self, module: Any) -> Tensor:
        chain, values = module.parametrizations[self.name], _cache.values
        if values is None:
            return chain()
        recorded, value = values.get(chain, (False, None))
        if value is None or (is_grad_enabled() and not recorded):  # one from `no_grad` would not train
            _, value = values[chain] = is_grad_enabled(), chain()
        return value

    def assign(self, module: Any, name: str, value: Tensor) -> None:
        chain = module.parametrizations[name]
        chain.right_inverse(value)
        if _cache.values is not None:
            _cache.values.pop(chain, None)

    def delete(self, name: str) -> None:
        raise AttributeError(f"cannot delete the parametrized '{name}'; call remove_parametrizations first")


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the tensor of that name is parametrized, or without a name whether any is."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (tensor_name in chains if tensor_name else len(chains) > 0)


def register_parametrization(
    module: _Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _Module:
    """Pass a parameter or buffer through `parametrization`, after any that it has already.

    If that has a `right_inverse` method, the tensor keeps its value where it can, and can be assigned to.
    `unsafe` allows a change of shape or dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            current = getattr(module, tensor_name)
            _require_like(current, parametrization(current), "a parametrization")
        module.parametrizations[tensor_name].append(parametrization)
        module.parametrizations[tensor_name].unsafe |= unsafe
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(
            f"register_parametrization: {type(module).__name__} has no parameter or buffer '{tensor_name}'"
        )
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    module._ef_computed = {**module._ef_computed, tensor_name: _Parametrized(tensor_name)}
    return module


def remove_parametrizations(module: _Module, tensor_name: str, leave_parametrized: bool = True) -> _Module:
    """Make the tensor plain again, with its current value or, if not `leave_parametrized`, its original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: '{tensor_name}' of {type(module).__name__} has none")
    chain = module.parametrizations[tensor_name]
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = chain().detach()
    elif leave_parametrized:
        tensor = chain().detach()
        if isinstance(chain.original0, Parameter):
            tensor = Parameter(tensor, chain.original0.requires_grad)
    else:
        raise ValueError(
            f"remove_parametrizations: '{tensor_name}' has several originals; leave it parametrized"
        )
    module._ef_computed = {name: each for name, each in module._ef_computed.items() if name != tensor_name}
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
    _keep(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: _Module, tensor_name: str | None = None
) -> _Module:
    """Give another module the parametrizations of a tensor, or of all, and the very same originals."""
    chains = from_module.parametrizations if is_parametrized(from_module) else {}
    for name in list(chains) if tensor_name is None else [tensor_name]:
        chain = chains[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name).detach()))
        for each in chain:
            register_parametrization(to_module, name, each, unsafe=chain.unsafe)
        for original in chain._ef_originals():
            setattr(to_module.parametrizations[name], original, getattr(chain, original))
    return to_module


def type_before_parametrizations(module: Module) -> type:
    """The module's class, which parametrizing leaves as it is."""
    return type(module)
