"""A list of nodes, in the order in which they run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from eagerflow import nn
from eagerflow.fx._codegen import PythonCode, Writer
from eagerflow.fx._names import Names, follow, hint_for
from eagerflow.fx.node import Node, Target, map_aggregate, map_arg

__all__ = ["Graph", "Node", "PythonCode", "map_arg"]


class _Nodes:
    """A view of a graph's nodes, which may be edited during a walk."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _walk(self, link: str) -> Iterator[Node]:
        node = root = self._graph._root
        while (node := getattr(node, link)) is not root:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk("_next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("_prev")

    def __len__(self) -> int:
        return self._graph._len


class _InsertPoint:
    """Moves the point at once, and back at the end of a `with` block."""

    def __init__(self, graph: Graph, insert: Callable[[Node], None]) -> None:
        self._graph, self._before, graph._insert = graph, graph._insert, insert

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        self._graph._insert = self._before


@dataclass(frozen=True)
class _Place:
    """A node in a pickle, where a chain of links would be too deep."""

    index: int


def _pickled(meta: dict[str, Any]) -> dict[str, Any]:
    """A pickle must open without the classes of the modules that were traced through."""
    return {key: value for key, value in meta.items() if key != "nn_module_stack"}


class Graph:
    """Nodes in order. New ones go at the end, or where `inserting_before` or `inserting_after` says."""

    def __init__(self, owning_module: Any = None, tracer_cls: type | None = None) -> None:
        self.owning_module, self._tracer_cls = owning_module, tracer_cls
        self._root = Node(self, "", "root", "", (), {})
        self._insert: Callable[[Node], None] = self._root.prepend
        self._names, self._len = Names(), 0
        self._edit_body: Callable[[list[str]], list[str]] | None = None

    @property
    def nodes(self) -> _Nodes:
        """The nodes, which can be counted, walked and reversed."""
        return _Nodes(self)

    def find_nodes(self, *, op: str, target: Target | None = None) -> list[Node]:
        """The nodes with this op and, if one is given, this target."""
        return [node for node in self.nodes if node.op == op and target in (None, node.target)]

    def output_node(self) -> Node:
        """The node that gives the result."""
        if not (found := self.find_nodes(op="output")):
            raise RuntimeError("the graph has no output yet; call graph.output(result)")
        return found[-1]

    def create_node(
        self,
        op: str,
        target: Target,
        args: Any = None,
        kwargs: Any = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """Add a node at the insertion point."""
        if not isinstance(args, tuple | None) or not isinstance(kwargs, dict | None):
            raise TypeError(
                f"create_node: expected a tuple of args and a dict of kwargs, got {args!r}, {kwargs!r}"
            )
        node = Node(self, self._names.fresh(name or hint_for(target)), op, target, (), {}, type_expr)
        self._insert(node)
        node._take(args or (), kwargs or {})
        self._len += 1
        return node

    def placeholder(
        self, name: str, type_expr: Any = None, default_value: Any = inspect.Parameter.empty
    ) -> Node:
        """Add an input."""
        args = () if default_value is inspect.Parameter.empty else (default_value,)
        return self.create_node("placeholder", name, args, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        """Add a read of what the module has at a dotted path."""
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(
        self, module_name: str, args: Any = None, kwargs: Any = None, type_expr: Any = None
    ) -> Node:
        """Add a call of the submodule at a dotted path."""
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def call_method(
        self, method_name: str, args: Any = None, kwargs: Any = None, type_expr: Any = None
    ) -> Node:
        """Add a call of a method of the first argument."""
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_function(
        self,
        the_function: Callable[..., Any],
        args: Any = None,
        kwargs: Any = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        """Add a call of a function."""
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Any, type_expr: Any = None) -> Node:
        """Add the return of a node, or of a nest of them."""
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Any] = lambda node: node) -> Node:
        """Add a copy of a node, whose inputs `arg_transform` turns into this graph's."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        copy = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        copy.meta = dict(node.meta)
        return copy

    def graph_copy(self, g: Graph, val_map: dict[Node, Any], return_output_node: bool = False) -> Any:
        """Copy the nodes of `g` that are not in `val_map`, and enter them there. Returns its result."""
        for node in list(g.nodes):
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def erase_node(self, to_erase: Node) -> None:
        """Remove a node that has no users."""
        if to_erase.graph is not self:
            raise RuntimeError(f"erase_node: {to_erase} belongs to another graph")
        if to_erase.users:
            raise RuntimeError(
                f"erase_node: {to_erase} is still used by {list(to_erase.users)}; replace those uses first"
            )
        if not to_erase._erased:
            to_erase._unlink()
            to_erase._take(*map_arg((to_erase.args, to_erase.kwargs), lambda each: None))
            to_erase._erased = True
            self._len -= 1

    def inserting_before(self, n: Node | None = None) -> _InsertPoint:
        """Put new nodes before `n`, or else first. In a `with` block, until its end."""
        return _InsertPoint(self, self._root.append if n is None else n.prepend)

    def inserting_after(self, n: Node | None = None) -> _InsertPoint:
        """Put each new node directly after `n`, or else last. In a `with` block, until its end."""
        return _InsertPoint(self, self._root.prepend if n is None else n.append)

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Remove the nodes that have neither a user nor an effect. Returns whether there were any."""
        self.lint()
        before = self._len
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._len < before

    def lint(self) -> None:
        """Raise unless names are unique, inputs come before their users and targets exist."""
        earlier: dict[str, Node] = {}
        for node in self.nodes:
            for each in node.all_input_nodes:
                if each.graph is not self:
                    raise RuntimeError(f"{node} uses {each}, which belongs to another graph; use node_copy")
                if earlier.get(each.name) is not each:
                    raise RuntimeError(f"{node} uses {each} before it has been defined; move one of them")
            if earlier.setdefault(node.name, node) is not node:
                raise RuntimeError(f"two nodes are named {node}")
            if self.owning_module is not None and node.op in ("get_attr", "call_module"):
                try:
                    found = follow(self.owning_module, node.target)
                except AttributeError as error:
                    raise RuntimeError(f"{node} refers to {node.target!r}, which the module lacks") from error
                if node.op == "call_module" and not isinstance(found, nn.Module):
                    raise RuntimeError(f"{node} calls {node.target!r}, which is not a module")

    def python_code(self, root_module: str) -> PythonCode:
        """The graph as a function `forward`, whose first parameter has this name."""
        return Writer(list(self.nodes), root_module).code(self._edit_body)

    def on_generate_code(self, make_transformer: Callable[[Any], Any]) -> AbstractContextManager[Any]:
        """Edit the lines of `forward` whenever it is generated: from now on, or in a `with` block.

        `make_transformer` takes the present editor or None, and gives a function from lines to lines.
        """
        before, restore = self._edit_body, ExitStack()
        self._edit_body = make_transformer(before)
        restore.callback(setattr, self, "_edit_body", before)
        return restore

    def print_tabular(self) -> None:
        """Print a row for each node."""
        header = ("opcode", "name", "target", "args", "kwargs")
        rows = [[str(each) for each in (n.op, n.name, n.target, n.args, n.kwargs)] for n in self.nodes]
        widths = [max(len(title) + 2, *map(len, [title, *cells])) for title, *cells in zip(header, *rows)]
        for row in (header, ["-" * width for width in widths], *rows):
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        graph = memo[id(self)] = Graph(tracer_cls=self._tracer_cls)
        graph._edit_body = self._edit_body
        for node in self.nodes:
            memo[id(node)] = graph.node_copy(node, lambda each: memo[id(each)])
        return graph

    def __getstate__(self) -> dict[str, Any]:
        places = {node: _Place(index) for index, node in enumerate(self.nodes)}
        rows = [
            (n.op, n.target, n.name, *map_arg((n.args, n.kwargs), places.get), _pickled(n.meta))
            for n in places
        ]
        return {"nodes": rows}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Graph.__init__(self)
        nodes = [self.create_node(op, target, name=name) for op, target, name, *_ in state["nodes"]]
        for node, (*_, args, kwargs, meta) in zip(nodes, state["nodes"]):
            node.meta = meta
            node._take(*map_aggregate((args, kwargs), lambda x: nodes[x.index] if type(x) is _Place else x))
