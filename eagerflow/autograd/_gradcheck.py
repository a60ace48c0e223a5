"""Checking gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import copy_of_array, peek
from eagerflow._core.memory.pool import Array
from eagerflow._core.mode import switched
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.storage import Unstrided
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._backward import grad


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences, or with itself."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def _floating(outputs: Any) -> dict[int, Tensor]:
    numbered = enumerate(_as_tuple(outputs))
    floating = {at: each for at, each in numbered if isinstance(each, Tensor) and each.dtype._inexact}
    return {at: each.to_dense(masked_grad=False) for at, each in floating.items()}


def _needs_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _flat(tensor: Tensor) -> Array:
    """The real numbers that the tensor holds: two for each complex element."""
    return peek(tensor).astype(complex if tensor.dtype.is_complex else float).ravel().view(np.float64)


def _count(tensor: Tensor) -> int:
    return tensor._ef_memory.spec.as_real().numel


def _directions(tensor: Tensor, fast: bool) -> Array:
    """A row for each direction in which to differentiate: every axis, or a random one."""
    if not fast or not tensor.numel():
        return np.eye(_count(tensor))
    direction = np.random.default_rng(0).uniform(0.1, 1, (1, _count(tensor)))
    return direction / np.linalg.norm(direction)


def _shaped(values: Array, like: Tensor) -> Tensor:
    values = values.view(np.complex128) if like.dtype.is_complex else values
    return copy_of_array(values.reshape(like.shape), like.dtype, like.device)


@contextmanager
def _shifted(input: Tensor, step: Array) -> Iterator[None]:
    """The input itself moves, since the function may reach it by other ways than its argument."""
    before = _flat(input)
    input.data.copy_(_shaped(before + step, input))
    try:
        yield
    finally:
        input.data.copy_(_shaped(before, input))


def _numerical(evaluate: Callable[[], Any], input: Tensor, eps: float, fast: bool) -> list[dict[int, Array]]:
    """For each direction of the input, the slope of every output."""

    def outputs_at(step: Array) -> dict[int, Array]:
        with _shifted(input, step):
            return {at: _flat(each) for at, each in _floating(evaluate()).items()}

    ends = [(outputs_at(eps * each), outputs_at(-eps * each)) for each in _directions(input, fast)]
    return [{at: (above[at] - below[at]) / (2 * eps) for at in above} for above, below in ends]


def _analytical(output: Tensor, inputs: Sequence[Tensor], fast: bool) -> list[Array]:
    """For each input, its gradient for each direction of the output."""
    directions = _directions(output, fast)
    jacobians = [np.zeros((len(directions), _count(each))) for each in inputs]
    for row, direction in enumerate(directions if output.requires_grad else ()):
        found = grad(output, inputs, _shaped(direction, output), retain_graph=True, allow_unused=True)
        for jacobian, gradient in zip(jacobians, found):
            jacobian[row] = 0 if gradient is None else _flat(gradient.to_dense())
    return jacobians


def _mismatches(
    func: Callable[..., Any],
    inputs: tuple[Any, ...],
    eps: float,
    atol: float,
    rtol: float,
    nondet_tol: float,
    fast: bool,
) -> Iterator[str]:
    checked = {at: each for at, each in enumerate(inputs) if _needs_grad(each)}
    slopes = {at: _numerical(lambda: func(*inputs), each, eps, fast) for at, each in checked.items()}
    for number, output in _floating(func(*inputs)).items():
        first, second = (_analytical(output, list(checked.values()), fast) for _ in range(2))
        for (at, input), jacobian, again in zip(checked.items(), first, second):
            if not jacobian.size:
                continue
            numerical = _directions(output, fast) @ np.array([each[number] for each in slopes[at]]).T
            analytical = jacobian @ _directions(input, fast).T
            where = f"output {number} with respect to input {at}"
            if not np.allclose(analytical, numerical, rtol, atol):
                yield f"Jacobian mismatch for {where},\nnumerical:\n{numerical}\nanalytical:\n{analytical}"
            if np.abs(jacobian - again).max() > nondet_tol:
                yield f"backward is not reentrant for {where}: two runs differ by more than {nondet_tol}"


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func(*inputs)` agree with central differences, for inputs that require grad.

    The defaults suit float64. `fast_mode` compares one random projection of each Jacobian, not all of it.
    With `masked`, only the specified elements of a sparse input are varied.
    """
    inputs = _as_tuple(inputs)
    checked = list(filter(_needs_grad, inputs))
    if not checked:
        raise ValueError("gradcheck: expected at least one input with requires_grad=True")
    if sparse := [each for each in checked if isinstance(each._ef_memory, Unstrided)]:
        func, inputs = sparse[0]._ef_memory.answer("on_entries", func, inputs, bool(masked))
    if any(each.dtype.to_real() is not dtypes.float64 for each in checked):
        warnings.warn("gradcheck: an input is not float64, so the check will likely fail", stacklevel=2)
    with switched(grad_enabled=True), np.errstate(all="ignore"):
        mismatch = next(_mismatches(func, inputs, eps, atol, rtol, nondet_tol, fast_mode), None)
    if mismatch is not None and raise_exception:
        raise GradcheckError(mismatch)
    return mismatch is None


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck`, with its options, of the gradients of `func`. `grad_outputs` default to random ones."""
    inputs = _as_tuple(inputs)

    def differentiable_outputs(arguments: Sequence[Any]) -> list[Tensor]:
        return list(filter(_needs_grad, _as_tuple(func(*arguments))))

    def gradients(*arguments: Any) -> tuple[Tensor, ...]:
        own, incoming = arguments[: len(inputs)], arguments[len(inputs) :]
        wanted = list(filter(_needs_grad, own))
        return grad(differentiable_outputs(own), wanted, incoming, create_graph=True, allow_unused=True)

    if grad_outputs is None:
        draw = np.random.default_rng(0).uniform
        with switched(grad_enabled=True):
            outputs = differentiable_outputs(inputs)
        grad_outputs = [_shaped(draw(-1, 1, _count(each)), each).requires_grad_() for each in outputs]
    return gradcheck(gradients, inputs + _as_tuple(grad_outputs), **options)
