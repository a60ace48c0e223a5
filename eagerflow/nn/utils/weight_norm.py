"""Weight normalisation: a weight as a length times a direction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import wrap_dim
from eagerflow.nn.modules._tree import Computed
from eagerflow.nn.parameter import Parameter

if TYPE_CHECKING:
    from eagerflow.nn.modules.module import Module

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

_Module = TypeVar("_Module", bound="Module")


@dataclass(frozen=True)
class _Normalised(Computed):
    name: str
    dim: int | None

    def length(self, weight: Tensor) -> Tensor:
        if self.dim is None:
            return weight.norm()
        others = [dim for dim in range(weight.ndim) if dim != self.dim]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    @rounds_once
    def weight(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / self.length(direction))

    def __call__(self, module: Any) -> Tensor:
        return self.weight(getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v"))


class WeightNorm(_Normalised):
    """`weight_norm` as a class. It is no hook here, so a search of a module's hooks does not find one."""

    compute_weight = _Normalised.__call__

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        """`weight_norm`, giving what can `remove` it."""
        normalised: Any = weight_norm(module, name, dim)._ef_computed[name]
        return WeightNorm(name, normalised.dim)

    def remove(self, module: Module) -> None:
        remove_weight_norm(module, self.name)


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Replace a parameter by two, its length `name_g` and its direction `name_v`.

    Each slice along `dim` has its own length; with `dim` None or -1 the whole has one. Reading the
    attribute `name` computes the weight afresh, so it is never stale and threads can share the module.
    """
    if name in module._ef_computed:
        raise RuntimeError(f"weight_norm: '{name}' is reparametrised already; call remove_weight_norm first")
    weight = getattr(module, name)
    if not isinstance(weight, Parameter):
        raise TypeError(f"weight_norm: '{name}' must be a Parameter, got {type(weight).__name__}")
    if taken := [each for each in (f"{name}_g", f"{name}_v") if hasattr(module, each)]:
        raise KeyError(f"weight_norm: attribute '{taken[0]}' already exists")
    normalised = _Normalised(name, None if dim in (None, -1) else wrap_dim("weight_norm", dim, weight.ndim))
    module.register_parameter(
        f"{name}_g", Parameter(normalised.length(weight.detach()), weight.requires_grad)
    )
    module.register_parameter(f"{name}_v", Parameter(weight.detach(), weight.requires_grad))
    delattr(module, name)
    module._ef_computed = {**module._ef_computed, name: normalised}
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the normalised weight one plain parameter again."""
    if not isinstance(module._ef_computed.get(name), _Normalised):
        raise ValueError(f"remove_weight_norm: weight_norm of '{name}' not found in {type(module).__name__}")
    weight = Parameter(getattr(module, name).detach(), getattr(module, f"{name}_v").requires_grad)
    module._ef_computed = {other: each for other, each in module._ef_computed.items() if other != name}
    delattr(module, f"{name}_g")
    delattr(module, f"{name}_v")
    setattr(module, name, weight)
    return module
