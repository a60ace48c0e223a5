"""The decorators that declare ops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, cast

from eagerflow._core.dispatch import writes
from eagerflow._core.dispatch.api import framed, named, with_out
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.entry import Entry
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.pointwise import Pointwise, Types
from eagerflow._core.dispatch.registry import FunctionOp, Kind
from eagerflow._core.dispatch.views import ViewOp, Window
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])


class OpFunction(Protocol):
    """A declared op: call it on tensors. `out=` works for all of them."""

    __name__: str
    op: KernelOp

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...
    def gradient(self, *inputs: str) -> Callable[[_F], _F]: ...
    def gradients(self, **rules: Any) -> None: ...
    def composition(self, function: _F) -> _F: ...


def _by_keywords(op: KernelOp) -> Callable[..., Any]:
    """What calls an op that was given keywords, or not all its arguments."""
    defaults = {
        name: each.default for name, each in op.signature.parameters.items() if each.default is not each.empty
    }

    def call(*positional: Any, out: Any = None, **keywords: Any) -> Any:
        missing, known = op.parameters[len(positional) :], defaults | keywords
        surplus = op.variadic is None and len(positional) > len(op.parameters)
        if surplus or not keywords.keys() <= set(missing) <= known.keys():
            try:
                op.signature.bind(*positional, **keywords)
            except TypeError as error:
                raise TypeError(f"{op.name}(): {error}") from None
        arguments = [*positional, *[known[name] for name in missing if name != op.variadic]]
        del positional, keywords, known  # leaves the list as a temporary's only holder
        return bind(op, arguments) if out is None else writes.call_into(op, out, arguments)

    return call


def _function_of(op: KernelOp, source: Callable[..., Any]) -> OpFunction:
    function = framed(Entry(_by_keywords(op), op, None, True))
    named(function, op.name, source.__doc__, with_out(op.signature))
    function.__module__ = source.__module__
    function.op, op.function = op, function
    function.gradient, function.gradients, function.composition = op.gradient, op.gradients, op.composition
    return cast(OpFunction, function)


def op(
    inplace: InPlace, kind: Kind, *, name: str | None = None, **facts: Any
) -> Callable[[Callable[..., Any]], OpFunction]:
    """Declare an op that kernels compute, as `op.py` says. Its name is the function's, less leading `_`.

    Every kernel of a NON_RESTRICTING op must allow its first output to be its first input. The facts are:

    outputs         their names
    differentiable  whether the first is, or the names of those that are
    writes          the arguments that the kernel changes, unrecorded; the gate is passed for them
    autocast        the `Cast` of its arguments
    on_complex      an `OnComplex`; by default they are refused
    moves           it only moves data, so that its kernels take every dtype as it is
    kernel          the op on whose kernels it runs
    unrounded       it takes half precision and gives float32, so `kernel` serves it only in float32
    wide_gradients  in half precision they run in float32, unless one op on its inputs gives them whole
    compares        its numbers are rounded to the dtype of its tensors
    from_host       the parameters that may be on the CPU when the others are not
    long_sum        how to cut it, if it is a sum of products
    multiply_adds   how many it does, from its first output's spec and its arguments; for counts of FLOPs
    prepare         how its operands are converted, if it can write any strided target
    """

    def declare(declaration: Callable[..., Any]) -> OpFunction:
        own_name = name or declaration.__name__.lstrip("_")
        return _function_of(KernelOp(declaration, own_name, kind, inplace, **facts), declaration)

    return declare


def view_op(geometry: Callable[..., Window]) -> Callable[..., Tensor]:
    """Declare a view by its geometry, a function of the input's spec and of hashable arguments.

    It must work on any strides that the input has, and on contiguous ones.
    """
    declared = ViewOp(geometry.__name__.lstrip("_"), geometry, cached=True)
    return framed(Entry(geometry, declared, None, True))


def function_op(kind: Kind, name: str | None = None, **facts: Any) -> Callable[[_F], _F]:
    """Declare a `FunctionOp`. What this returns binds it."""

    def declare(function: Any) -> Any:
        declared = FunctionOp(function, name or function.__name__.lstrip("_"), kind, **facts)
        signature = inspect.signature(function)

        def by_keywords(*arguments: Any, **keywords: Any) -> Any:
            return bind(declared, list(signature.bind(*arguments, **keywords).args))

        return functools.wraps(function)(framed(Entry(by_keywords, declared, None, True)))

    return declare


def elementwise(
    types: Types, *, masks: Sequence[str] = (), picks: bool = False, **facts: Any
) -> Callable[[Callable[..., Any]], OpFunction]:
    """Declare a NON_RESTRICTING op that broadcasts and promotes; the body is its docstring alone.

    Kernels get every tensor in the computing dtype, except the bool operands named in `masks`.
    `picks` says that the op and its gradients only choose among values, so half precision loses nothing.
    The other facts are those of `op`.
    """

    def declare(source: Callable[..., Any]) -> OpFunction:
        name = source.__name__.lstrip("_")
        rule = Pointwise(name, types, [each in masks for each in inspect.signature(source).parameters])

        @functools.wraps(source)
        def declaration(*operands: Spec) -> Spec:
            return rule.output(operands)

        own: dict[str, Any] = {
            "prepare": rule.prepare,
            "compares": types is Types.TO_BOOL,
            "wide_gradients": not picks,
        }
        return _function_of(
            KernelOp(declaration, name, Kind.POINTWISE, InPlace.NON_RESTRICTING, **own | facts), source
        )

    return declare
