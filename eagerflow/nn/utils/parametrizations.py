"""Orthogonality, and weight and spectral normalisation, as parametrizations."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import wrap_dim
from eagerflow.nn.modules.module import Module
from eagerflow.nn.utils._orthogonal import MAPS, _Orthogonal
from eagerflow.nn.utils.parametrize import register_parametrization
from eagerflow.nn.utils.spectral_norm import _PowerIteration
from eagerflow.nn.utils.weight_norm import _Normalised

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_Module = TypeVar("_Module", bound=Module)


def _tensor_of(caller: str, module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{caller}: {type(module).__name__} has no parameter or buffer '{name}'")
    return tensor


def orthogonal(
    module: _Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> _Module:
    """Keep a matrix's columns orthonormal, or its rows if it is wide.

    `orthogonal_map` is "matrix_exp", the default for square matrices, "householder", that for others, or
    "cayley". With `use_trivialization` a square base is kept, and the tensor starts as its own QR factor.
    """
    weight = _tensor_of("orthogonal", module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected a matrix or a batch of them, got shape {tuple(weight.shape)}")
    usual = "matrix_exp" if weight.shape[-2] == weight.shape[-1] or weight.is_complex() else "householder"
    if (chosen := orthogonal_map or usual) not in MAPS or (chosen == "householder" and weight.is_complex()):
        raise ValueError(
            f"orthogonal: expected a map among {list(MAPS)} that suits the dtype, got {chosen!r}"
        )
    return register_parametrization(
        module, name, _Orthogonal(weight, chosen, use_trivialization), unsafe=True
    )


class _WeightNorm(Module):
    def __init__(self, normalised: _Normalised) -> None:
        super().__init__()
        self.length = normalised.length

    @rounds_once
    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / self.length(direction))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self.length(weight), weight


def _rename_older_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    for index, key in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if key in state:
            state[f"{prefix}parametrizations.{name}.original{index}"] = state.pop(key)


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Learn a tensor as a length and a direction. It also loads what `nn.utils.weight_norm` saved."""
    ndim = _tensor_of("weight_norm", module, name).ndim
    normalised = _Normalised(name, None if dim in (None, -1) else wrap_dim("weight_norm", dim, ndim))
    register_parametrization(module, name, _WeightNorm(normalised), unsafe=True)
    module.register_load_state_dict_pre_hook(partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, method: _PowerIteration) -> None:
        super().__init__()
        self.method = method
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), method.start(weight)):
                self.register_buffer(name, vector)
            replace(method, iterations=15).refine(method.matrix(weight), self._u, self._v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return self.method.unit(weight)
        if self.training:
            self.method.refine(self.method.matrix(weight.detach()), self._u, self._v)
        return self.method.divide(weight, self._u, self._v)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divide a tensor by an estimate of its spectral norm, which improves at each read in training mode."""
    weight = _tensor_of("spectral_norm", module, name).detach()
    method = _PowerIteration.of(module, weight, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, method))
