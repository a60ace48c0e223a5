"""The decorators that declare ops and put them in the public API."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, cast

from eagerflow._core.dispatch import bind as calls
from eagerflow._core.dispatch import writes
from eagerflow._core.dispatch.op import OP_INFOS, Op, OpInfo, Writes
from eagerflow._core.dispatch.precision import as_one_op, uncast
from eagerflow._core.memory.pool import MIN_POOLED_BYTES
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, check_layout
from eagerflow._core.values.methods import TensorMethods
from eagerflow._core.values.spec import Spec, broadcast_spec, promoted_dtype
from eagerflow._core.values.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])

# What `eagerflow` exports.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


class OpFunction(Protocol):
    """A declared op: call it on tensors. `out=` works for all of them."""

    __name__: str
    op: Op

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...
    def gradient(self, *inputs: str) -> Callable[[_F], _F]: ...
    def gradients(self, **rules: Any) -> None: ...
    def composition(self, function: _F) -> _F: ...


def _general_path(op: Op) -> Callable[..., Any]:
    arity = len(op.parameters)

    def general(*positional: Any, out: Any = None, **keywords: Any) -> Any:
        if keywords or (len(positional) != arity and op.variadic is None):
            positional = _bind(op, positional, keywords)
        arguments = list(positional)
        del positional, keywords  # leaves the list as a temporary's only holder
        return calls.call(op, arguments) if out is None else writes.call_into(op, out, arguments)

    return general


def _bind(op: Op, positional: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    try:
        bound = op.signature.bind(*positional, **keywords)
    except TypeError as error:
        raise TypeError(f"{op.name}(): {error}") from None
    bound.apply_defaults()
    return bound.args


def _finish(function: Any, declared: Op, source: Callable[..., Any]) -> OpFunction:
    function.__name__ = function.__qualname__ = declared.name
    function.__doc__, function.__module__ = source.__doc__, source.__module__
    function.__signature__ = _with_out(declared.signature)
    function.op, declared.function = declared, function
    function.gradient, function.gradients = declared.gradient, declared.gradients
    function.composition = declared.composition
    return cast(OpFunction, function)


def _with_out(signature: inspect.Signature) -> inspect.Signature:
    out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="Tensor | None")
    return signature.replace(parameters=[*signature.parameters.values(), out])


def op(
    inplace: InPlace,
    *,
    name: str | None = None,
    outputs: Sequence[str] = ("output",),
    writes: Writes = (),
    differentiable: bool = True,
    moves: bool = False,
) -> Callable[[Callable[..., Any]], OpFunction]:
    """Declare an op; `op.py` says how. Its name is the function's, less leading underscores.

    Every kernel of a NON_RESTRICTING op must allow its first output to be its first input.
    `writes` names arguments that the kernel changes, unrecorded; the gate is passed for them.
    `moves` says that it only moves data, so that its kernels take half and complex dtypes as they are.
    """

    def declare(declaration: Callable[..., Any]) -> OpFunction:
        own_name = name or declaration.__name__.lstrip("_")
        declared = Op(declaration, inplace, own_name, outputs, writes, differentiable and not writes, moves)
        return _finish(_general_path(declared), declared, declaration)

    return declare


class Types(enum.Enum):
    """How an elementwise op's dtypes follow from the promoted dtype of its operands."""

    ANY = enum.auto()
    NUMERIC = enum.auto()  # bool is refused
    TO_REAL = enum.auto()  # the same, and complex operands give the dtype of their parts
    INTEGRAL = enum.auto()  # floats are refused
    FLOATING = enum.auto()  # integers and bool are refused
    TO_FLOAT = enum.auto()  # integers and bool become the default float dtype
    TO_BOOL = enum.auto()  # computes in the promoted dtype, gives bool


_REFUSED = {
    Types.NUMERIC: ({dtypes.BOOLEAN}, "numbers (for bool use the logical ops, or convert with .long())"),
    Types.TO_REAL: ({dtypes.BOOLEAN}, "numbers (convert with .long())"),
    Types.INTEGRAL: ({dtypes.FLOATING}, "integer or bool tensors"),
    Types.FLOATING: ({dtypes.BOOLEAN, dtypes.INTEGER}, "floating-point tensors (convert with .float())"),
}


def elementwise(
    types: Types, *, masks: Sequence[str] = (), picks: bool = False
) -> Callable[[Callable[..., Any]], OpFunction]:
    """Declare a NON_RESTRICTING op that broadcasts and promotes; the body is its docstring alone.

    Kernels get every tensor in the computing dtype, except the bool operands named in `masks`.
    `picks` says that the op and its gradients only choose among values, so half precision loses nothing.
    """

    def declare(source: Callable[..., Any]) -> OpFunction:
        name = source.__name__.lstrip("_")
        is_mask = [parameter in masks for parameter in inspect.signature(source).parameters]

        def computing_dtype(operands: Sequence[Spec]) -> dtypes.dtype:
            dtype = promoted_dtype(*(each for each, mask in zip(operands, is_mask, strict=True) if not mask))
            if types in _REFUSED and dtype._category in _REFUSED[types][0]:
                raise RuntimeError(f"{name}: expected {_REFUSED[types][1]}, got {dtype}")
            return dtypes.get_default_dtype() if types is Types.TO_FLOAT and not dtype._inexact else dtype

        @functools.wraps(source)
        def declaration(*operands: Spec) -> Spec:
            for each, mask in zip(operands, is_mask, strict=True):
                if mask and each.dtype is not dtypes.bool_:
                    raise RuntimeError(f"{name}: expected a bool tensor as the mask, got {each.dtype}")
            dtype = computing_dtype(operands)
            result = {Types.TO_BOOL: dtypes.bool_, Types.TO_REAL: dtype.to_real()}.get(types, dtype)
            return broadcast_spec(name, operands, result)

        def prepare(operands: Sequence[Spec], output: Spec) -> list[Any]:
            dtype = computing_dtype(operands)
            masked = zip(operands, is_mask, strict=True)
            return [_prepared(each, each.dtype if mask else dtype, output) for each, mask in masked]

        declared = Op(declaration, InPlace.NON_RESTRICTING, name, ("output",), (), differentiable=True)
        declared.prepare, declared.overwritable = prepare, range(len(is_mask))
        declared.compares, declared.wide_gradients = types is Types.TO_BOOL, not picks
        function = _general_path(declared)
        if len(is_mask) == 1:
            function = calls.unary_path(declared, function)
        elif declared.parameters == ["input", "other"]:
            function = calls.binary_path(declared, function)
        return _finish(function, declared, source)

    return declare


def _prepared(operand: Spec, dtype: dtypes.dtype, output: Spec) -> Spec:
    if operand.is_number:
        return operand
    if dtype in dtypes.FLOAT8 and operand.dtype is not dtype:
        return operand.compact(dtypes.float32)  # so that a 0-d scale or limit is not rounded before its use
    large = operand.shape == output.shape and operand.nbytes >= MIN_POOLED_BYTES
    if (
        large
        and operand.device is output.device is CPU
        and operand.dense
        and output.dense
        and not operand.laid_out_as(output)
    ):
        return output.compact(dtype)  # a blocked reorder and a vector loop beat one loop that gathers
    return operand if operand.dtype is dtype else operand.compact(dtype)


def _named(function: _F, name: str, doc: str | None, signature: inspect.Signature) -> _F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


_PLACEMENT = [
    inspect.Parameter("layout", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="layout | None"),
    inspect.Parameter("pin_memory", inspect.Parameter.KEYWORD_ONLY, default=False, annotation="bool"),
]


def _on_default_device(
    signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A factory's call with the default device, unless it names a device or has an `out` to fill."""
    positional = [name for name, each in signature.parameters.items() if each.kind < each.VAR_POSITIONAL]
    given = dict(zip(positional, arguments)) | keywords
    if given.get("device") is not None or given.get("out") is not None:
        return arguments, keywords
    arguments = arguments[: positional.index("device")] if "device" in positional else arguments
    return arguments, keywords | {"device": local.mode.default_device}


def _with_keywords(
    function: Callable[..., Any], name: str, out: bool, creates: bool, factory: bool = False
) -> Callable[..., Any]:
    """Add `out=`, NumPy's spellings of `dim` and `keepdim`, and a creation function's placement."""
    signature = inspect.signature(function)
    spellings = {"axis": "dim", "keepdims": "keepdim"}

    @functools.wraps(function)
    def with_keywords(*arguments: Any, **keywords: Any) -> Any:
        if factory and local.mode.default_device is not None:
            arguments, keywords = _on_default_device(signature, arguments, keywords)
        if not keywords:
            return function(*arguments)
        target = keywords.pop("out", None) if out else None
        if creates:
            check_layout(name, keywords.pop("layout", None))
            if keywords.pop("pin_memory", False) and target is None:
                tracked = keywords.pop("requires_grad", False)
                return function(*arguments, **keywords).pin_memory().requires_grad_(tracked)
        for spelling, parameter in spellings.items():
            if spelling in keywords and parameter in signature.parameters and parameter not in keywords:
                keywords[parameter] = keywords.pop(spelling)
        if target is None:
            return function(*arguments, **keywords)
        return writes.deliver(name, target, uncast(function, *arguments, **keywords), arguments)

    shown = [*signature.parameters.values(), *(_PLACEMENT if creates else ())]
    signature = signature.replace(parameters=sorted(shown, key=lambda each: each.kind))
    return _named(with_keywords, name, function.__doc__, _with_out(signature) if out else signature)


def inplace_variant(function: Callable[..., Any], name: str) -> Callable[..., Tensor]:
    """`name_`: the function with its first argument as `out`."""
    signature = inspect.signature(function)
    takes_out = "out" in signature.parameters

    def variant(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if takes_out:
            return function(input, *arguments, out=input, **keywords)
        return writes.deliver(f"{name}_", input, uncast(function, input, *arguments, **keywords), (input,))

    signature = signature.replace(
        parameters=[each for each in signature.parameters.values() if each.name != "out"]
    )
    return _named(variant, f"{name}_", f"`{name}`, written into its first argument.", signature)


def _attach_operator(operator: str, function: Any, inplace: bool) -> None:
    def method(name: str, implementation: Callable[..., Any]) -> None:
        names = ["self", "other"][: 1 + binary]
        kind = inspect.Parameter.POSITIONAL_ONLY
        parameters = [inspect.Parameter(each, kind, annotation="Any") for each in names]
        signature = inspect.Signature(parameters, return_annotation="Tensor")
        setattr(TensorMethods, name, _named(implementation, name, function.__doc__, signature))

    def plain(self: Any, other: Any) -> Any:
        known = isinstance(self, calls.OPERAND_TYPES) and isinstance(other, calls.OPERAND_TYPES)
        return function(self, other) if known else NotImplemented

    declared = getattr(function, "op", None)
    binary = len(inspect.signature(function).parameters.keys() - {"out"}) > 1
    if not binary:
        method(f"__{operator}__", lambda self: function(self))
        return
    forward = calls.binary_path(declared, function, operator=True) if declared and declared.prepare else plain
    method(f"__{operator}__", forward)
    if operator not in ("eq", "ne", "lt", "le", "gt", "ge"):
        method(f"__r{operator}__", lambda self, other: forward(other, self))
        if inplace:
            method(f"__i{operator}__", inplace_variant(function, function.__name__))


def public(
    *aliases: str,
    function: bool = True,
    method: bool = True,
    inplace: bool = False,
    out: bool = False,
    axis: bool = False,
    operator: str | None = None,
    flag: InPlace | None = None,
    factory: bool = False,
) -> Callable[[_F], _F]:
    """Put a declared op or a plain function in the API, under its name and the aliases.

    It becomes `eagerflow.name` and `Tensor.name`. `inplace` adds `Tensor.name_`. `operator="add"` adds
    `__add__`, `__radd__` and, with `inplace`, `__iadd__`. `out` gives a plain function `out=`, and `axis`
    (implied by `out`) NumPy's keywords; both wrap it, so its input is never reused. `flag` is what
    `op_info` says of a function that only picks among ops of other names. A function with the keywords
    `device` and `requires_grad` also gets `layout=` and `pin_memory=`. A `factory` follows the default
    device, but only under its public name: the function that this returns, for the library's use, does not.
    """

    def expose(source: _F) -> _F:
        name = source.__name__.lstrip("_")
        keywords = getattr(source, "__kwdefaults__", None) or {}
        creates = "device" in keywords and "requires_grad" in keywords and "layout" not in keywords
        whole = as_one_op(source, name)
        wrapped = out or axis or creates or factory
        exposed = _with_keywords(whole, name, out, creates, factory) if wrapped else whole
        variant = inplace_variant(source, name) if inplace else None
        for each in (name, *aliases):
            if function:
                FUNCTIONS[each] = exposed
            if method:
                setattr(TensorMethods, each, exposed)
            if variant is not None and (method or function):
                setattr(TensorMethods, f"{each}_", variant)
            if flag is not None or name in OP_INFOS:
                OP_INFOS.setdefault(each, OpInfo(name, flag or OP_INFOS[name].inplace))
        if operator is not None:
            _attach_operator(operator, source, inplace)
        return whole

    return expose


def tensor_attribute(name: str, value: Any) -> None:
    """Give Tensor a property or a special method that is defined above the core."""
    setattr(TensorMethods, name, value)
