"""Writing the public calls of one run into a graph.

As a function mode it sees the calls. As an interpreter it sees what each of them does, and the ops that
belong to none.
"""

from __future__ import annotations

import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, NamedTuple

from eagerflow._core.dispatch.writes import WriteOp, assign
from eagerflow._core.memory.gate import save
from eagerflow._core.mode import LIBRARY, Interpreter, current_mode, switched
from eagerflow._core.values.device import NoDataError, device, layout
from eagerflow._core.values.dtype import dtype
from eagerflow._core.values.spec import Size
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.create.from_data import as_instance
from eagerflow.fx._nests import leaves_of, map_aggregate
from eagerflow.fx.graph import Graph, Node
from eagerflow.jit._calls import attribute, guard, in_mode, layers_ops, length, run_op, run_op_into
from eagerflow.jit._symbols import Symbol, value_of
from eagerflow.jit._unseen import RECORDER, shown_to_recorders

PLAIN = (bool, int, float, complex, str, bytes, type(None), dtype, device, layout)
_READS, _FROM_HOST = ("read", "export"), ("from_array", "from_numpy")
_SIZES = ("shape", "size", "stride", "numel", "nelement", "nbytes", "storage_offset")
_OF_THE_TAPE = ("backward", "grad", "register_hook", "retain_grad")


class Step(NamedTuple):
    """One operation of the model's on sizes, and the line that it is on."""

    place: str
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    value: Any


@dataclass(eq=False)
class Outsider:
    """A tensor that was there before the run, or that no recorded call made."""

    node: Node
    tensor: Callable[[], Tensor | None]
    alias: Tensor
    is_new: bool  # whether the run made it from Python's or NumPy's data


class _Known(NamedTuple):
    tensor: Callable[[], Tensor | None]
    node: Node
    memory: Any


class Recorder(Interpreter):
    """`paths` name the module's tensors by their ids. After the run, `obstacle` says why the graph cannot
    take the model's place, if it cannot.
    """

    def __init__(self, paths: Mapping[int, str], scopes: Mapping[int, str]) -> None:
        self.graph, self.is_on = Graph(), False
        self.obstacle: str | None = None
        self.outsiders: list[Outsider] = []
        self.steps: list[Step] = []
        self._paths, self._scopes = paths, scopes
        self._known: dict[int, _Known] = {}
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()  # of inputs and results
        self._hosted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._outside: set[Any] = set()
        self._overwritten: dict[Any, tuple[Tensor, Tensor]] = {}  # by storages: each as it is, and as it was
        self._shaped_by_values: set[Node] = set()
        self._scalars: dict[Any, Node] = {}  # what is computed from shapes, once each
        self._has_read = False
        self._interpreters: set[str] = set()

    @contextmanager
    def recording(self) -> Iterator[None]:
        mode = current_mode()
        self._interpreters = {RECORDER, "autocast", *mode.entered}
        changes = {RECORDER: self, "function_modes": (*mode.function_modes, self), "reuse": False}
        try:
            with shown_to_recorders(), switched(**changes):
                self.is_on = True
                yield
        finally:
            self.is_on = False

    @contextmanager
    def _off(self) -> Iterator[None]:
        was_on, self.is_on = self.is_on, False
        try:
            yield
        finally:
            self.is_on = was_on

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """A call that failed on these values or sizes might not fail on others."""
        try:
            yield
        except (RuntimeError, IndexError) as error:
            if not isinstance(error, NotImplementedError):
                self.refuse("it goes on after a tensor function has raised")
            raise

    def is_written(self, outsider: Outsider) -> bool:
        return outsider.alias._ef_memory.storage in self._overwritten

    def undo_writes(self) -> None:
        with switched(grad_enabled=False):
            for target, before in self._overwritten.values():
                assign(target, before)
        for each in self.outsiders:
            if (tensor := each.tensor()) is not None and tensor._ef_memory is not each.alias._ef_memory:
                self.refuse("it gives one of its tensors other memory or another shape")

    def _keep(self, target: Tensor) -> None:
        """Before the first write to an outsider's storage."""
        storage = target._ef_memory.storage
        if storage not in self._overwritten and storage in self._outside:
            self._overwritten[storage] = on_memory(storage), save(on_memory(storage), "a trace", None)

    def refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or (f"{reason} ({place()})" if self.is_on else reason)

    # Tensors

    def add_input(self, tensor: Tensor, name: str) -> Node:
        self._note(tensor, node := self.graph.placeholder(name))
        return node

    def has_used(self, tensor: Tensor) -> bool:
        return self._find(tensor) is not None

    def _note(self, tensor: Tensor, node: Node, is_own: bool = True) -> None:
        memory = tensor._ef_memory
        self._known[id(tensor)] = _Known(weakref.ref(tensor), node, memory)
        node.meta.setdefault("shape", memory.spec.shape)
        if is_own:
            self._storages.add(memory.storage)

    def _find(self, tensor: Tensor) -> _Known | None:
        known = self._known.get(id(tensor))
        return known if known is not None and known.tensor() is tensor else None

    def _node_of(self, tensor: Tensor) -> Node:
        memory = tensor._ef_memory
        if (known := self._find(tensor)) is not None:
            if known.memory is not memory:
                self.refuse("it assigns to a tensor's data")
            return known.node
        path = self._paths.get(id(tensor))
        if path is None and memory.storage in self._storages:
            self.refuse("it reaches a result's memory by another way than a tensor function")
        node = self.graph.get_attr(path or f"_tensor_constant{len(self.outsiders)}")
        self.outsiders.append(
            Outsider(node, weakref.ref(tensor), on_memory(memory), memory.storage in self._hosted)
        )
        self._outside.add(memory.storage)
        self._note(tensor, node, is_own=False)
        return node

    def argument(self, value: Any) -> Any:
        """With nodes in place of tensors and symbols."""
        if type(value) is Symbol:
            return value.node if value.recorder is self else value.value
        if isinstance(value, Tensor):
            return self._node_of(value)
        if type(value) is Size and leaves_of(value, Symbol):
            return self._scalar("call_function", Size, tuple(map(self.argument, value)))
        if isinstance(value, (tuple, list)):
            return _like(value, map(self.argument, value))
        if isinstance(value, (dict, slice)):
            return map_aggregate(value, self.argument)
        return value

    # Calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        getter = getattr(getattr(func, "__self__", None), "fget", None)
        name = getattr(getter or func, "__name__", "")
        if not self.is_on:
            return func(*args, **(kwargs or {}))
        if name in _OF_THE_TAPE:
            self.refuse(f"it calls {name}")
        if getter is not None:
            return self.call("call_function", attribute, lambda tensor, _: func(tensor), (*args, name), {})
        if not hasattr(Tensor, name) or getattr(Tensor, name) is not func:
            return self.call("call_function", func, func, args, kwargs or {})
        if name == "__iter__" and args[0]._ef_memory.spec.ndim:
            return iter(self.call("call_method", "unbind", lambda tensor: tuple(tensor), args, {}))
        if name == "__deepcopy__":
            return self.call("call_method", "clone", lambda tensor: func(*args), args[:1], {})
        if name == "__getitem__":
            return self.call("call_function", operator.getitem, func, args, {})
        return self.call("call_method", name, func, args, kwargs or {})

    def call_python(self, apply: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An `autograd.Function` is one node, since its gradient is not that of its ops."""

        if apply.__self__._ef_only_watches:
            self.refuse("a module in it has a backward hook")
        return self.call("call_function", apply, apply, args, kwargs, python=apply.__self__.__name__)

    def call(self, op: str, target: Any, run: Callable[..., Any], args: Any, kwargs: Any, **meta: str) -> Any:
        given = self.argument(tuple(args)), self.argument(kwargs)
        args, kwargs = _concrete(tuple(args)), _concrete(kwargs)
        tensors = leaves_of((args, kwargs), Tensor)
        with self._noting_failure(), self._off():
            self._has_read = False
            result = run(*args, **kwargs)
            result = tuple(result) if isinstance(result, GeneratorType) else result
            has_read, gives_tensors = self._has_read, bool(leaves_of(result, Tensor))
            varies = has_read and gives_tensors and _needs_values(run, args, kwargs)
        for tensor in tensors:  # in-place methods may give one other memory
            self._known[id(tensor)] = self._known[id(tensor)]._replace(memory=tensor._ef_memory)
        node = self._add(op, target, *given)
        node.meta |= meta
        if varies:
            self._shaped_by_values.add(node)
        if has_read and not gives_tensors and result is not None:
            self.refuse("it reads a tensor's values on the host")
            return result
        return self._result(result, node, tensors)

    def _add(self, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        mode = current_mode()
        for name in mode.entered.keys() - self._interpreters:
            if type(mode.entered[name]).process is not Interpreter.process:
                self.refuse(f"part of it runs under {name}")
        changes: dict[str, Any] = {} if mode.grad_enabled else {"grad_enabled": False}
        if mode.default_device is not None:
            changes["default_device"] = mode.default_device
        changes["autocast"] = mode.autocast and mode.autocast.halves
        node = self._create(op, target, args, kwargs)
        node.meta |= {"mode": changes, "scope": self._scope(), "call": getattr(target, "__name__", target)}
        return node

    def _create(self, op: str, target: Any, args: tuple[Any, ...], kwargs: Any = None) -> Node:
        node = self.graph.create_node(op, target, args, kwargs)
        if not self._shaped_by_values.isdisjoint(node.all_input_nodes):
            self._shaped_by_values.add(node)
        return node

    def _result(self, result: Any, node: Node, arguments: Sequence[Tensor]) -> Any:
        if isinstance(result, Tensor):
            if any(result is each for each in arguments):
                result = self._anew(result, node)
            storage = result._ef_memory.storage
            is_view = any(storage is each._ef_memory.storage for each in arguments)
            self._note(result, node, is_own=not is_view)
        elif isinstance(result, (tuple, list)):
            if not hasattr(result, "_fields"):
                self._guard(self._create("call_function", length, (node,)), len(result), "a count of results")
            parts = (self._create("call_function", operator.getitem, (node, at)) for at in range(len(result)))
            return _like(result, [self._result(each, part, arguments) for each, part in zip(result, parts)])
        elif type(result) in (int, float):
            return Symbol(self, node, result)
        elif not isinstance(result, PLAIN):
            self.refuse(f"it takes a {type(result).__name__} from a tensor")
        elif result is not None:
            self._guard(node, result, f"the result of {node.name}")
        return result

    def _anew(self, argument: Tensor, node: Node) -> Tensor:
        """What `contiguous` or `to` gave back may be a copy for other inputs, so it gets its own node."""
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        is_in_place = name.startswith("__i") if name.startswith("__") else name.endswith("_")
        if is_in_place or node.kwargs.get("out") is not None:
            return argument
        with self._off(), switched(grad_enabled=True, subclasses_see=False):
            return as_instance(argument, Tensor if argument._ef_is_parameter else type(argument))

    def process(self, call: Any) -> Any:
        op, name = call.op, call.op.name

        def run(name: str, *arguments: Any) -> Any:
            call.arguments[:] = arguments
            for at in op.written(arguments):
                self._keep(arguments[at])
            return call.proceed()

        if not self.is_on:
            self._has_read |= name in _READS
            return run(name, *call.arguments)
        if name in layers_ops():
            function = run_op_into if isinstance(op, WriteOp) else run_op
            return self.call("call_function", function, run, (name, *call.arguments), {})
        if name in _READS:
            self.refuse("it reads a tensor's values on the host")
        elif name not in ("identity", *_FROM_HOST):
            self.refuse(f"it runs {name} outside of any tensor function")
        self.argument(call.arguments)  # so that its writes are undone
        with self._off():
            result = run(name, *_concrete(call.arguments))
        if name in _FROM_HOST:
            self._hosted.add(result._ef_memory.storage)
        return result

    def _scope(self) -> str:
        """The path of the innermost module whose `forward` is running."""
        frame: Any = sys._getframe()
        while frame is not None:
            owner = frame.f_locals.get("self") if frame.f_code.co_name == "forward" else None
            if id(owner) in self._scopes:
                return self._scopes[id(owner)]
            frame = frame.f_back
        return ""

    # Sizes

    def fact(self, tensor: Tensor, name: str, args: tuple[Any, ...] | None, answer: Any) -> Any:
        """What a tensor's attribute, or with `args` its method, gives the model."""
        if name == "grad":
            self.refuse("it reads a gradient")
        if name == "grad" or (self._find(tensor) is None and id(tensor) not in self._paths):
            return answer
        source, spec = self._node_of(tensor), tensor._ef_memory.spec

        def read(name: str, args: tuple[Any, ...] | None = None) -> Node:
            if args is None:
                return self._scalar("call_function", attribute, source, name, of=spec)
            return self._scalar("call_method", name, source, *self.argument(args), of=spec)

        if name not in _SIZES:
            self._guard(read(name, args), answer, f"a tensor's {name}", of_sizes=False)
            return answer
        if not isinstance(answer, tuple):
            return Symbol(self, read(name, args), answer)
        self._guard(read("ndim"), spec.ndim, "a tensor's ndim", of_sizes=False)
        method = "stride" if name == "stride" else "size"
        return type(answer)(Symbol(self, read(method, (at,)), each) for at, each in enumerate(answer))

    def _scalar(self, op: str, target: Any, *args: Any, of: Any = None) -> Node:
        """`of` is the spec that is read, which an in-place method may change."""
        key = op, target, args, tuple(map(type, args)), of
        if key not in self._scalars:
            self._scalars[key] = self._create(op, target, args)
        return self._scalars[key]

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        values = tuple(map(value_of, operands))
        value = function(*values)
        if not self.is_on:
            return value
        self.steps.append(Step(place(), function, values, value))
        return Symbol(self, self._scalar("call_function", function, *self.argument(operands)), value)

    def compare(self, function: Callable[..., Any], left: Any, right: Any) -> Any:
        outcome = self.compute(function, left, right)
        if self.is_on:
            self._guard(outcome.node, outcome.value, "a comparison of sizes")
        return value_of(outcome)

    def pin(self, symbol: Symbol) -> Any:
        if self.is_on:
            self._guard(symbol.node, symbol.value, "a size that Python uses")
        return symbol.value

    def _guard(self, node: Node, value: Any, what: str, of_sizes: bool = True) -> None:
        if of_sizes and node in self._shaped_by_values:
            self.refuse("it decides by a size that depends on a tensor's values")
        if not any(each.target is guard for each in node.users):
            self._create("call_function", guard, (node, value, f"{what} ({place()})"))

    # The end

    def finish(self, outputs: Sequence[Any]) -> None:
        """`outputs` have been through `argument`. Calls come to state the mode that they were made in."""
        self.graph.output(tuple(outputs))
        scalars = set(self._scalars.values())
        self.graph.eliminate_dead_code(
            lambda node: node not in scalars and ("mode" in node.meta or node.target is not operator.getitem)
        )
        calls = [node for node in self.graph.nodes if "mode" in node.meta]
        casts = any(node.meta["mode"]["autocast"] for node in calls)
        for node in calls:
            changes = node.meta.pop("mode")
            if not casts:
                del changes["autocast"]
            if changes:
                function = getattr(Tensor, node.target) if node.op == "call_method" else node.target
                node.op, node.target, node.args = "call_function", in_mode, (changes, function, *node.args)


def _like(sequence: Any, items: Any) -> Any:
    if hasattr(sequence, "_make"):
        return sequence._make(items)
    return list(items) if isinstance(sequence, list) else (Size if type(sequence) is Size else tuple)(items)


def _concrete(value: Any) -> Any:
    return map_aggregate(value, value_of) if leaves_of(value, Symbol) else value


def _needs_values(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """Whether the shape of its result does."""

    def hollow(value: Any) -> Any:
        return value.detach().to("meta") if isinstance(value, Tensor) else value

    try:
        with switched(function_modes=(), **dict.fromkeys(current_mode().entered)):
            function(*map_aggregate(args, hollow), **map_aggregate(kwargs, hollow))
    except (NoDataError, RuntimeError, TypeError, ValueError):
        return True
    return False


def place() -> str:
    """The line that is running, outside the library."""
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(LIBRARY):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
