"""Layer normalisation and cross entropy of float32, with a block for each row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from eagerflow._backends.bounds import bad_label
from eagerflow._backends.cuda import faults
from eagerflow._backends.cuda.compiler import THREADS, kernels, launcher, row_threads
from eagerflow._backends.cuda.reduce import reducer
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.values.dtype import float32, int64
from eagerflow._core.values.spec import Ints, Spec


def _all_float32(*specs: Spec | None) -> bool:
    return all(each is None or each.dtype is float32 for each in specs)


def _contiguous(**specs: Spec | None) -> dict[str, Spec]:
    return {name: spec.like() for name, spec in specs.items() if spec is not None}


@kernels.planner("layer_norm")
def _(
    input: Spec, weight: Spec | None, bias: Spec | None, shape: Ints, eps: float, *_: Spec
) -> Kernel | None:
    if not _all_float32(input, weight, bias):
        return None
    width = math.prod(shape)
    launch = launcher("layer_norm", "LayerNorm", "6Q", [width, float(eps)])
    grid = input.numel // width, row_threads(width)

    def run(input: Any, weight: Any, bias: Any, shape: Ints, eps: float, *outputs: Any) -> None:
        launch(*grid, *map(pointer, (*outputs, input, weight, bias)))

    return Kernel(run, _contiguous(input=input, weight=weight, bias=bias))


@kernels.planner("layer_norm_backward")
def _(grad: Spec, input: Spec, weight: Spec | None, mean: Spec, variance: Spec, *rest: Any) -> Kernel | None:
    if not _all_float32(grad, input, weight):
        return None
    width, eps = math.prod(rest[0]), float(rest[1])
    matrix = input.like((input.numel // width, width))
    launch = launcher("layer_norm", "LayerNormBackward", "5Q", [width, eps])
    add_up = reducer("ColwiseSum", matrix, (0,), input.like((width,)))
    grid = matrix.shape[0], row_threads(width)

    def run(*arguments: Any) -> None:
        inputs, (grad_input, grad_weight, grad_bias) = arguments[:3], arguments[-3:]
        if grad_bias is not None:
            add_up(pointer(inputs[0]), pointer(grad_bias))
        products = None if grad_weight is None else workspace(matrix.nbytes)
        launch(*grid, *map(pointer, (grad_input, products, *inputs)))
        if products is not None:
            add_up(pointer(products), pointer(grad_weight))

    return Kernel(run, _contiguous(grad_output=grad, input=input, weight=weight))


def _takes(input: Spec, weight: Spec | None, ignore_index: int) -> bool:
    return input.ndim == 2 and _all_float32(input, weight) and abs(ignore_index) < 2**63


def _labelled(
    kernel: str, fields: str, input: Spec, ignore_index: int, smoothing: float
) -> Callable[..., None]:
    """`launch(grid, target, weight, *fields)` for a kernel that derives from `Labelled`."""
    launch = launcher("cross_entropy", kernel, f"2Q3qd{fields}")
    problem = (*input.shape, ignore_index, smoothing)
    return lambda grid, target, weight, *rest: launch(
        *grid, pointer(target), pointer(weight), *problem, *rest
    )


@kernels.planner("cross_entropy")
def _(input: Spec, target: Spec, weight: Spec | None, *rest: Any) -> Kernel | None:
    ignore_index, reduction, smoothing = rest[:3]
    if not _takes(input, weight, ignore_index):
        return None
    forward = _labelled("CrossEntropy", "4Q", input, ignore_index, smoothing)
    total = _labelled("CrossEntropyTotal", "2Q4q", input, ignore_index, smoothing)
    grid, fault = (input.shape[0], row_threads(input.shape[1])), faults.slot(bad_label)

    def run(input: Any, target: Any, weight: Any, *rest: Any) -> None:
        out, summary = pointer(rest[-2]), pointer(rest[-1])
        losses = out if reduction == "none" else 0
        forward(grid, target, weight, losses, summary, pointer(input), fault)
        if reduction != "none":
            total((1, THREADS), target, weight, out, summary, grid[0], 2, 3, reduction == "mean")

    return Kernel(run, _contiguous(input=input, weight=weight, target=target.like(dtype=int64)))


@kernels.planner("cross_entropy_backward")
def _(grad: Spec, input: Spec, summary: Spec, target: Spec, weight: Spec | None, *rest: Any) -> Kernel | None:
    ignore_index, reduction, smoothing = rest[:3]
    if not _takes(input, weight, ignore_index):
        return None
    backward = _labelled("CrossEntropyBackward", "4Qq", input, ignore_index, smoothing)
    total = _labelled("CrossEntropyTotal", "2Q4q", input, ignore_index, smoothing)
    grid = input.shape[0], row_threads(input.shape[1])

    def run(grad: Any, input: Any, summary: Any, target: Any, weight: Any, *rest: Any) -> None:
        if reduction == "mean":
            given, grad = grad, workspace(4)
            total((1, THREADS), target, weight, pointer(grad), pointer(given), 1, 0, 0, True)
        backward(grid, target, weight, *map(pointer, (rest[-1], grad, input, summary)), reduction == "none")

    layouts = _contiguous(
        grad=grad, input=input, summary=summary, weight=weight, target=target.like(dtype=int64)
    )
    return Kernel(run, layouts)
