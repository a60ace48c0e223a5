"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module

__all__ = ["functional_call"]
_MISSING = object()


def _with_ties(module: Module, given: dict[str, Any]) -> dict[str, Any]:
    """The same values, under every name of each tensor that they replace."""
    names = defaultdict(list)
    for name, each in (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ):
        names[id(each)].append(name)
    result = dict(given)
    for tied in names.values():
        chosen = [name for name in tied if name in given]
        if any(given[name] is not given[chosen[0]] for name in chosen):
            raise ValueError(
                f"functional_call got multiple values for keys {chosen}, which are tied; pass only one"
            )
        if chosen:
            result.update(dict.fromkeys(tied, given[chosen[0]]))
    return result


def _check_complete(module: Module, given: dict[str, Any]) -> None:
    own = dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )
    problems = [
        f"{what} key(s): {', '.join(map(repr, sorted(names)))}."
        for what, names in (("Unexpected", given.keys() - own.keys()), ("Missing", own.keys() - given.keys()))
        if names
    ]
    if problems:
        raise RuntimeError(
            f"functional_call: Error(s) in reparametrizing {type(module).__name__}: {' '.join(problems)}"
        )


@contextmanager
def _swapped(module: Module, name: str, values: dict[str, Any]) -> Iterator[None]:
    """`values[name]` is the member for a block. If the block assigns to the member, it gets that."""
    if values[name] is not None and not isinstance(values[name], Tensor):
        raise TypeError(f"functional_call: expected a Tensor for '{name}', got {type(values[name]).__name__}")
    path, _, attribute = name.rpartition(".")
    owner = module.get_submodule(path)
    if attribute in owner._modules:
        raise TypeError(f"functional_call: '{name}' is a module; name its parameters, as in '{name}.weight'")
    place = next((each for each in (owner._parameters, owner._buffers) if attribute in each), vars(owner))
    before = place.get(attribute, _MISSING)
    try:
        place[attribute] = values[name]
        yield
    finally:
        values[name] = place.get(attribute, values[name])
        if before is _MISSING:
            place.pop(attribute, None)
        else:
            place[attribute] = before


@contextmanager
def _reparametrize_module(
    module: Module, parameters_and_buffers: dict[str, Any], tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    values = _with_ties(module, parameters_and_buffers) if tie_weights else dict(parameters_and_buffers)
    if strict:
        _check_complete(module, values)
    with ExitStack() as stack:
        for name in values:
            stack.enter_context(_swapped(module, name, values))
        yield
    parameters_and_buffers.update({name: values[name] for name in parameters_and_buffers})


def functional_call(
    module: Module,
    parameters_and_buffers: dict[str, Tensor],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with these tensors in place of its own. See `func.functional_call`."""
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    with _reparametrize_module(module, parameters_and_buffers, tie_weights, strict):
        return module(*args, **(kwargs or {}))
