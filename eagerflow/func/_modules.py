"""Modules as functions of their parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.joins import stack
from eagerflow.nn.modules.batchnorm import _BatchNorm
from eagerflow.nn.modules.module import Module
from eagerflow.nn.utils import stateless

State = dict[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with these tensors in place of the parameters and buffers that they name.

    With `tie_weights`, one name of a shared tensor stands for all. With `strict`, the names must be just the
    module's. Writes to the tensors, such as batch norm's, reach those that were given.
    """
    given: Any = parameter_and_buffer_dicts
    if not isinstance(given, dict):
        if not isinstance(given, Sequence) or not all(isinstance(each, dict) for each in given):
            raise ValueError(
                f"functional_call: expected a dict or a sequence of dicts, got {type(given).__name__}"
            )
        if repeated := [
            name for name, count in Counter(name for each in given for name in each).items() if count > 1
        ]:
            raise ValueError(f"functional_call: {repeated} appeared in multiple dictionaries; give each once")
        given = {name: value for each in given for name, value in each.items()}
    return stateless.functional_call(module, given, args, kwargs, tie_weights=tie_weights, strict=strict)


def _stacked(states: list[State]) -> State:
    result = {}
    for name in states[0]:
        tensors = [each[name] for each in states]
        if len({each.requires_grad for each in tensors}) > 1:
            raise RuntimeError(
                f"stack_module_state: expected '{name}' to have the same .requires_grad in each model"
            )
        with switched(grad_enabled=False):
            result[name] = stack(tensors).requires_grad_(tensors[0].requires_grad)
    return result


def stack_module_state(models: Sequence[Module]) -> tuple[State, State]:
    """The parameters and the buffers of like models, each stacked into a new leaf, for `vmap`."""
    if not len(models):
        raise RuntimeError("stack_module_state: expected at least one model, got 0")
    if len({each.training for each in models}) > 1:
        raise RuntimeError("stack_module_state: expected all models to have the same training/eval mode")
    if len({type(each) for each in models}) > 1:
        raise RuntimeError("stack_module_state: expected all models to be of the same class")
    parameters = _stacked([dict(each.named_parameters()) for each in models])
    return parameters, _stacked([dict(each.named_buffers()) for each in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Make every batch norm of a model drop its running statistics, which `vmap` could not update."""
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
