"""Softmax and its logarithm, along any dimension of any dense layout."""

from __future__ import annotations

from functools import partial
from typing import Any

from eagerflow._backends.cuda import vendor
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.values.spec import Spec

from .api import Constant
from .library import library, planner, readable, tensor, tried


def _describe(spec: Spec, dim: int) -> tuple[Constant, Any]:
    """The mode, and the memory as (what lies outside `dim`, `dim`, what lies inside it, 1)."""
    length = spec.shape[dim] if spec.ndim else 1
    inner = spec.strides[dim] if length > 1 else 1
    mode = Constant.SOFTMAX_MODE_CHANNEL if inner > 1 else Constant.SOFTMAX_MODE_INSTANCE
    return mode, tensor((spec.numel // (length * inner), length, inner, 1), spec.dtype)


def _forward(algorithm: Constant, input: Spec, dim: int, out: Spec) -> Kernel:
    (mode, data), (zero, one), cudnn = _describe(out, dim), vendor.zero_and_one(out.dtype), library()

    def run(input: Any, dim: int, out: Any) -> None:
        input = readable(input, out)
        cudnn.SoftmaxForward(
            cudnn.handle(), algorithm, mode, one, data, pointer(input), zero, data, pointer(out)
        )

    return tried(Kernel(run, {"input": out}), out, dim, out)


def _backward(algorithm: Constant, grad: Spec, result: Spec, dim: int, out: Spec) -> Kernel:
    (mode, data), (zero, one), cudnn = _describe(out, dim), vendor.zero_and_one(out.dtype), library()

    def run(grad: Any, result: Any, dim: int, out: Any) -> None:
        grad, result = readable(grad, out), readable(result)
        cudnn.SoftmaxBackward(
            cudnn.handle(), algorithm, mode, one, data, pointer(result), data, pointer(grad),
            zero, data, pointer(out),
        )  # fmt: skip

    return tried(Kernel(run, {"grad": out, "result": out}), out, out, dim, out)


for _name, _algorithm in (("softmax", Constant.SOFTMAX_ACCURATE), ("log_softmax", Constant.SOFTMAX_LOG)):
    planner(_name)(partial(_forward, _algorithm))
    planner(f"{_name}_backward")(partial(_backward, _algorithm))
