"""Cross entropy of float32 (N, C) scores against class labels: one kernel forward and one backward."""

from __future__ import annotations

import struct
from typing import Any

from eagerflow._backends.bounds import bad_label
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Spec


def _problem(input: Spec, ignore_index: int, reduction: str, smoothing: float) -> bytes | None:
    if input.dtype is not float32 or input.ndim != 2 or abs(ignore_index) >= 2**63:
        return None
    return struct.pack("4qd", *input.shape, ignore_index, ("none", "sum", "mean").index(reduction), smoothing)


def _contiguous(target: Spec, **floats: Spec | None) -> dict[str, Spec]:
    present = {name: spec.like() for name, spec in floats.items() if spec is not None}
    return {"target": target.like(dtype=int64), **present}


@native.planner("cross_entropy")
def _(input: Spec, target: Spec, weight: Spec | None, *rest: Any) -> Kernel | None:
    if (problem := _problem(input, *rest[:3])) is None:
        return None
    forward = library.function("cross_entropy")

    def run(input: Array, target: Array, weight: Array | None, *rest: Any) -> None:
        out, summary, weights = (
            address(rest[-2]),
            address(rest[-1]),
            None if weight is None else address(weight),
        )
        bad = forward(problem, out, summary, address(input), address(target), weights, team_size())
        if bad >= 0:
            raise bad_label(target[bad], input.shape[1])

    return Kernel(run, _contiguous(target, input=input, weight=weight))


@native.planner("cross_entropy_backward")
def _(grad: Spec, input: Spec, summary: Spec, target: Spec, weight: Spec | None, *rest: Any) -> Kernel | None:
    if (problem := _problem(input, *rest[:3])) is None:
        return None
    backward = library.function("cross_entropy_backward")

    def run(
        grad: Array, input: Array, summary: Array, target: Array, weight: Array | None, *rest: Any
    ) -> None:
        out, weights = address(rest[-1]), None if weight is None else address(weight)
        backward(
            problem,
            out,
            address(grad),
            address(input),
            address(summary),
            address(target),
            weights,
            team_size(),
        )

    return Kernel(run, _contiguous(target, grad=grad, input=input, weight=weight))
