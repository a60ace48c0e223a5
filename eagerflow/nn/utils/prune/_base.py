"""Putting a mask on a parameter, narrowing it, and taking it off."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules._tree import Computed
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

_Module = TypeVar("_Module", bound=Module)


def _hook_of(module: Module, name: str) -> tuple[Any, Any]:
    """The key and the method that prune a parameter, or two Nones."""
    hooks = module._forward_pre_hooks.items()
    return next(
        (each for each in hooks if isinstance(each[1], BasePruningMethod) and each[1]._tensor_name == name),
        (None, None),
    )


@dataclass(frozen=True)
class Pruned(Computed):
    method: BasePruningMethod

    def __call__(self, module: Any) -> Tensor:
        return self.method.apply_mask(module)


def scores_for(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(
            f"prune: importance_scores should have the same shape as the tensor, {tuple(tensor.shape)}, got "
            f"{tuple(importance_scores.shape)}"
        )
    return (tensor if importance_scores is None else importance_scores).detach()


class BasePruningMethod(abc.ABC):
    """A subclass defines `compute_mask`, and a `PRUNING_TYPE`: "unstructured", "structured" or "global".

    The pruned tensor is computed at each read, so it is never stale.
    """

    PRUNING_TYPE: str
    _tensor_name: str

    def __call__(self, module: Module, inputs: Any) -> None:
        """Programs find the methods among the forward pre-hooks. There is no last value to refresh."""
        return

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """A mask for the scores `t`, which keeps the zeros of `default_mask`."""

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune by `cls(*args, **kwargs)`, on top of any earlier pruning. If that raises, nothing changes."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        (key, earlier), tensor = _hook_of(module, name), getattr(module, name)
        if earlier is not None:
            method = PruningContainer(
                *(earlier if isinstance(earlier, PruningContainer) else [earlier]), method
            )
        elif not isinstance(tensor, Parameter):
            raise TypeError(f"prune: '{name}' must be a Parameter, got {type(tensor).__name__}")
        elif taken := [each for each in (f"{name}_orig", f"{name}_mask") if hasattr(module, each)]:
            raise KeyError(f"prune: attribute '{taken[0]}' already exists")
        before = ef.ones_like(tensor) if earlier is None else getattr(module, f"{name}_mask").detach().clone()
        mask = method.compute_mask(scores_for(tensor, importance_scores), default_mask=before)
        if earlier is None:
            module.register_parameter(f"{name}_orig", tensor)
            delattr(module, name)
        else:
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        module._ef_computed = {**module._ef_computed, name: Pruned(method)}
        module.register_forward_pre_hook(method)
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of a tensor."""
        before = ef.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(scores_for(t, importance_scores), default_mask=before)

    def remove(self, module: Module) -> None:
        """Make the pruning permanent: the original parameter gets its name back, and keeps the zeros."""
        name = self._tensor_name
        original = getattr(module, f"{name}_orig")
        original.data = self.apply_mask(module).detach()
        module._ef_computed = {other: each for other, each in module._ef_computed.items() if other != name}
        delattr(module, f"{name}_orig")
        delattr(module, f"{name}_mask")
        setattr(module, name, original)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args and hasattr(args[0], "_tensor_name"):
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Add a method that prunes the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"PruningContainer: expected a BasePruningMethod, got {type(method).__name__}")
        ours, its = (getattr(each, "_tensor_name", None) for each in (self, method))
        if ours != its:
            raise ValueError(
                f"PruningContainer: can only add methods that act on {ours!r}, got one of {its!r}"
            )
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: Any) -> Any:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The last method's mask. It sees only the entries, or the channels, that `default_mask` leaves."""
        method, mask = self[-1], default_mask.to(t.dtype, copy=True)
        left: Any
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            dim = channel_dim(t, method.dim)
            left = (*[slice(None)] * dim, (mask != 0).movedim(dim, 0).flatten(1).any(1))
        elif method.PRUNING_TYPE == "global":
            left = ...
        else:
            raise ValueError(
                "prune: PRUNING_TYPE should be 'unstructured', 'structured' or 'global', got "
                f"{method.PRUNING_TYPE!r}"
            )
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


def channel_dim(t: Tensor, dim: int) -> int:
    if t.ndim < 2:
        raise ValueError(f"prune: structured pruning needs 2 or more dimensions, got shape {tuple(t.shape)}")
    if not -t.ndim <= dim < t.ndim:
        raise IndexError(f"prune: invalid dim {dim} for a tensor of shape {tuple(t.shape)}")
    return dim % t.ndim


def remove(module: _Module, name: str) -> _Module:
    """Make the pruning of a parameter permanent, and drop `name_orig` and `name_mask`."""
    key, method = _hook_of(module, name)
    if method is None:
        raise ValueError(f"prune.remove: '{name}' of {type(module).__name__} has to be pruned first")
    method.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether a parameter of this module, or of one inside it, is pruned."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
