"""Tracing: running a model once on proxies."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
import threading
from collections.abc import Callable, Iterable
from types import FunctionType as FunctionType
from types import ModuleType
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.homes import home_of
from eagerflow.fx._nests import leaves_of
from eagerflow.fx._patching import ONE_TRACE, Patcher
from eagerflow.fx._patching import wrap as wrap
from eagerflow.fx.graph import Graph
from eagerflow.fx.graph_module import GraphModule
from eagerflow.fx.node import has_side_effect
from eagerflow.fx.proxy import ParameterProxy, Proxy, TracerBase
from eagerflow.overrides import TorchFunctionMode
from eagerflow.utils import _pytree as pytree

_LAYERS = ("eagerflow.nn.", "eagerflow.ao.", "eagerflow.quantization.")

# Libraries that override `Tracer.trace` rebuild it from these parts, under PyTorch's names.
_orig_module_call, _orig_module_getattr = nn.Module.__call__, nn.Module.__getattr__
_Patcher, _patch_wrapped_functions, _autowrap_check = Patcher, Patcher.record_wrapped, Patcher.record_among


class ScriptObject:
    """What such libraries look for beside tensors. Nothing is one."""


def compatibility(is_backward_compatible: bool) -> Callable[[Any], Any]:
    """A decorator that notes on a function whether its signature is stable."""

    def mark(function: Any) -> Any:
        function.is_backward_compatible = is_backward_compatible
        return function

    return mark


class _Placeholder:
    def __repr__(self) -> str:
        return "PH"


PH = _Placeholder()  # in `concrete_args`, a part that stays symbolic


@has_side_effect
def _assert_is_none(value: Any, message: str) -> None:
    ef._assert(value is None, message)


class _FindingProxies(TorchFunctionMode):
    """Finds them where a call would not look, as in `buffer[:length]`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if found := leaves_of((args, kwargs), Proxy):
            return found[0].__torch_function__(func, types, args, kwargs)
        return func(*args, **(kwargs or {}))


class Tracer(TracerBase):
    """Makes a graph of a module or a function. Override `is_leaf_module` to choose which modules it enters.

    Calls of `autowrap_functions`, and of the functions of `autowrap_modules`, become single nodes.
    """

    traced_func_name = "forward"

    def __init__(
        self,
        autowrap_modules: Iterable[ModuleType] = (math,),
        autowrap_functions: Iterable[Callable[..., Any]] = (),
        param_shapes_constant: bool = False,
    ) -> None:
        self._autowrap_search = list(autowrap_modules)
        members = (each for module in self._autowrap_search for each in vars(module).items())
        public = [value for name, value in members if callable(value) and name[0] != "_"]
        self._autowrap_function_ids = set(map(id, [*public, *autowrap_functions]))
        self.param_shapes_constant = param_shapes_constant
        self.root = nn.Module()
        self.submodule_paths: dict[nn.Module, str] | None = None
        self.tensor_attrs: dict[ef.Tensor, str] = {}

    def get_fresh_qualname(self, prefix: str) -> str:
        """A name that the root does not use."""
        return next(name for n in itertools.count() if not hasattr(self.root, name := f"{prefix}{n}"))

    def _ef_path_of(self, tensor: ef.Tensor) -> str | None:
        named = (
            self.root.named_parameters() if isinstance(tensor, nn.Parameter) else self.root.named_buffers()
        )
        return next((name for name, each in named if each is tensor), None) or self.tensor_attrs.get(tensor)

    def create_arg(self, a: Any) -> Any:
        """A value as a node's argument. A tensor that the root lacks becomes an attribute of it."""
        if isinstance(a, nn.Module):
            return self.create_node("get_attr", self.path_of_module(a), (), {})
        if not isinstance(a, ef.Tensor):
            return super().create_arg(a)
        if (path := self._ef_path_of(a)) is None:
            if isinstance(a, nn.Parameter):
                raise NameError("the traced code uses a parameter that is not a member of the traced module")
            path = self.tensor_attrs[a] = self.get_fresh_qualname("_tensor_constant")
            setattr(self.root, path, a)
        return self.create_node("get_attr", path, (), {})

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        """Whether a call of it is one node: by default, for the layers of `nn` other than `Sequential`."""
        return home_of(type(m)).startswith(_LAYERS) and not isinstance(m, nn.Sequential)

    def path_of_module(self, mod: nn.Module) -> str:
        """Its dotted path in the root."""
        paths = self.submodule_paths or {module: name for name, module in self.root.named_modules()}
        if mod not in paths:
            raise NameError(f"{type(mod).__name__} is not installed as a submodule; make it in __init__")
        return paths[mod]

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Record the call of a leaf, or trace `forward`."""
        path, outer = self.path_of_module(m), self._ef_within
        self._ef_within = (*outer, (path, type(m)))
        try:
            if self.is_leaf_module(m, path):
                return self.create_proxy("call_module", path, args, kwargs)
            return forward(*args, **kwargs)
        finally:
            self._ef_within = outer

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Proxy]) -> Any:
        """What reading a module's member gives: for a parameter, its proxy."""
        wanted = ef.Tensor if self.proxy_buffer_attributes else nn.Parameter
        if not isinstance(attr_val, wanted) or (path := self._ef_path_of(attr_val)) is None:
            return attr_val
        if path not in parameter_proxy_cache:
            proxy = self.create_proxy("get_attr", path, (), {})
            fixed = self.param_shapes_constant
            parameter_proxy_cache[path] = ParameterProxy(self, proxy.node, path, attr_val) if fixed else proxy
        return parameter_proxy_cache[path]

    def _ef_fixed(self, name: str, given: Proxy, value: Any) -> Any:
        """A concrete argument with proxies for its `PH`s. The graph checks that its constants come again."""

        def leaf(path: Any, constant: Any) -> Any:
            if constant is not PH and not isinstance(constant, bool | int | float | str | None):
                return constant
            part = pytree.key_get(given, path)
            message = f"{name} has been specialized to have value {constant} but got another value"
            if constant is None:
                self.create_proxy("call_function", _assert_is_none, (part, message), {})
            elif constant is not PH:
                ef._assert(operator.eq(part, constant), message)
            return part if constant is PH else constant

        return pytree.tree_map_with_path(leaf, value)

    def create_args_for_root(
        self, root_fn: Callable[..., Any], is_module: bool, concrete_args: dict[str, Any] | None = None
    ) -> tuple[Callable[..., Any], list[Any]]:
        """Add the inputs. Returns a function that takes them all by position, and its arguments."""
        function: Any = root_fn
        parameters = list(inspect.signature(function).parameters.values())[is_module:]
        concrete = concrete_args or {}
        stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
        names = [stars.get(each.kind, "") + each.name for each in parameters]  # type: ignore[call-overload]
        if unknown := concrete.keys() - set(names):
            raise RuntimeError(f"concrete_args names {sorted(unknown)}, but the parameters are {names}")
        values: list[Any] = [self.root] * is_module
        for name, each in zip(names, parameters):
            default = () if each.default is each.empty else (each.default,)
            kind = None if each.annotation is each.empty else each.annotation
            proxy = self.create_proxy(
                "placeholder", name, default, {}, f"{name}_1" if name in concrete else None, kind
            )
            values.append(self._ef_fixed(name, proxy, concrete[name]) if name in concrete else proxy)
        if any(each.kind in stars for each in parameters):
            if hasattr(function, "__wrapped__"):
                raise RuntimeError(
                    "cannot trace a decorated function that takes *args or **kwargs; name its inputs"
                )
            return _without_stars(function), _in_order_of_code(values, parameters)
        by_name = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        count = len(values) - len(by_name)
        return functools.wraps(function)(
            lambda *all: function(*all[:count], **dict(zip(by_name, all[count:])))
        ), values

    def trace(self, root: Any, concrete_args: dict[str, Any] | None = None) -> Graph:
        """The graph of a module or a function. Arguments in `concrete_args` are values, not proxies."""
        is_module = isinstance(root, nn.Module)
        function = getattr(type(root), self.traced_func_name) if is_module else root
        self.root, self.graph = root if is_module else nn.Module(), Graph(tracer_cls=type(self))
        self.submodule_paths = {module: path for path, module in self.root.named_modules()}
        self.tensor_attrs = {
            value: f"{path}.{name}".removeprefix(".")
            for module, path in self.submodule_paths.items()
            for name, value in vars(module).items()
            if isinstance(value, ef.Tensor)
        }
        proxies: dict[str, Proxy] = {}

        def read(module: nn.Module, name: str) -> Any:
            return self.getattr(name, _orig_module_getattr(module, name), proxies)

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            patcher.record_among(_globals_of(module.forward), self._autowrap_function_ids)
            return self.call_module(module, functools.partial(_orig_module_call, module), args, kwargs)

        flat, arguments = self.create_args_for_root(function, is_module, concrete_args)
        with ONE_TRACE, Patcher() as patcher, _FindingProxies():
            patcher.patch_method(nn.Module, "__getattr__", read, deduplicate=False)
            patcher.patch_method(nn.Module, "__call__", call, deduplicate=False)
            patcher.record_wrapped()
            for namespace in (_globals_of(function), *map(vars, self._autowrap_search)):
                patcher.record_among(namespace, self._autowrap_function_ids)
            result = self.create_arg(flat(*arguments))
        self.create_node("output", "output", (result,), {})
        self.submodule_paths = None
        return self.graph


def is_fx_tracing() -> bool:
    """Whether this thread is inside a symbolic trace."""
    return threading.get_ident() in Patcher.threads


def _globals_of(function: Any) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def _without_stars(function: Any) -> Callable[..., Any]:
    """The function with every parameter positional, so that `args` and `kwargs` can each be one proxy."""
    code, starred = function.__code__, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & starred).bit_count()
    code = code.replace(co_argcount=count, co_kwonlyargcount=0, co_flags=code.co_flags & ~starred)
    return FunctionType(code, function.__globals__, function.__name__, None, function.__closure__)


def _in_order_of_code(values: list[Any], parameters: list[inspect.Parameter]) -> list[Any]:
    """A code object has its keyword-only parameters before `*args`."""
    first = len(values) - len(parameters)
    starred = [each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters]
    return values[:first] + [value for _, value in sorted(zip(starred, values[first:]), key=lambda x: x[0])]


def symbolic_trace(root: Any, concrete_args: dict[str, Any] | None = None) -> GraphModule:
    """A module or a function as a `GraphModule`, which shares its parameters."""
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, getattr(root, "__name__", type(root).__name__))
