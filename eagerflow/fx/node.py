"""One step of a graph, and walks over nested arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import eagerflow as ef
from eagerflow.fx._names import follow, shown
from eagerflow.fx._nests import leaves_of, map_aggregate, rebuilt
from eagerflow.fx.immutable_collections import immutable_dict, immutable_list

if TYPE_CHECKING:
    from eagerflow.fx.graph import Graph

__all__ = ["Argument", "Node", "Target", "has_side_effect", "map_aggregate", "map_arg"]

Target: TypeAlias = Callable[..., Any] | str
Argument: TypeAlias = Any

_OPS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
_WITH_EFFECTS = {ef._assert, operator.setitem, operator.iadd, operator.isub, operator.imul, operator.itruediv}
_RANDOM = (
    "bernoulli", "multinomial", "normal", "poisson", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm",
)  # fmt: skip


def has_side_effect(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a function whose calls are never dead code."""
    _WITH_EFFECTS.add(fn)
    return fn


def map_arg(a: Any, fn: Callable[[Node], Any]) -> Any:
    """`map_aggregate`, with `fn` applied to nodes alone."""
    return map_aggregate(a, lambda each: fn(each) if isinstance(each, Node) else each)


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_described(item)}' for key, item in value.items())}}}"
    if isinstance(value, (tuple, list)):
        items = ", ".join(map(_described, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return f"%{value}" if isinstance(value, Node) else str(value)


class Node:
    """An input, a read of an attribute, a call or the output; `op` says which. `Graph` makes them."""

    def __init__(
        self, graph: Graph, name: str, op: str, target: Any, args: Any, kwargs: Any, return_type: Any = None
    ) -> None:
        if op not in (*_OPS, "root"):
            raise ValueError(f"Node: op should be one of {_OPS}, got {op!r}")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            wanted = "a function" if op == "call_function" else "a string"
            raise ValueError(f"Node: the target of {op} should be {wanted}, got {target!r}")
        self.graph, self.name, self.op, self.target, self.type = graph, name, op, target, return_type
        self.meta: dict[str, Any] = {}
        self.users: dict[Node, None] = {}
        self._input_nodes: dict[Node, None] = {}
        self._prev = self._next = self
        self._erased = False
        self._take(args, kwargs)

    def _take(self, args: Any, kwargs: Any) -> None:
        frozen = rebuilt((tuple(args), dict(kwargs)), lambda each: each, immutable_list, immutable_dict)
        self._args, self._kwargs = frozen
        for each in self._input_nodes:
            del each.users[self]
        self._input_nodes = dict.fromkeys(leaves_of(frozen, Node))
        for each in self._input_nodes:
            each.users[self] = None

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments. Assigning to them keeps `users` right."""
        return self._args

    @args.setter
    def args(self, args: Any) -> None:
        self._take(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: Any) -> None:
        self._take(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        """The nodes among the arguments."""
        return list(self._input_nodes)

    @property
    def next(self) -> Node:
        """The node after this one. The last is followed by one whose `op` is "root"."""
        return self._next

    @property
    def prev(self) -> Node:
        """The node before this one."""
        return self._prev

    @property
    def stack_trace(self) -> str | None:
        """Where it was traced, if the tracer's `record_stack_traces` was set."""
        return self.meta.get("stack_trace")

    @stack_trace.setter
    def stack_trace(self, trace: str | None) -> None:
        self.meta["stack_trace"] = trace

    def _unlink(self) -> None:
        """Its own links stay, so that a walk that stands on it can go on."""
        self._prev._next, self._next._prev = self._next, self._prev

    def prepend(self, x: Node) -> None:
        """Move `x` to just before this node."""
        if x.graph is not self.graph or self._erased or x._erased:
            raise RuntimeError(f"cannot move {x} beside {self}: both must be in one graph; use node_copy")
        if x is not self:
            x._unlink()
            x._prev, x._next = self._prev, self
            self._prev._next = self._prev = x

    def append(self, x: Node) -> None:
        """Move `x` to just after this node."""
        self._next.prepend(x)

    def update_arg(self, idx: int, arg: Any) -> None:
        """Replace one positional argument."""
        args = list(self._args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Any) -> None:
        """Add a positional argument before the one at `idx`."""
        self.args = (*self._args[:idx], arg, *self._args[idx:])

    def update_kwarg(self, key: str, arg: Any) -> None:
        """Set one keyword argument."""
        self.kwargs = {**self._kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Any) -> None:
        """Use `new_input` wherever this node uses `old_input`."""
        self._take(
            *map_arg((self._args, self._kwargs), lambda each: new_input if each is old_input else each)
        )

    def replace_all_uses_with(
        self,
        replace_with: Any,
        delete_user_cb: Callable[[Node], bool] | None = None,
        *,
        propagate_meta: bool = False,
    ) -> list[Node]:
        """Make this node's users, or those that the callback accepts, use another. Returns them."""
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = list(filter(delete_user_cb, list(self.users)))
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def _follows(self, other: Node) -> bool:
        while other is not self and other.op != "root":
            other = other._next
        return other is self

    def is_impure(self, impure_random: bool = True) -> bool:
        """Whether it must run even if its value is not used."""
        if self.op in ("placeholder", "output", "get_attr"):
            return self.op != "get_attr"
        overwrites = self._kwargs.get("inplace")
        if self.op == "call_module":
            owner = self.graph.owning_module
            module = None if owner is None else follow(owner, self.target)
            if getattr(module, "_is_impure", False):
                return True
            overwrites = getattr(module, "inplace", False)
        else:
            name = self.target if self.op == "call_method" else getattr(self.target, "__name__", "")
            writes = (
                name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_", "not_", "is_")
            )
            if writes or name in ("__setitem__", "backward") or self._kwargs.get("out") is not None:
                return True
            if self.target in _WITH_EFFECTS or (impure_random and name in _RANDOM):
                return True
        readers = (user for each in self.all_input_nodes[:1] for user in each.users if user is not self)
        return overwrites is True and any(reader._follows(self) for reader in readers)

    def format_node(self) -> str:
        """Its line of the printed graph."""
        if self.op == "output":
            return f"return {self._args[0]}"
        kind = "" if self.type is None else f"{shown(self.type)} ".removeprefix("builtins.")
        line = f"%{self.name} : {kind}[num_users={len(self.users)}] = {self.op}[target={shown(self.target)}]"
        if self.op in ("placeholder", "get_attr"):
            return line + (f"(default={self._args[0]})" if self._args else "")
        return f"{line}(args = {_described(self._args)}, kwargs = {_described(self._kwargs)})"

    def __repr__(self) -> str:
        return self.name
