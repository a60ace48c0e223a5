"""Optimizer steps. One call updates all the parameters of a group, so that its overhead is paid once.

The tensors arrive flat, parameter by parameter: the parameter, its state, then its gradient.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from eagerflow._core.declare import OpFunction, op
from eagerflow._core.mode import InPlace, switched
from eagerflow._core.spec import Operand, Spec
from eagerflow._core.tensor import Tensor
from eagerflow._ops.arithmetic import maximum

_T = TypeVar("_T")
_FIRST_ROW = 8  # seven options and the width come first


def _rows(flat: Sequence[_T], width: int) -> Iterator[Sequence[_T]]:
    return (flat[start : start + width] for start in range(0, len(flat), width))


def _check_row(name: str, param: Spec, *others: Spec) -> None:
    if not param.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected floating-point parameters, got {param.dtype}")
    for each in others:
        if each.shape != param.shape or each.dtype is not param.dtype:
            raise RuntimeError(
                f"{name}: a parameter has shape {param.shape} and dtype {param.dtype}, but its gradient or "
                f"optimizer state has {each.shape} and {each.dtype}; make a new optimizer for a changed model"
            )


def _all_but_gradients(arguments: Sequence[Any]) -> list[int]:
    width = arguments[_FIRST_ROW - 1]
    return [at for at in range(_FIRST_ROW, len(arguments)) if (at - _FIRST_ROW + 1) % width]


@op(InPlace.NON_RESTRICTING, writes=_all_but_gradients)
def sgd_update(
    lr: Operand,
    momentum: Operand,
    dampening: Operand,
    weight_decay: Operand,
    nesterov: bool,
    maximize: bool,
    first: bool,
    width: int,
    *tensors: Spec,
) -> None:
    """Rows are (param, grad) or (param, buffer, grad). With `first`, the buffers hold nothing yet."""
    for row in _rows(tensors, width):
        _check_row("sgd_update", *row)


@op(InPlace.NON_RESTRICTING, writes=_all_but_gradients)
def adam_update(
    lr: Operand,
    beta1: Operand,
    beta2: Operand,
    eps: Operand,
    weight_decay: Operand,
    decoupled: bool,
    maximize: bool,
    width: int,
    *tensors: Spec,
) -> None:
    """Rows are (param, step, average, square, grad), with AMSGrad's peak before the gradient."""
    for param, step, *others in _rows(tensors, width):
        _check_row("adam_update", param, *others)
        if step.numel != 1:
            raise RuntimeError(f"adam_update: expected the step to be one number, got shape {step.shape}")


def _compose(update: OpFunction, formula: Any) -> None:
    """One parameter that no kernel takes leaves the others of its group on the fused path."""

    @update.composition
    def composed(*arguments: Any) -> None:
        (*options, width), tensors = arguments[:_FIRST_ROW], arguments[_FIRST_ROW:]
        if len(tensors) > width:
            for row in _rows(tensors, width):
                update(*options, width, *row)
        else:
            with switched(grad_enabled=False):
                formula(*options, *tensors)


def _direction(param: Tensor, grad: Tensor, weight_decay: float, maximize: bool) -> Tensor:
    grad = -grad if maximize else grad
    return grad.add(param, alpha=weight_decay) if weight_decay else grad


def _sgd(
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
    maximize: bool,
    first: bool,
    param: Tensor,
    *rest: Tensor,
) -> None:
    *state, grad = rest
    grad = _direction(param, grad, weight_decay, maximize)
    for buffer in state:
        if first:
            buffer.copy_(grad)
        else:
            buffer.mul_(momentum).add_(grad, alpha=1 - dampening)
        grad = grad.add(buffer, alpha=momentum) if nesterov else buffer
    param.add_(grad, alpha=-lr)


def _adam(
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
    param: Tensor,
    step: Tensor,
    average: Tensor,
    square: Tensor,
    *rest: Tensor,
) -> None:
    *peaks, grad = rest
    count = step.add_(1).item()
    if decoupled and weight_decay:
        param.mul_(1 - lr * weight_decay)
    grad = _direction(param, grad, 0 if decoupled else weight_decay, maximize)
    average.mul_(beta1).add_(grad, alpha=1 - beta1)
    square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    for peak in peaks:
        square = maximum(peak, square, out=peak)
    scale = square.sqrt().div(math.sqrt(1 - beta2**count)).add(eps)
    param.addcdiv_(average, scale, value=-lr / (1 - beta1**count))


_compose(sgd_update, _sgd)
_compose(adam_update, _adam)
