"""Running a graph node by node, on values or on proxies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eagerflow import nn
from eagerflow.fx._codegen import last_uses
from eagerflow.fx._names import follow
from eagerflow.fx._symbolic_trace import Tracer
from eagerflow.fx.graph import Graph
from eagerflow.fx.graph_module import GraphModule
from eagerflow.fx.node import Node, map_arg

__all__ = ["Interpreter", "Transformer"]


class Interpreter:
    """Runs a module's graph. Override `run_node`, or the method that is named after a node's `op`."""

    def __init__(
        self, module: nn.Module, garbage_collect_values: bool = True, graph: Graph | None = None
    ) -> None:
        self.module, self.graph = module, module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, Any] = {}
        self.args_iter: Iterator[Any] = iter(())

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None) -> Any:
        """The graph's result. The nodes in `initial_env` have those values, and are not run."""
        self.env, self.args_iter = {} if initial_env is None else initial_env, iter(args)
        for node, ending in last_uses(list(self.graph.nodes)).items():
            if node not in self.env:
                self.env[node] = self.run_node(node)
            if node.op == "output":
                return self.env[node]
            for each in ending if self.garbage_collect_values else ():
                del self.env[each]
        return None

    def boxed_run(self, args_list: list[Any]) -> Any:
        """`run` on a list with a value for each input. It is emptied, so that each can be freed early."""
        inputs = self.graph.find_nodes(op="placeholder")
        if len(args_list) != len(inputs):
            raise RuntimeError(f"Interpreter.boxed_run: expected {len(inputs)} values, got {len(args_list)}")
        given = dict(zip(inputs, args_list))
        args_list.clear()
        return self.run(initial_env=given)

    def run_node(self, n: Node) -> Any:
        """One node's value."""
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def placeholder(self, target: Any, args: Any, kwargs: Any) -> Any:
        """The next argument of `run`, or the default."""
        if target.startswith("*"):
            return {} if target.startswith("**") else list(self.args_iter)
        for values in (self.args_iter, args):
            for value in values:
                return value
        raise RuntimeError(f"Interpreter.run: no argument was given for the input {target!r}")

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        """The module's attribute."""
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        """The function's result."""
        return target(*args, **kwargs)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        """The result of the first argument's method."""
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        """The submodule's result."""
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Any, args: Any, kwargs: Any) -> Any:
        """What the graph returns."""
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        """What the module has at a dotted path."""
        return follow(self.module, target)

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A node's arguments, with values in place of nodes."""
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        """Some of the arguments of `n`, with values in place of nodes."""

        def value(node: Node) -> Any:
            if node not in self.env:
                raise RuntimeError(f"{n} uses {node}, which has no value yet; Graph.lint() says why")
            return self.env[node]

        return map_arg(args, value)


class Transformer(Interpreter):
    """An interpreter whose values are proxies, so that running it writes a new graph."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.tracer = Tracer()
        self.tracer.root, self.tracer.graph = module, Graph()
        self.new_graph = self.tracer.graph

    def placeholder(self, target: Any, args: Any, kwargs: Any) -> Any:
        """An input of the new graph."""
        return self.tracer.create_proxy("placeholder", target, args, kwargs)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        """A read of the attribute in the new graph."""
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        """A call of the function in the new graph."""
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        """A call of the submodule in the new graph."""
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        """The module with the new graph."""
        self.new_graph.output(self.tracer.create_arg(self.run()))
        return GraphModule(self.module, self.new_graph)
