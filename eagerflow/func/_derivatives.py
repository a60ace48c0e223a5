"""Derivatives of functions of nests of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.mode import current_mode, switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import zeros_like
from eagerflow.autograd._jacobians import columns, rows, unit
from eagerflow.autograd._pullback import Pullback
from eagerflow.autograd.forward_ad import _pushed_forward
from eagerflow.func._vmap import check_options
from eagerflow.utils._pytree import TreeSpec, tree_flatten

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _tensors(name: str, what: str, tree: Any, inexact: bool = True) -> tuple[list[Tensor], TreeSpec]:
    leaves, spec = tree_flatten(tree)
    if not leaves:
        raise RuntimeError(f"{name}: expected {what} to hold at least one Tensor, got {tree!r}")
    for each in leaves:
        if not isinstance(each, Tensor):
            raise RuntimeError(
                f"{name}: expected {what} to be Tensors or nests of them, got {type(each).__name__}"
            )
        if inexact and not each.dtype._inexact:
            raise RuntimeError(f"{name}: expected {what} to be floating point or complex, got {each.dtype}")
    return leaves, spec


def _refuse_complex(name: str, what: str, tensors: Sequence[Tensor]) -> None:
    if any(each.dtype.is_complex for each in tensors):
        raise RuntimeError(f"{name}: Expected all {what} to be real, got a complex one; use view_as_real()")


def _split(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(f"{name}: with has_aux=True the function must return a tuple (output, aux)")
    return result


def _of_chosen(name: str, func: Function, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Function, Any]:
    """The function of the chosen arguments alone, which it takes as one, and their values."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or any(type(each) is not int for each in numbers):
        raise RuntimeError(
            f"{name}: argnums must be an int or a tuple of ints that is not empty, got {argnums!r}"
        )
    if any(not -len(args) <= each < len(args) for each in numbers):
        raise RuntimeError(f"{name}: got argnums={argnums}, but only {len(args)} positional inputs")
    places = [each % len(args) for each in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{name}: the elements of argnums must be unique, got {argnums}")

    def function(chosen: Any) -> Any:
        given = dict(zip(places, chosen if isinstance(argnums, tuple) else (chosen,)))
        return func(*[given.get(at, each) for at, each in enumerate(args)], **kwargs)

    return function, tuple(args[at] for at in places) if isinstance(argnums, tuple) else args[argnums]


class _Reverse:
    """One recorded call of a function of one nest."""

    def __init__(self, name: str, function: Function, primals: Any, has_aux: bool) -> None:
        self.inputs, self.input_spec = _tensors(name, "the differentiated inputs", primals)
        self.pullback = pullback = Pullback(self.inputs)
        with pullback.recording():
            result, aux = _split(name, function(self.input_spec.unflatten(pullback.inputs)), has_aux)
        outputs, self.output_spec = _tensors(name, "the function's outputs", result)
        others, aux_spec = tree_flatten(aux)
        pullback.finish(outputs, others)
        self.outputs = list(map(pullback.released, outputs))
        self.aux = aux_spec.unflatten(map(pullback.released, others))

    def _pulled(self, at: int, vector: Tensor) -> list[Tensor]:
        return self.pullback([vector if each == at else None for each in range(len(self.outputs))])

    def by_rows(self, chunk_size: int | None = None) -> list[list[Tensor]]:
        """For each output its Jacobian for each input."""
        return [
            rows(functools.partial(self._pulled, at), each, chunk_size)
            for at, each in enumerate(self.outputs)
        ]

    def by_columns(self) -> list[list[Tensor]]:
        push = self.pullback.transposed(self.outputs)
        return columns(lambda *tangents: (push(tangents), self.outputs, ()), self.inputs)[0]


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, giving `(gradient, value)`, or with `has_aux` `(gradient, (value, aux))`."""

    @functools.wraps(func)
    def with_value(*args: Any, **kwargs: Any) -> Any:
        call = _Reverse("grad", *_of_chosen("grad", func, argnums, args, kwargs), has_aux)
        value = call.outputs[0]
        if not call.output_spec.is_leaf() or value.ndim or value.dtype.is_complex:
            got = f"{value.dtype} of shape {tuple(value.shape)}" if call.output_spec.is_leaf() else "several"
            raise RuntimeError(
                f"grad: Expected the function to return a real scalar Tensor, got {got}; use vjp or jacrev"
            )
        gradient = call.input_spec.unflatten(call.pullback([unit(value)], retain=False))
        return gradient, (value, call.aux) if has_aux else value

    return with_value


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of a scalar `func` for the arguments at `argnums`.

    With `has_aux`, `func` returns `(output, aux)`, and this `(gradient, aux)`.

    >>> grad(eagerflow.sin)(eagerflow.tensor(0.0))
    tensor(1.)
    """
    with_value = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, value = with_value(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def _matching(name: str, what: str, tree: Any, spec: TreeSpec, models: Sequence[Tensor]) -> list[Tensor]:
    leaves, found = _tensors(name, what, tree)
    if found != spec:
        raise RuntimeError(f"{name}: expected {what} with the structure {spec}, got {found}")
    for each, model in zip(leaves, models):
        if each.shape != model.shape:
            raise RuntimeError(
                f"{name}: expected {what} of shape {tuple(model.shape)}, got {tuple(each.shape)}"
            )
    return leaves


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and the function from cotangents of that to a tuple of the primals' gradients."""
    call = _Reverse("vjp", lambda given: func(*given), primals, has_aux)

    def pulled_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        vectors = _matching("vjp", "cotangents", cotangents, call.output_spec, call.outputs)
        with switched(grad_enabled=current_mode().grad_enabled if create_graph is None else create_graph):
            return call.input_spec.unflatten(call.pullback(vectors, retain_graph))

    return (call.output_spec.unflatten(call.outputs), pulled_back, call.aux)[: 2 + has_aux]


class _Forward:
    """A function of one nest, as a function from its leaves to those of its outputs and then of `aux`."""

    def __init__(self, name: str, function: Function, primals: Any, has_aux: bool) -> None:
        self.name, self.function, self.has_aux = name, function, has_aux
        self.inputs, self.input_spec = _tensors(name, "the differentiated inputs", primals)

    def _flat(self, *inputs: Tensor) -> list[Any]:
        result, aux = _split(self.name, self.function(self.input_spec.unflatten(inputs)), self.has_aux)
        outputs, self.output_spec = _tensors(self.name, "the function's outputs", result, inexact=False)
        others, self.aux_spec = tree_flatten(aux)
        return outputs + others

    def __call__(self, *tangents: Tensor) -> list[Tensor | None]:
        results, found = _pushed_forward(self.name, self._flat, self.inputs, tangents)
        count = self.output_spec.num_leaves
        self.outputs, self.others = results[:count], results[count:]
        return found[:count]


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """`func(*primals)`, and its Jacobian times `tangents`, in forward mode. Both are tuples."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: Expected primals to be a tuple, got {type(primals).__name__}; pass (x,)")
    call = _Forward("jvp", lambda given: func(*given), primals, has_aux)
    found = call(*_matching("jvp", "tangents", tangents, call.input_spec, call.inputs))
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: an output is independent of the inputs, and strict=True")
    found = [zeros_like(output) if each is None else each for each, output in zip(found, call.outputs)]
    results = call.output_spec.unflatten(call.outputs), call.output_spec.unflatten(found)
    return (*results, call.aux_spec.unflatten(call.others)) if has_aux else results


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and the function from tangents to its `jvp` there, which does not call it again."""
    call = _Reverse("linearize", lambda given: func(*given), primals, False)
    push = call.pullback.transposed(call.outputs)

    def linear(*tangents: Any) -> Any:
        found = push(_matching("linearize", "tangents", tangents, call.input_spec, call.inputs))
        return call.output_spec.unflatten(found)

    return call.output_spec.unflatten(call.outputs), linear


def _nested(call: _Reverse | _Forward, blocks: Sequence[Sequence[Tensor]]) -> Any:
    return call.output_spec.unflatten(map(call.input_spec.unflatten, blocks))


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The function that gives the Jacobians of `func` for the arguments at `argnums`, in reverse mode.

    For each output and then each input, the shape is `output.shape + input.shape`. `chunk_size` rows are
    computed at a time.
    """
    check_options("jacrev", chunk_size=chunk_size)

    @functools.wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _Reverse("jacrev", *_of_chosen("jacrev", func, argnums, args, kwargs), has_aux)
        _refuse_complex("jacrev", "inputs", call.inputs)
        _refuse_complex("jacrev", "outputs", call.outputs)
        blocks = _nested(call, call.by_rows(chunk_size))
        return (blocks, call.aux) if has_aux else blocks

    return jacobian


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """As `jacrev`, in forward mode, which suits functions of fewer inputs than outputs."""
    check_options("jacfwd", randomness)

    @functools.wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _Forward("jacfwd", *_of_chosen("jacfwd", func, argnums, args, kwargs), has_aux)
        _refuse_complex("jacfwd", "inputs", call.inputs)

        def push(*tangents: Tensor) -> Any:
            return call(*tangents), call.outputs, call.others

        blocks, others = columns(push, call.inputs, randomness)
        _refuse_complex("jacfwd", "outputs", call.outputs)
        return (_nested(call, blocks), call.aux_spec.unflatten(others)) if has_aux else _nested(call, blocks)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the second derivatives of `func` for the arguments at `argnums`."""
    first = jacrev(func, argnums)

    @functools.wraps(func)
    def second(*args: Any, **kwargs: Any) -> Any:
        call = _Reverse("hessian", *_of_chosen("hessian", first, argnums, args, kwargs), False)
        height, width = (sum(each.numel() for each in side) for side in (call.outputs, call.inputs))
        return _nested(call, call.by_rows() if height <= width else call.by_columns())

    return second
