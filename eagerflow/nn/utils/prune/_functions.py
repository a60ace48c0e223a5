"""Each method as a function that prunes the parameter `name` in place, and returns its module."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module
from eagerflow.nn.utils.prune import _methods
from eagerflow.nn.utils.prune._base import BasePruningMethod, PruningContainer, scores_for

_Module = TypeVar("_Module", bound=Module)


def identity(module: _Module, name: str) -> _Module:
    """Add a mask of ones."""
    _methods.Identity.apply(module, name)
    return module


def custom_from_mask(module: _Module, name: str, mask: Tensor) -> _Module:
    """Prune where `mask` is zero."""
    _methods.CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: _Module, name: str, amount: float) -> _Module:
    """Prune a count or a share of the remaining entries, at random."""
    _methods.RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: _Module, name: str, amount: float, importance_scores: Tensor | None = None
) -> _Module:
    """Prune a count or a share of the remaining entries: those whose value, or score, has least magnitude."""
    _methods.L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _Module, name: str, amount: float, dim: int) -> _Module:
    """Prune a count or a share of the remaining channels along `dim`, at random."""
    _methods.RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _Module, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None
) -> _Module:
    """Prune a count or a share of the remaining channels along `dim`: those of least `n`-norm."""
    _methods.LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: Callable[..., BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several (module, name) as if they were one tensor, by `pruning_method(**kwargs)`."""
    parameters, method = list(parameters), pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(
            f"global_unstructured: expected an unstructured method, got a {method.PRUNING_TYPE} one"
        )
    if not isinstance(importance_scores := {} if importance_scores is None else importance_scores, dict):
        raise TypeError(
            f"global_unstructured: importance_scores should be a dict, got {type(importance_scores)}"
        )
    scores = [
        scores_for(getattr(module, name), importance_scores.get((module, name)))
        for module, name in parameters
    ]
    masks = [
        getattr(module, f"{name}_mask", ef.ones_like(each))
        for (module, name), each in zip(parameters, scores)
    ]
    mask = PruningContainer(method).compute_mask(
        *(ef.cat([each.flatten() for each in group]) for group in (scores, masks))
    )
    for (module, name), part, each in zip(parameters, mask.split([each.numel() for each in scores]), scores):
        custom_from_mask(module, name, part.view(each.shape))
