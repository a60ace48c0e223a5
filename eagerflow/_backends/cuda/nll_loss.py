"""The negative log-likelihood, on which cross entropy rests where it has no kernel. It never waits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._backends.bounds import bad_label
from eagerflow._backends.cuda import faults
from eagerflow._backends.cuda.compiler import (
    REALS,
    THREADS,
    blocks_for,
    flat,
    index_type,
    kernels,
    launcher,
    merged,
    planned,
)
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import allocate
from eagerflow._core.values.dtype import int64
from eagerflow._core.values.spec import Ints, Spec


def _terms(scores: Spec, ignore_index: int) -> Callable[..., None]:
    """`launch(target, weight, losses, weights, scores)`, which gives each label's loss and its weight."""
    dim = int(scores.ndim > 1)
    shape, strides = ((*each[:dim], *each[dim + 1 :]) for each in (scores.shape, scores.strides))
    labels, fault = scores.like(shape), faults.slot(bad_label)
    dims = merged(zip(shape, strides, labels.strides), 2)
    kernel = f"NllLoss<{REALS[scores.dtype]}, {index_type(labels.numel)}, {len(dims)}>"
    launch = launcher("nll_loss", kernel, "2Q3q4Q", [scores.strides[dim], *flat(dims)])
    blocks, problem = blocks_for(labels.numel), (labels.numel, scores.shape[dim], ignore_index)
    return lambda target, weight, *rest: launch(
        blocks, THREADS, pointer(target), pointer(weight), *problem, *map(pointer, rest), fault
    )


def _total(terms: Spec) -> Callable[[Any, Any], Any]:
    run = planned("sum", terms, (0,), False, terms.like(()))

    def total(array: Any, out: Any) -> Any:
        run(array, (0,), False, out)
        return out

    return total


def _layouts(target: Spec, weight: Spec | None) -> dict[str, Spec]:
    return {"target": target.like(dtype=int64)} | ({"weight": weight.like()} if weight else {})


@kernels.planner("nll_loss")
def _(
    input: Spec, target: Spec, weight: Spec | None, ignore_index: int, reduction: str, one: Spec
) -> Kernel | None:
    if input.dtype not in REALS or abs(ignore_index) >= 2**63:
        return None
    launch, terms = _terms(input, ignore_index), input.like((target.numel,))
    if reduction == "none":
        return Kernel(
            lambda input, target, weight, *rest: launch(target, weight, rest[-1], None, input),
            _layouts(target, weight),
        )
    total, divide = _total(terms), planned("div", one, one, one)

    def run(input: Any, target: Any, weight: Any, ignore_index: int, reduction: str, out: Any) -> None:
        losses, weights = allocate(terms), allocate(terms) if reduction == "mean" else None
        launch(target, weight, losses, weights, input)
        total(losses, out)
        if weights is not None:
            divide(out, total(weights, allocate(one)), out)

    return Kernel(run, _layouts(target, weight))


@kernels.planner("nll_loss_backward")
def _(
    input: Spec, target: Spec, weight: Spec | None, ignore_index: int, reduction: str, shape: Ints, out: Spec
) -> Kernel | None:
    if out.dtype not in REALS or input.dtype is not out.dtype or abs(ignore_index) >= 2**63:
        return None
    terms, one, classes = out.like((target.numel,)), out.like(()), shape[len(shape) > 1]
    weigh, total = _terms(out, ignore_index), _total(terms)
    kernel = f"NllLossBackward<{REALS[out.dtype]}, {index_type(out.numel)}>"
    launch = launcher("nll_loss", kernel, "2Q3q3Q", [out.like(shape[2:]).numel, reduction == "none"])
    blocks, problem = blocks_for(out.numel), (out.numel, classes, ignore_index)

    def run(grad: Any, target: Any, weight: Any, *rest: Any) -> None:
        divisor = None
        if reduction == "mean":
            weigh(target, weight, None, weights := allocate(terms), None)
            divisor = total(weights, allocate(one))
        arrays = map(pointer, (rest[-1], grad, divisor))
        launch(blocks, THREADS, pointer(target), pointer(weight), *problem, *arrays)

    return Kernel(run, _layouts(target, weight) | {"input": input.like()})
