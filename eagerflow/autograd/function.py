"""What writing a `Function` needs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._function import Function, FunctionCtx
from eagerflow.autograd._modes import is_grad_enabled, no_grad

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]


class InplaceFunction(Function):
    """The base that older functions which write their input name. It is a `Function` in every way."""


class _Final(Function):
    """Gives `result` a history that leads to `sources`, and refuses to be differentiated."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError("cannot differentiate twice a function whose backward is @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that cannot be recorded: differentiating its results raises, rather than giving 0."""

    @functools.wraps(backward)
    def unrecorded(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            results = backward(ctx, *grads)
        if not is_grad_enabled():
            return results
        sources = [each for each in (*grads, *ctx.saved_tensors) if isinstance(each, Tensor)]
        results = results if isinstance(results, (tuple, list)) else (results,)
        return tuple(_Final.apply(each, *sources) if isinstance(each, Tensor) else each for each in results)

    return unrecorded
