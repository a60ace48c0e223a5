"""Forward-mode differentiation with dual tensors: a primal value and a tangent, which ops carry along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any, NamedTuple

from eagerflow._core.mode import current_mode
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.jvp import Duals
from eagerflow._interpreters.levels import held_by
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.autograd._pullback import transpose

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class UnpackedDualTensor(NamedTuple):
    """`tangent` is None for a tensor that has none."""

    primal: Tensor
    tangent: Tensor | None


class _UserLevel(Duals):
    name = "dual_level"
    block: AbstractContextManager[None]


def _current(name: str, level: int | None) -> Any:
    if level not in (None, 0):
        raise RuntimeError(f"{name}: the only dual level is 0, got {level}; nest func.jvp for higher orders")
    return next((each for each in current_mode().interpreters if isinstance(each, Duals)), None)


def enter_dual_level() -> int:
    """Begin what `dual_level` begins. Gives the level's number, 0."""
    if any(type(each) is _UserLevel for each in current_mode().entered.values()):
        raise RuntimeError("Nested forward mode AD is not supported by dual_level; nest func.jvp instead")
    duals = _UserLevel(transpose)
    duals.block = duals.entered()
    duals.block.__enter__()
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End the level. Its dual tensors lose their tangents."""
    duals = _current("exit_dual_level", level)
    if type(duals) is not _UserLevel:
        raise RuntimeError("exit_dual_level: no dual level is open; call enter_dual_level() first")
    block = duals.block
    del duals.block
    block.__exit__(None, None, None)


class dual_level(ContextDecorator):
    """The block in which dual tensors can be made and used."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _check_pair(name: str, primal: Tensor, tangent: Tensor) -> None:
    for what, each in (("primal", primal), ("tangent", tangent)):
        if not isinstance(each, Tensor):
            raise TypeError(f"{name}: expected the {what} to be a Tensor, got {type(each).__name__}")
        if not each.dtype._inexact:
            raise ValueError(f"{name}: expected the {what} to be floating point or complex, got {each.dtype}")
    if primal.shape != tangent.shape:
        raise RuntimeError(
            f"{name}: expected a tangent of shape {tuple(primal.shape)}, got {tuple(tangent.shape)}"
        )


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor on the same memory that carries `tangent`, which is copied if it is laid out otherwise."""
    duals = _current("make_dual", level)
    if duals is None:
        raise RuntimeError("make_dual: no dual level is open; use `with forward_ad.dual_level():`")
    _check_pair("make_dual", tensor, tangent)
    if duals.adds_to(tensor):
        raise RuntimeError("make_dual: the tensor has a tangent already; pass unpack_dual(tensor).primal")
    for each in (tensor, tangent):
        if (held := held_by(each)) is not None and held.level.rank < duals.rank:
            raise RuntimeError(f"make_dual: open the dual level inside {held.level.name}, or use func.jvp")
    result = duals.dual(duals.lower(tensor), duals.lower(tangent))
    if duals.held(tensor) is not None:
        result._ef_node = tensor._ef_history()
    return result


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The primal and the tangent, as views."""
    duals = _current("unpack_dual", level)
    if duals is None:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(duals.lower(tensor), duals.tangent(tensor))


def _pushed_forward(
    name: str, function: Callable[..., Sequence[Any]], primals: Sequence[Tensor], tangents: Sequence[Any]
) -> tuple[list[Any], list[Tensor | None]]:
    """A function's results and their tangents, at a level of its own. A primal's tangent may be None."""
    duals = Duals(transpose)

    def dual(primal: Tensor, tangent: Tensor | None) -> Tensor:
        if tangent is None:
            return primal
        _check_pair(name, primal, tangent)
        return duals.dual(primal, multi_out(tangent, 1)[0])  # a write to the primal leaves `tangent` alone

    inputs = list(map(dual, primals, tangents))
    with duals.entered():
        results = function(*inputs)
        found = list(map(duals.lower, results)), list(map(duals.tangent, results))
        del inputs, results
    return found
