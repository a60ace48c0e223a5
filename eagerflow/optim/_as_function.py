"""One step of an optimizer as a function, on state that the caller keeps."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.optim._fused import FusedOptimizer, check_options

_DEFAULTS = {"foreach": None, "fused": None, "grad_scale": None, "found_inf": None}  # the others' are False
_PAIRS = {
    "betas": ("beta1", "beta2"),
    "etas": ("etaminus", "etaplus"),
    "step_sizes": ("step_size_min", "step_size_max"),
}


def _step(
    kind: type[FusedOptimizer],
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    state: dict[str, list[Any]],
    group: dict[str, Any],
) -> None:
    optimizer = kind.__new__(kind)
    keys = kind._ef_counter_keys + kind._ef_buffer_keys + optimizer._ef_optional_buffer_keys(group)
    if any(len(each) != len(params) for each in (grads, *(state[key] for key in keys))):
        raise ValueError(f"{kind.__name__}: expected a gradient and all the state for each parameter")
    if not all(isinstance(each, Tensor) for key in kind._ef_counter_keys for each in state[key]):
        raise RuntimeError(f"{kind.__name__}: state_steps must be a list of singleton tensors")
    aliases = [each.detach() for each in params]  # so that the parameters' own `.grad` is left alone
    vars(optimizer)["state"] = defaultdict(dict)
    for at, (alias, grad) in enumerate(zip(aliases, grads)):
        alias.grad = grad
        optimizer.state[alias] = {key: state[key][at] for key in keys}
    optimizer._ef_step_group(group | {"params": aliases})
    for key in keys:
        for at, alias in enumerate(aliases):
            if state[key][at] is None:
                state[key][at] = optimizer.state[alias][key]


def functional(kind: type[FusedOptimizer], lists: str, optional: str, required: str, **fixed: Any) -> Any:
    """The function of a class. `lists` names its first arguments, and after "=" their keys of state."""
    keys = dict(each.partition("=")[::2] for each in lists.split())
    Parameter = inspect.Parameter
    signature = inspect.Signature([
        *(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in keys),
        *(
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=_DEFAULTS.get(name, False))
            for name in optional.split()
        ),
        *(Parameter(name, Parameter.KEYWORD_ONLY) for name in required.split()),
    ])  # fmt: skip

    def step(*args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        group = bound.arguments | fixed
        given = {key or name: group.pop(name) for name, key in keys.items()}
        params, grads, *_ = given.values()
        for name, (first, second) in _PAIRS.items():
            if first in group:
                group[name] = group[first], group[second]
        check_options(step.__name__, group)
        if group.get("found_inf") is not None and group["found_inf"].item():
            return
        with switched(grad_enabled=False):
            if group.get("grad_scale") is not None:
                grads = [each.div_(group["grad_scale"]) for each in grads]
            _step(kind, params, grads, given, group)

    step.__name__ = step.__qualname__ = kind.__name__.lower()
    step.__module__, step.__signature__ = kind.__module__, signature  # type: ignore[attr-defined]
    step.__doc__ = f"One step of `{kind.__name__}`, in place, on lists of parameters, gradients and state."
    return step
