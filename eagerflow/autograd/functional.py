"""Derivatives of whole functions, by reverse mode.

Inputs and outputs are a tensor or a tuple of them. With `create_graph` the results are differentiable. An
output that does not depend on an input gives zeros, or with `strict` an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import zeros_like
from eagerflow._ops.shape.joins import stack
from eagerflow.autograd._backward import grad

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
            self.inputs = [
                each.view_as(each) if create and each.requires_grad else each.detach().requires_grad_()
                for each in _as_tuple(name, "inputs", inputs)
            ]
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

    def jacobians(self, outputs: Sequence[Tensor], inputs: Any) -> list[Any]:
        """For each output, its Jacobians in the structure of `inputs`."""
        blocks = []
        with switched(grad_enabled=True):
            for output in outputs:
                rows = [self.pulled([each], self.inputs, [None], self.create) for each in output.reshape(-1)]
                stacked = [
                    (stack([row[at] for row in rows]) if rows else input.new_empty(0)).view(
                        output.shape + input.shape
                    )
                    for at, input in enumerate(self.inputs)
                ]
                blocks.append(_like(inputs, stacked))
        return blocks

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


def _check_strategy(name: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{name}: the strategy must be 'reverse-mode' or 'forward-mode', got {strategy!r}")


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and then each input, the derivatives in the shape `output.shape + input.shape`.

    `vectorize` and `strategy` choose among ways to one result; here it is a backward pass for each element.
    """
    _check_strategy("jacobian", strategy)
    run = _Evaluation("jacobian", func, inputs, create_graph, strict)
    return _like(run.result, run.jacobians(run.outputs, inputs))


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The `jacobian` of a scalar function's gradient."""
    _check_strategy("hessian", outer_jacobian_strategy)
    run = _Evaluation("hessian", func, inputs, create_graph, strict)
    return _like(inputs, run.jacobians(run.gradient(), inputs))
