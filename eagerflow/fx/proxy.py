"""Stand-ins for values, which record what is done to them."""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import inspect
import numbers
import operator
import sys
import traceback
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NoReturn

import numpy as np

import eagerflow as ef
from eagerflow.fx._codegen import BINARY, COMPARISONS, UNARY
from eagerflow.fx._nests import leaves_of
from eagerflow.fx.graph import Graph
from eagerflow.fx.node import Node, Target, map_aggregate
from eagerflow.overrides import is_tensor_method_or_property

__all__ = ["Attribute", "GraphAppendingTracer", "ParameterProxy", "Proxy", "TraceError", "TracerBase"]

_CONSTANTS = (
    Node, str, bytes, numbers.Number, np.generic, range, type, enum.Enum, type(None), type(...), ef.dtype,
    ef.device, ef.layout, ef.memory_format, ef.Generator,
)  # fmt: skip
_REMEDY = "move that code into a function under fx.wrap, or fix the value with concrete_args"


class TraceError(ValueError):
    """The traced code needs a value that is known only when it runs."""


class TracerBase:
    """Turns what is done to proxies into nodes of `graph`."""

    graph: Graph
    record_stack_traces = False
    proxy_buffer_attributes = False
    _ef_within: tuple[tuple[str, type], ...] = ()  # the paths and classes of the modules being called

    def create_node(
        self,
        kind: str,
        target: Target,
        args: Any,
        kwargs: Any,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """Add a node, whose arguments are already nodes and constants."""
        node = self.graph.create_node(kind, target, args, kwargs, name, type_expr)
        if self._ef_within:
            node.meta["nn_module_stack"] = OrderedDict((each[0], each) for each in self._ef_within)
        if self.record_stack_traces:
            frames = [
                each for each in traceback.extract_stack() if not each.filename.startswith(ef.__path__[0])
            ]
            node.stack_trace = "".join(traceback.format_list(frames))
        return node

    def proxy(self, node: Node) -> Proxy:
        """The proxy for a node."""
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: Any,
        kwargs: Any,
        name: str | None = None,
        type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:
        """Add a node for a call on proxies and values, and return its proxy."""
        node = self.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs), name, type_expr)
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Any:
        """A value as a node's argument."""
        if isinstance(a, Proxy):
            return a.node
        if isinstance(a, dict) and leaves_of(list(a), Proxy):
            raise TraceError("a traced value cannot be the key of a dict")
        if isinstance(a, (tuple, list, dict, slice)):
            return map_aggregate(a, self.create_arg)
        if isinstance(a, _CONSTANTS) or inspect.isroutine(a):
            return a
        if dataclasses.is_dataclass(a):
            fields = {each.name: getattr(a, each.name) for each in dataclasses.fields(a) if each.init}
            return self.create_node("call_function", type(a), (), self.create_arg(fields))
        raise NotImplementedError(
            f"a graph cannot hold an argument of type {type(a).__name__}; override Tracer.create_arg"
        )

    def to_bool(self, obj: Proxy) -> bool:
        """What `if obj` gives. It raises, unless it is overridden."""
        raise TraceError(f"symbolically traced variables cannot be used as inputs to control flow; {_REMEDY}")

    def iter(self, obj: Proxy) -> Iterator[Any]:
        """What `for each in obj` walks. It raises, unless it is overridden."""
        raise TraceError(f"Proxy object cannot be iterated, since its length is not known; {_REMEDY}")

    def keys(self, obj: Proxy) -> Any:
        """What `obj.keys()` gives."""
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """A tracer for proxies of the nodes of a graph that exists."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


@functools.lru_cache(256)
def _unpackings(code: CodeType) -> dict[int, int]:
    """How many names each `a, b = value` has, by its place in the code."""
    return {
        each.offset: each.argval for each in dis.get_instructions(code) if each.opname == "UNPACK_SEQUENCE"
    }


class Proxy:
    """The value of a node. Operators, methods and functions on it add nodes, and give their proxies."""

    __array_ufunc__ = None  # so that a NumPy number on the left leaves its operator to the proxy

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.tracer = tracer or GraphAppendingTracer(node.graph)
        self.node = node

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, name: str) -> Any:
        if name in ("node", "tracer") or (name.startswith("__") and not hasattr(ef.Tensor, name)):
            raise AttributeError(name)
        return Attribute(self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        count = _unpackings(frame.f_code).get(frame.f_lasti)
        return self.tracer.iter(self) if count is None else (self[index] for index in range(count))

    def __getitem__(self, index: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", operator.getitem, (self, index), {})

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def __len__(self) -> NoReturn:
        raise RuntimeError("'len' is not traced by default; call fx.wrap('len') at the top of the module")

    def keys(self) -> Any:
        """The tracer's `keys` of it."""
        return self.tracer.keys(self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        proxies = leaves_of((args, kwargs), Proxy)
        tracer = proxies[0].tracer
        if any(each.tracer.graph is not tracer.graph for each in proxies):
            raise RuntimeError(f"{func.__name__} got proxies of several graphs")
        if is_tensor_method_or_property(func):
            return tracer.create_proxy("call_method", func.__name__, tuple(args), kwargs or {})
        return tracer.create_proxy("call_function", func, tuple(args), kwargs or {})


def _add_operator(name: str, reflected: bool = False) -> None:
    def method(*operands: Any) -> Proxy:
        ordered = operands[::-1] if reflected else operands
        return operands[0].tracer.create_proxy("call_function", getattr(operator, name), ordered, {})

    setattr(Proxy, f"__{'r' * reflected}{name.rstrip('_')}__", method)


for _name in (*BINARY, *COMPARISONS, *UNARY, "abs", "setitem"):
    _add_operator(_name)
for _name in BINARY:
    _add_operator(_name, reflected=True)


class Attribute(Proxy):
    """`root.attr`. It becomes a node only if it is used otherwise than as a method."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer

    @functools.cached_property
    def node(self) -> Node:  # type: ignore[override]
        """The node that reads the attribute."""
        return self.tracer.create_proxy("call_function", getattr, (self.root, self.attr), {}).node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


class ParameterProxy(Proxy):
    """The proxy of a parameter whose shape counts as a constant."""

    def __init__(self, tracer: TracerBase, node: Node, name: str, param: ef.Tensor) -> None:
        super().__init__(node, tracer)
        self.name, self.param = name, param

    def __getattr__(self, name: str) -> Any:
        if name in ("dim", "ndim", "nelement", "numel", "shape", "size"):
            return getattr(self.param, name)
        return super().__getattr__(name)
