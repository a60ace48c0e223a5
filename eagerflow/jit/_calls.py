"""What a recorded graph calls, besides the public functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.registry import OPS, Kind
from eagerflow._core.dispatch.writes import WriteOp
from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.autocast import Autocast

_QUANTIZED = ("eagerflow._ops.nn.quantized", "eagerflow._ops.nn.grouped")


class GuardError(RuntimeError):
    """The recorded calls do not hold for these inputs."""


def guard(found: Any, recorded: Any, what: str) -> None:
    if found != recorded:
        raise GuardError(f"{what} was {recorded} when the model was recorded, and is now {found}")


def in_mode(changes: dict[str, Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call that the model made under `no_grad`, autocast or a default device."""
    if changes.get("autocast"):
        changes = {**changes, "autocast": Autocast(changes["autocast"])}
    with switched(**changes):
        return function(*args, **kwargs)


@cache
def layers_ops() -> dict[str, KernelOp]:
    """The ops that layers bind themselves. None of their constants follows from a size."""
    return {
        op.name: op
        for op in OPS
        if isinstance(op, KernelOp) and (op.kind is Kind.POINTWISE or op.declaration.__module__ in _QUANTIZED)
    }


def run_op(name: str, *arguments: Any) -> Any:
    return bind(layers_ops()[name], list(arguments))


def run_op_into(name: str, target: Any, *arguments: Any) -> None:
    bind(WriteOp(layers_ops()[name], name), [target, *arguments])


def attribute(tensor: Any, name: str) -> Any:
    """A tensor's property. A graph from a file can reach nothing else by it."""
    if not isinstance(tensor, Tensor) or name.startswith("_") or callable(getattr(Tensor, name, len)):
        raise TypeError(f"expected a property of a tensor, got {name!r} of a {type(tensor).__name__}")
    return getattr(tensor, name)


def length(results: Any) -> int:
    return len(results)
