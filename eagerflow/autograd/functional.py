"""Derivatives of whole functions.

Inputs and outputs are a tensor or a tuple of them. With `create_graph` the results are differentiable. An
output that does not depend on an input gives zeros, or with `strict` an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import zeros_like
from eagerflow._ops.shape.joins import stack
from eagerflow.autograd._backward import grad
from eagerflow.autograd._pullback import tracked

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _as_tuple(name: str, what: str, value: Any) -> tuple[Tensor, ...]:
    values = value if isinstance(value, tuple) else (value,)
    for each in values:
        if not isinstance(each, Tensor):
            raise TypeError(f"{name}: {what} must be a Tensor or a tuple of them, got {type(each).__name__}")
    return values


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


class _Evaluation:
    """A function's outputs, recorded as results of its inputs alone."""

    def __init__(self, name: str, func: Callable[..., Any], inputs: Any, create: bool, strict: bool) -> None:
        self.name, self.create, self.strict = name, create, strict
        with switched(grad_enabled=True):
            self.inputs = [tracked(each, create) for each in _as_tuple(name, "inputs", inputs)]
            self.result = func(*self.inputs)
        self.outputs = _as_tuple(name, "the function's result", self.result)

    def pulled(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], v: Sequence[Any], create: bool
    ) -> Any:
        """The vectors `v` times the Jacobian of `outputs`, for each of `inputs`."""
        live = [pair for pair in zip(outputs, v, strict=True) if pair[0].requires_grad]
        found: Sequence[Tensor | None] = [None] * len(inputs)
        if live:
            roots, vectors = zip(*live, strict=True)
            found = grad(roots, inputs, vectors, retain_graph=True, create_graph=create, allow_unused=True)
        if self.strict and (len(live) < len(outputs) or any(each is None for each in found)):
            raise RuntimeError(
                f"{self.name}: an output or a derivative is independent of an input, and strict=True"
            )
        return [
            zeros_like(input) if each is None else each for each, input in zip(found, inputs, strict=True)
        ]

    def pushed(self, outputs: Sequence[Tensor], v: Sequence[Tensor]) -> Any:
        """The Jacobian times `v`: `pulled` is linear in its vectors, so its own derivative is that."""
        probes = [zeros_like(each, dtype=(each * 1.0).dtype, requires_grad=True) for each in outputs]
        return self.pulled(self.pulled(outputs, self.inputs, probes, True), probes, v, self.create)

    def gradient(self) -> Any:
        if isinstance(self.result, tuple) or self.result.numel() != 1:
            raise RuntimeError(f"{self.name}: the function must return one tensor of a single element")
        return self.pulled(self.outputs, self.inputs, [None], True)

    def vectors(self, v: Any, models: Sequence[Tensor]) -> Sequence[Tensor]:
        shapes = [tuple(each.shape) for each in models]
        if v is None and len(models) == 1 and models[0].numel() == 1:
            return [models[0].new_ones(shapes[0])]
        given = None if v is None else [tuple(each.shape) for each in _as_tuple(self.name, "v", v)]
        if given != shapes:
            raise RuntimeError(f"{self.name}: expected v of shapes {shapes}, got {given}")
        return _as_tuple(self.name, "v", v)

    def _row_by_row(self, output: Tensor) -> list[Tensor]:
        found = [self.pulled([each], self.inputs, [None], self.create) for each in output.reshape(-1)]
        return [
            (stack([row[at] for row in found]) if found else input.new_empty(0)).view(
                output.shape + input.shape
            )
            for at, input in enumerate(self.inputs)
        ]

    def _all_rows(self, output: Tensor) -> list[Tensor]:
        from eagerflow.autograd._jacobians import rows

        return rows(lambda vector: self.pulled([output], self.inputs, [vector], self.create), output)

    def jacobians(self, outputs: Sequence[Tensor], inputs: Any, vectorize: bool) -> list[Any]:
        """For each output, its Jacobians in the structure of `inputs`."""
        with switched(grad_enabled=True):
            return [
                _like(inputs, (self._all_rows if vectorize else self._row_by_row)(each)) for each in outputs
            ]

    def with_value(self, model: Any, products: Sequence[Tensor]) -> tuple[Any, Any]:
        outputs, products = (
            values if self.create else [each.detach() for each in values]
            for values in (self.outputs, products)
        )
        return _like(self.result, outputs), _like(model, products)


def vjp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's value, and `v` times its Jacobian."""
    run = _Evaluation("vjp", func, inputs, create_graph, strict)
    return run.with_value(
        inputs, run.pulled(run.outputs, run.inputs, run.vectors(v, run.outputs), create_graph)
    )


def jvp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's value, and its Jacobian times `v`. It takes two backward passes."""
    run = _Evaluation("jvp", func, inputs, create_graph, strict)
    return run.with_value(run.result, run.pushed(run.outputs, run.vectors(v, run.inputs)))


def vhp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's value, and `v` times its Hessian."""
    run = _Evaluation("vhp", func, inputs, create_graph, strict)
    return run.with_value(
        inputs, run.pulled(run.gradient(), run.inputs, run.vectors(v, run.inputs), create_graph)
    )


def hvp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's value, and its Hessian times `v`. If it is smooth, `vhp` is equal and quicker."""
    run = _Evaluation("hvp", func, inputs, create_graph, strict)
    return run.with_value(inputs, run.pushed(run.gradient(), run.vectors(v, run.inputs)))


def _is_forward(name: str, strategy: str, vectorize: bool, strict: bool) -> bool:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{name}: the strategy must be 'reverse-mode' or 'forward-mode', got {strategy!r}")
    return strategy == "forward-mode" and vectorize and not strict


def _forward_jacobians(func: Callable[..., Any], inputs: Any, create: bool) -> Any:
    from eagerflow.autograd._jacobians import columns
    from eagerflow.autograd.forward_ad import _pushed_forward

    primals, returned = _as_tuple("jacobian", "inputs", inputs), []

    def flat(*duals: Tensor) -> Sequence[Tensor]:
        returned.append(func(*duals))
        return _as_tuple("jacobian", "the function's result", returned[0])

    def push(*tangents: Tensor) -> Any:
        outputs, found = _pushed_forward("jacobian", flat, primals, tangents)
        return found, outputs, ()

    with switched(grad_enabled=bool(create)):
        blocks = columns(push, primals)[0]
    return _like(returned[0], [_like(inputs, each) for each in blocks])


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and then each input, the derivatives in the shape `output.shape + input.shape`.

    It takes a backward pass for each element of the outputs. With `vectorize` it takes one under `vmap`, or
    with the `strategy` "forward-mode" one forward pass.
    """
    if _is_forward("jacobian", strategy, vectorize, strict):
        return _forward_jacobians(func, inputs, create_graph)
    run = _Evaluation("jacobian", func, inputs, create_graph, strict)
    return _like(run.result, run.jacobians(run.outputs, inputs, vectorize))


def _gradient(func: Callable[..., Any], several: bool, *inputs: Tensor) -> Any:
    found = _Evaluation("hessian", func, inputs, True, False).gradient()
    return tuple(found) if several else found[0]


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The `jacobian` of a scalar function's gradient."""
    if _is_forward("hessian", outer_jacobian_strategy, vectorize, strict):
        return _forward_jacobians(partial(_gradient, func, isinstance(inputs, tuple)), inputs, create_graph)
    run = _Evaluation("hessian", func, inputs, create_graph, strict)
    return _like(inputs, run.jacobians(run.gradient(), inputs, vectorize))
