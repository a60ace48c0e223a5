"""Checking gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from eagerflow._core.memory.exchange import copy_of_array, peek
from eagerflow._core.memory.pool import Array
from eagerflow._core.mode import switched
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.storage import Unstrided
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import zeros_like
from eagerflow._ops.shape.joins import stack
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


def _batched(output: Tensor, inputs: Sequence[Tensor], fast: bool) -> list[Array]:
    """`_analytical`, in one pass under `vmap`."""
    vectors = [_shaped(each, output) for each in _directions(output, fast)]
    if not vectors or not output.requires_grad:
        return _analytical(output, inputs, fast)
    found = grad(output, inputs, stack(vectors), True, is_grads_batched=True, materialize_grads=True)
    return [_flat(each).reshape(len(vectors), _count(input)) for each, input in zip(found, inputs)]


def _forward(
    func: Callable[..., Any], inputs: Sequence[Any], at: int, fast: bool, batched: bool
) -> list[dict[int, Array]]:
    """`_numerical`, by forward mode."""
    from eagerflow._interpreters.batch import over_samples
    from eagerflow.autograd.forward_ad import _pushed_forward

    def push(tangent: Tensor) -> tuple[Any, ...]:
        tangents = [tangent if each == at else None for each in range(len(inputs))]
        outputs, found = _pushed_forward("gradcheck", lambda *each: _as_tuple(func(*each)), inputs, tangents)
        return tuple(
            (zeros_like(output) if each is None else each) if _floating(output) else None
            for output, each in zip(outputs, found)
        )

    tangents = [_shaped(each, inputs[at]) for each in _directions(inputs[at], fast)]
    if batched and tangents:
        wholes = _floating(over_samples(push, [stack(tangents)], [0], len(tangents)))
        return [{number: _flat(each[row]) for number, each in wholes.items()} for row in range(len(tangents))]
    return [{number: _flat(each) for number, each in _floating(push(one)).items()} for one in tangents]


class _Check:
    """One function at one point, with its finite differences."""

    def __init__(
        self,
        func: Callable[..., Any],
        inputs: tuple[Any, ...],
        eps: float,
        atol: float,
        rtol: float,
        fast: bool,
    ) -> None:
        self.func, self.inputs, self.atol, self.rtol, self.fast = func, inputs, atol, rtol, fast
        self.checked = {at: each for at, each in enumerate(inputs) if _needs_grad(each)}
        self.slopes = {
            at: _numerical(lambda: func(*inputs), each, eps, fast) for at, each in self.checked.items()
        }

    def _compared(self, how: str, number: int, at: int, numerical: Array, analytical: Array) -> Iterator[str]:
        if not np.allclose(analytical, numerical, self.rtol, self.atol):
            yield (
                f"Jacobian{how} mismatch for output {number} with respect to input {at},\n"
                f"numerical:\n{numerical}\nanalytical:\n{analytical}"
            )

    def backward(self, nondet_tol: float, batched: bool) -> Iterator[str]:
        inputs, fast = list(self.checked.values()), self.fast
        for number, output in _floating(self.func(*self.inputs)).items():
            first, second = (_analytical(output, inputs, fast) for _ in range(2))
            ways = {"": first} | ({" computed under vmap": _batched(output, inputs, fast)} if batched else {})
            for place, (at, input) in enumerate(self.checked.items()):
                if not first[place].size:
                    continue
                numerical = _directions(output, fast) @ np.array([each[number] for each in self.slopes[at]]).T
                for how, found in ways.items():
                    yield from self._compared(
                        how, number, at, numerical, found[place] @ _directions(input, fast).T
                    )
                if np.abs(first[place] - second[place]).max() > nondet_tol:
                    yield (
                        f"backward is not reentrant for output {number} with respect to input {at}: "
                        f"two runs differ by more than {nondet_tol}"
                    )

    def forward(self, batched: bool) -> Iterator[str]:
        how = " computed with forward mode" + " under vmap" * batched
        for at, slopes in self.slopes.items():
            for numerical, found in zip(slopes, _forward(self.func, self.inputs, at, self.fast, batched)):
                for number in numerical:
                    yield from self._compared(how, number, at, numerical[number], found[number])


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
    check_backward_ad: bool = True,
    check_forward_ad: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_undefined_grad: bool = True,
) -> bool:
    """Whether the gradients of `func(*inputs)` agree with central differences, for inputs that require grad.

    The defaults suit float64. `fast_mode` compares one random projection of each Jacobian, not all of it.
    With `masked`, only the specified elements of a sparse input are varied. The other options choose the
    modes, and add each under `vmap`. Each output is differentiated alone, with the others' gradients
    undefined, which satisfies either `check_undefined_grad`.
    """
    if not (check_backward_ad or check_forward_ad):
        raise ValueError("gradcheck: expected at least one of check_backward_ad and check_forward_ad")
    if check_batched_grad > check_backward_ad or check_batched_forward_grad > check_forward_ad:
        raise ValueError("gradcheck: a batched check needs the check of its mode too")
    inputs = _as_tuple(inputs)
    checked = list(filter(_needs_grad, inputs))
    if not checked:
        raise ValueError("gradcheck: expected at least one input with requires_grad=True")
    if sparse := [each for each in checked if isinstance(each._ef_memory, Unstrided)]:
        func, inputs = sparse[0]._ef_memory.answer("on_entries", func, inputs, bool(masked))
    if any(each.dtype.to_real() is not dtypes.float64 for each in checked):
        warnings.warn("gradcheck: an input is not float64, so the check will likely fail", stacklevel=2)
    with switched(grad_enabled=True), np.errstate(all="ignore"):
        check = _Check(func, inputs, eps, atol, rtol, fast_mode)
        mismatches = chain(
            check.backward(nondet_tol, check_batched_grad) if check_backward_ad else (),
            check.forward(False) if check_forward_ad else (),
            check.forward(True) if check_batched_forward_grad else (),
        )
        mismatch = next(mismatches, None)
    if mismatch is not None and raise_exception:
        raise GradcheckError(mismatch)
    return mismatch is None


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    check_rev_over_rev: bool = True,
    check_fwd_over_rev: bool = False,
    **options: Any,
) -> bool:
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
    return gradcheck(
        gradients,
        inputs + _as_tuple(grad_outputs),
        check_backward_ad=check_rev_over_rev,
        check_forward_ad=check_fwd_over_rev,
        **options,
    )
