"""Softmax along any dimension of float32, in whatever dense layout it rests."""

from __future__ import annotations

from functools import partial

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec


def _around(spec: Spec, dim: int) -> tuple[int, int, int]:
    """A dense layout as (outer, size, inner), with `dim` in the middle."""
    size = spec.shape[dim] if spec.ndim else 1
    inner = spec.strides[dim] if size > 1 else spec.numel
    return spec.numel // (size * inner), size, inner


def _plan_forward(name: str, input: Spec, dim: int, out: Spec) -> Kernel | Run | None:
    if input.dtype is not float32:
        return None
    run = library.function(name).bound(GIVEN[2], GIVEN[0], *_around(out, dim), THREADS)
    return run if input is out else Kernel(run, {"input": out})


def _plan_backward(name: str, grad: Spec, result: Spec, dim: int, out: Spec) -> Kernel | None:
    if result.dtype is not float32:
        return None
    run = library.function(name).bound(GIVEN[3], *GIVEN[:2], *_around(out, dim), THREADS)
    return Kernel(run, {"grad": out, "result": out})


for _name in ("softmax", "log_softmax"):
    native.planner(_name)(partial(_plan_forward, _name))
    native.planner(f"{_name}_backward")(partial(_plan_backward, f"{_name}_backward"))
