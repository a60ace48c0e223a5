"""Losses of float32 (N, C) scores against class labels: one kernel forward and one backward."""

from __future__ import annotations

from typing import Any

from eagerflow._backends.bounds import bad_label
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Spec


def _problem(input: Spec, ignore_index: int, reduction: str, smoothing: float) -> bytes | None:
    if input.dtype is not float32 or input.ndim != 2 or abs(ignore_index) >= 2**63:
        return None
    return library.record("loss", "Problem")(
        samples=input.shape[0], classes=input.shape[1], ignore_index=ignore_index,
        reduction=library.members("loss", "Reduction")[reduction], smoothing=smoothing,
    )  # fmt: skip


def _refuse(stray: int, input: Array, target: Array, *rest: Any) -> None:
    raise bad_label(target[stray - 1], input.shape[1])


def _contiguous(target: Spec, **floats: Spec | None) -> dict[str, Spec]:
    present = {name: spec.like() for name, spec in floats.items() if spec is not None}
    return {"target": target.like(dtype=int64), **present}


@native.planner("cross_entropy")
def _(input: Spec, target: Spec, weight: Spec | None, *rest: Any) -> Kernel | None:
    if (problem := _problem(input, *rest[:3])) is None:
        return None
    run = library.function("cross_entropy").bound(problem, *GIVEN[6:8], *GIVEN[:3], THREADS, refuse=_refuse)
    return Kernel(run, _contiguous(target, input=input, weight=weight))


@native.planner("cross_entropy_backward")
def _(grad: Spec, input: Spec, summary: Spec, target: Spec, weight: Spec | None, *rest: Any) -> Kernel | None:
    if (problem := _problem(input, *rest[:3])) is None:
        return None
    run = library.function("cross_entropy_backward").bound(problem, GIVEN[8], *GIVEN[:5], THREADS)
    return Kernel(run, _contiguous(target, grad=grad, input=input, weight=weight))


@native.planner("nll_loss")
def _(
    input: Spec, target: Spec, weight: Spec | None, ignored: int, reduction: str, out: Spec
) -> Kernel | None:
    if not input.contiguous or (problem := _problem(input, ignored, reduction, 0.0)) is None:
        return None  # a reorder would copy all the scores, of which few are read
    run = library.function("nll_loss").bound(problem, GIVEN[5], *GIVEN[:3], refuse=_refuse)
    return Kernel(run, _contiguous(target, weight=weight))


@native.planner("nll_loss_backward")
def _(
    grad: Spec, target: Spec, weight: Spec | None, ignored: int, reduction: str, *rest: Any
) -> Kernel | None:
    if (problem := _problem(rest[-1], ignored, reduction, 0.0)) is None:
        return None
    run = library.function("nll_loss_backward").bound(problem, GIVEN[6], *GIVEN[:3], THREADS)
    return Kernel(run, _contiguous(target, input=grad, weight=weight))
