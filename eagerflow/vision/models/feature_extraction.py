"""Models that return the values of chosen nodes, made by tracing."""

from __future__ import annotations

import inspect
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from eagerflow import fx, nn
from eagerflow.fx._members import copy_member, targets_of
from eagerflow.vision import ops

__all__ = [
    "DualGraphModule",
    "LeafModuleAwareTracer",
    "NodePathTracer",
    "create_feature_extractor",
    "get_graph_node_names",
]

_Wanted = Iterable[str] | Mapping[str, str] | None


class LeafModuleAwareTracer(fx.Tracer):
    """A tracer that does not enter instances of `leaf_modules` either."""

    def __init__(self, *args: Any, leaf_modules: Iterable[type] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.leaf_modules = tuple(leaf_modules)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, self.leaf_modules) or super().is_leaf_module(m, module_qualified_name)


class NodePathTracer(LeafModuleAwareTracer):
    """Names each node after the module that was running, in `node_to_qualname`. A repeat gets a number."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.node_to_qualname: dict[fx.Node, str] = {}
        self._ef_running = [""]
        self._ef_counts: Counter[str] = Counter()

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._ef_running.append(self.path_of_module(m))
        try:
            return super().call_module(m, forward, args, kwargs)
        finally:
            self._ef_running.pop()

    def create_proxy(self, kind: str, *args: Any, **kwargs: Any) -> fx.Proxy:
        proxy, path = super().create_proxy(kind, *args, **kwargs), self._ef_running[-1]
        path = path if kind == "call_module" else f"{path}.{proxy.node}".removeprefix(".")
        stem = re.sub(r"(?<=.)_\d+$", "", path)
        repeats = self._ef_counts[stem]
        self.node_to_qualname[proxy.node], self._ef_counts[stem] = (
            f"{stem}_{repeats}" if repeats else stem,
            repeats + 1,
        )
        return proxy


def _trace_both_modes(
    model: nn.Module, given: Mapping[str, Any] | None, quiet: bool, concrete_args: Any
) -> list[NodePathTracer]:
    """The tracers of a run in training and of one in evaluation. The model keeps its own modes."""
    layers = [each for each in vars(ops).values() if inspect.isclass(each) and issubclass(each, nn.Module)]
    options = dict(given or {})
    options["leaf_modules"] = [*layers, *options.get("leaf_modules", ())]
    options["autowrap_modules"] = (math, ops, *options.get("autowrap_modules", ()))
    modes = {module: module.training for module in model.modules()}
    tracers = [NodePathTracer(**options), NodePathTracer(**options)]
    try:
        for tracer, training in zip(tracers, (True, False)):
            model.train(training)
            tracer.trace(model, concrete_args)
    finally:
        model.train(modes[model])
        for module, training in modes.items():
            module.training = training
    train, evaluate = (list(tracer.node_to_qualname.values()) for tracer in tracers)
    if train != evaluate and not quiet:
        warnings.warn(
            "the model has other nodes in training than in evaluation; those that only one mode has go in "
            "train_return_nodes or eval_return_nodes",
            stacklevel=3,
        )
    return tracers


def get_graph_node_names(
    model: nn.Module,
    tracer_kwargs: Mapping[str, Any] | None = None,
    suppress_diff_warning: bool = False,
    concrete_args: dict[str, Any] | None = None,
) -> tuple[list[str], list[str]]:
    """The names that `create_feature_extractor` takes, in running order: for training, and for evaluation."""
    train, evaluate = _trace_both_modes(model, tracer_kwargs, suppress_diff_warning, concrete_args)
    return list(train.node_to_qualname.values()), list(evaluate.node_to_qualname.values())


class DualGraphModule(fx.GraphModule):
    """A module with one graph for training and one for evaluation."""

    def __init__(
        self, root: nn.Module, train_graph: fx.Graph, eval_graph: fx.Graph, class_name: str = "GraphModule"
    ) -> None:
        super().__init__(root, train_graph, class_name)
        for path in targets_of(eval_graph):
            copy_member(root, path, self, path)
        self.train_graph, self.eval_graph = train_graph, eval_graph
        self.graph = train_graph if self.training else eval_graph

    def train(self, mode: bool = True) -> Any:
        """Switch the mode, and with it the graph."""
        if self.graph is not (wanted := self.train_graph if mode else self.eval_graph):
            self.graph = wanted
        return super().train(mode)


def _returning(tracer: NodePathTracer, wanted: Any) -> fx.Graph:
    """The tracer's graph, cut down to what computes the wanted nodes."""
    graph, outputs = tracer.graph, {}
    for query, key in wanted.items() if isinstance(wanted, Mapping) else ((each, each) for each in wanted):
        fitting = [
            node for node, name in tracer.node_to_qualname.items() if f"{name}.".startswith(f"{query}.")
        ]
        if not fitting:
            raise ValueError(
                f"node: '{query}' is not present in model; get_graph_node_names lists those that are"
            )
        outputs[str(key)] = fitting[-1]
    for node in reversed(graph.nodes):
        if node in outputs.values():
            break
        if node.op != "placeholder":
            graph.erase_node(node)
    order = {node: position for position, node in enumerate(graph.nodes)}
    graph.output(dict(sorted(outputs.items(), key=lambda item: order[item[1]])))
    graph.eliminate_dead_code()
    return graph


def create_feature_extractor(
    model: nn.Module,
    return_nodes: _Wanted = None,
    train_return_nodes: _Wanted = None,
    eval_return_nodes: _Wanted = None,
    tracer_kwargs: Mapping[str, Any] | None = None,
    suppress_diff_warning: bool = False,
    concrete_args: dict[str, Any] | None = None,
) -> fx.GraphModule:
    """A module that shares the model's layers, and returns a dict of the values of some nodes.

    Give their names, or a dict from those to keys. A module's name means its last node.
    """
    if (train_return_nodes is None) != (eval_return_nodes is None) or (return_nodes is None) == (
        train_return_nodes is None
    ):
        raise ValueError(
            "create_feature_extractor: give return_nodes, or both train_return_nodes and eval_return_nodes"
        )
    wanted = (train_return_nodes, eval_return_nodes) if return_nodes is None else (return_nodes,) * 2
    train, evaluate = map(
        _returning, _trace_both_modes(model, tracer_kwargs, suppress_diff_warning, concrete_args), wanted
    )
    return DualGraphModule(model, train, evaluate, type(model).__name__)
