"""Putting functions in the public API, each behind an `Entry`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from eagerflow._core.cache import Recent
from eagerflow._core.dispatch import writes
from eagerflow._core.dispatch.backends import PLAN_CACHES
from eagerflow._core.dispatch.entry import (
    Entry,
    Idle,
    binary_operator,
    frameless,
    frameless_unless,
    unary,
    without_keywords,
)
from eagerflow._core.dispatch.precision import uncast
from eagerflow._core.dispatch.registry import OP_INFOS, OpInfo
from eagerflow._core.mode import InPlace, local, switched
from eagerflow._core.values.device import check_layout, layout
from eagerflow._core.values.methods import TensorMethods
from eagerflow._core.values.spec import CACHE_SIZE
from eagerflow._core.values.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])

# What `eagerflow` exports.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
# How each creation function that can give a sparse tensor does, given itself, a layout and its arguments.
SPARSE_FACTORIES: dict[str, Callable[..., Any]] = {}
_ENTRIES: dict[Any, Entry] = {}  # of the functions that only call one


def framed(entry: Entry, idle: Idle | None = None) -> Any:
    """A function with the Python frame in which the proof of a temporary starts; see `memory/reuse.py`."""
    call = entry.call

    def function(*arguments: Any, **keywords: Any) -> Any:
        return call(arguments, keywords)

    def unless_idle(*arguments: Any, **keywords: Any) -> Any:
        return arguments[0] if idle(arguments, keywords) else call(arguments, keywords)  # type: ignore[misc]

    chosen = function if idle is None else unless_idle
    _ENTRIES[chosen] = entry
    return chosen


def with_out(signature: inspect.Signature) -> inspect.Signature:
    out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="Tensor | None")
    return signature.replace(parameters=[*signature.parameters.values(), out])


def named(function: _F, name: str, doc: str | None, signature: inspect.Signature) -> _F:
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
    """Add `out=`, and a creation function's placement."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def with_keywords(*arguments: Any, **keywords: Any) -> Any:
        if factory and local.mode.default_device is not None:
            arguments, keywords = _on_default_device(signature, arguments, keywords)
        if not keywords:
            return function(*arguments)
        target = keywords.pop("out", None) if out else None
        if creates:
            wanted = keywords.pop("layout", None)
            if type(wanted) is layout and wanted is not layout.strided and name in SPARSE_FACTORIES:
                return SPARSE_FACTORIES[name](function, wanted, *arguments, **keywords)
            check_layout(name, wanted)
            if keywords.pop("pin_memory", False) and target is None:
                tracked = keywords.pop("requires_grad", False)
                return function(*arguments, **keywords).pin_memory().requires_grad_(tracked)
        if target is None:
            return function(*arguments, **keywords)
        return writes.deliver(name, target, uncast(function, *arguments, **keywords), arguments)

    shown = [*signature.parameters.values(), *(_PLACEMENT if creates else ())]
    signature = signature.replace(parameters=sorted(shown, key=lambda each: each.kind))
    return named(with_keywords, name, function.__doc__, with_out(signature) if out else signature)


def entry_for(function: Any, lends: bool, shortcuts: bool = True) -> Entry:
    """A new way into a function. All those into one share its shortcuts."""
    inner = _ENTRIES.get(function)
    if inner is None:
        return Entry(function, None, _shortcuts_for(function) if shortcuts else None, lends)
    return Entry(inner.body, inner.op, inner.shortcuts, lends)


@functools.cache
def _shortcuts_for(function: Any) -> Recent:
    PLAN_CACHES.append(shortcuts := Recent(CACHE_SIZE))
    return shortcuts


def exposed(
    function: Any,
    module: str,
    qualified_name: str,
    asks_classes: bool = True,
    shortcuts: bool = True,
    idle: Idle | None = None,
) -> Any:
    """A function as the API shows it: seen by `__torch_function__`, and pickled by this name."""
    entry = entry_for(function, True, shortcuts)
    result = entry.known_as = functools.wraps(function)(framed(entry, idle))
    entry.asks_classes = asks_classes
    result.__module__, result.__qualname__ = module, qualified_name
    result.__name__ = qualified_name.rpartition(".")[2]
    return result


def expose_namespace(members: dict[str, Any]) -> None:
    """`exposed`, for each function of a public module, unless `eagerflow` has just that under its name."""
    for name, value in list(members.items()):
        ours = inspect.isfunction(value) and value.__module__.partition(".")[0] == "eagerflow"
        if ours and not name.startswith("_") and name in members.get("__all__", (name,)):
            known = FUNCTIONS.get(name)
            same = known is value or getattr(known, "__wrapped__", None) is value
            members[name] = known if same else exposed(value, members["__name__"], name)


def inplace_variant(function: Callable[..., Any], name: str) -> Callable[..., Tensor]:
    """`name_`: the function with its first argument as `out`."""
    signature = inspect.signature(function)
    takes_out, has_flag = "out" in signature.parameters, "inplace" in signature.parameters

    def variant(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if takes_out:
            return function(input, *arguments, out=input, **keywords)
        if has_flag:
            return uncast(function, input, *arguments, inplace=True, **keywords)
        return writes.deliver(f"{name}_", input, uncast(function, input, *arguments, **keywords), (input,))

    signature = signature.replace(
        parameters=[each for each in signature.parameters.values() if each.name not in ("out", "inplace")]
    )
    return named(variant, f"{name}_", f"`{name}`, written into its first argument.", signature)


# As in PyTorch, handlers know these operators by the names of methods.
_METHOD_OF = {name: name for name in ("abs", "add", "matmul", "mul", "neg", "pow", "sub")}
_METHOD_OF |= {name: name for name in ("ge", "gt", "le", "lt", "ne")}
_METHOD_OF |= {"truediv": "div", "mod": "remainder", "radd": "add", "rmul": "mul", "itruediv": "div_"}
_METHOD_OF |= {f"i{name}": f"{name}_" for name in ("add", "sub", "mul", "pow")}


def _attach_operator(operator: str, function: Any, inplace: bool) -> None:
    def attach(short: str, source: Any, reflected: bool | None = None) -> None:
        name, entry = f"__{short}__", entry_for(source, False)
        known_as = _METHOD_OF.get(short, name)
        if reflected is None:
            method, entry.known_as = (without_keywords if binary else unary)(entry), known_as
        else:
            method = binary_operator(entry, reflected, known_as)
        kind = inspect.Parameter.POSITIONAL_ONLY
        parameters = [
            inspect.Parameter(each, kind, annotation="Any") for each in ["self", "other"][: 1 + binary]
        ]
        named(method, name, function.__doc__, inspect.Signature(parameters, return_annotation="Tensor"))
        method.__module__, method.__qualname__ = "eagerflow", f"Tensor.{name}"
        setattr(TensorMethods, name, method)

    binary = len(inspect.signature(function).parameters.keys() - {"out"}) > 1
    attach(operator, function, False if binary else None)
    if binary and operator not in ("eq", "ne", "lt", "le", "gt", "ge"):
        attach(f"r{operator}", function, True)
        if inplace:
            attach(f"i{operator}", inplace_variant(function, function.__name__))


def public(
    *aliases: str,
    function: bool = True,
    method: bool = True,
    inplace: bool = False,
    out: bool = False,
    operator: str | None = None,
    flag: InPlace | None = None,
    factory: bool = False,
    seen: bool = True,
    asks_classes: bool = True,
    shortcuts: bool = True,
    idle: Idle | None = None,
) -> Callable[[_F], _F]:
    """Put a declared op or a plain function in the API, under its name and the aliases.

    It becomes `eagerflow.name` and `Tensor.name`. `inplace` adds `Tensor.name_`. `operator="add"` adds
    `__add__`, `__radd__` and, with `inplace`, `__iadd__`. `out` gives a plain function `out=`, and
    wraps it, so its input is never reused. `flag` is what
    `op_info` says of a function that only picks among ops of other names. A function with the keywords
    `device` and `requires_grad` also gets `layout=` and `pin_memory=`. A `factory` follows the default
    device, but only under its public name: the function that this returns, for the library's use, does not,
    and no `__torch_function__` sees it. The public one is `seen` by function modes and, if it `asks_classes`,
    by those of its arguments. One that always reads values needs no `shortcuts`. `idle` finds the calls that
    only give back their first argument.
    """

    def expose(source: _F) -> _F:
        name = source.__name__.lstrip("_")
        keywords = getattr(source, "__kwdefaults__", None) or {}
        creates = "device" in keywords and "requires_grad" in keywords and "layout" not in keywords
        wrapped = out or creates or factory
        full = _with_keywords(source, name, out, creates, factory) if wrapped else source
        variant = inplace_variant(source, name) if inplace else None
        for each in (name, *aliases):
            if function:
                FUNCTIONS[each] = (
                    exposed(full, "eagerflow", each, asks_classes, shortcuts, idle) if seen else full
                )
            if method:
                shown = (
                    exposed(full, "eagerflow", f"Tensor.{each}", shortcuts=shortcuts, idle=idle)
                    if seen
                    else full
                )
                setattr(TensorMethods, each, shown)
            if variant is not None and (method or function):
                tensor_attribute(f"{each}_", variant)
            if flag is not None or name in OP_INFOS:
                OP_INFOS.setdefault(each, OpInfo(name, flag or OP_INFOS[name].inplace))
        if operator is not None:
            _attach_operator(operator, source, inplace)
        return source

    return expose


def unobserved(function: _F) -> _F:
    """A method that sees its arguments' classes, but whose own calls no `__torch_function__` sees."""

    @functools.wraps(function)
    def method(*arguments: Any, **keywords: Any) -> Any:
        with switched(subclasses_see=False, function_modes=()):
            return function(*arguments, **keywords)

    return cast(_F, method)


def tensor_attribute(
    name: str, value: Any, seen: bool = True, shortcuts: bool = True, idle: Idle | None = None
) -> None:
    """Give Tensor a property or a method that is defined above the core, and that reuses no argument.

    If it is `seen`, then by `__torch_function__`. It needs no `shortcuts` if it is quicker than making a key.
    """
    if seen:
        function: Any = value.fget if isinstance(value, property) else value
        entry = entry_for(function, False, shortcuts)
        way = without_keywords if name in ("__getitem__", "__setitem__") else frameless
        alone = isinstance(value, property) or list(inspect.signature(function).parameters) == ["input"]
        inner = (unary if alone else way)(entry) if idle is None else frameless_unless(idle, entry)
        method = functools.wraps(function)(inner)
        method.__module__, method.__qualname__, method.__name__ = "eagerflow", f"Tensor.{name}", name
        value = value.getter(method) if isinstance(value, property) else method
        entry.known_as = value.__get__ if isinstance(value, property) else method
    setattr(TensorMethods, name, value)
