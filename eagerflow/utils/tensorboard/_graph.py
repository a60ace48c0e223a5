"""A model's trace as a `GraphDef` message, whose names nest as its modules do."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import eagerflow as ef


def traced_graph(model: Any, inputs: Any, strict: bool) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit.trace: the model's Python will run")  # it is only drawn
        trace = ef.jit.trace(model, () if inputs is None else inputs, check_trace=False, strict=strict)
    return trace.graph


def _folder(model: Any, path: str) -> str:
    """Such as `ResNet/Sequential[layer1]/Conv2d[0]`."""
    parts = [getattr(model, "original_name", None) or getattr(model, "__name__", type(model).__name__)]
    for name in filter(None, path.split(".")):
        model = getattr(model, name, None)
        parts.append(f"{type(model).__name__}[{name}]")
    return "/".join(parts)


def _node(name: str, op: str, inputs: list[str], shape: Any) -> dict[int, Any]:
    shapes = [] if shape is None else [{2: [{1: size} for size in shape]}]
    return {1: name, 2: op, 3: inputs, 5: {1: "_output_shapes", 2: {1: {7: shapes}}}}


def graph_def(model: Any, graph: Any) -> dict[int, Any]:
    """What computes tensors is drawn; sizes and guards are left out."""
    names: dict[Any, str] = {}
    nodes = []
    for node in graph.nodes:
        shape, inputs = (
            node.meta.get("shape"),
            [names[each] for each in node.all_input_nodes if each in names],
        )
        if node.op == "output":
            for at, each in enumerate(each for each in node.all_input_nodes if each in names):
                nodes.append(_node(f"output/output_{at}", "Output", [names[each]], each.meta.get("shape")))
        elif node.op == "placeholder":
            nodes.append(_node(names.setdefault(node, f"input/{node.name}"), "Input", [], shape))
        elif node.op == "get_attr":
            path, _, name = node.target.rpartition(".")
            nodes.append(
                _node(names.setdefault(node, f"{_folder(model, path)}/{name}"), "Parameter", [], shape)
            )
        elif "call" in node.meta:
            names[node] = f"{_folder(model, node.meta.get('scope', ''))}/{node.name}"
            nodes.append(_node(names[node], node.meta["call"], inputs, shape))
        elif node.target is operator.getitem and inputs:  # one of several results
            names[node] = inputs[0]
    return {1: nodes, 4: {1: 22}}
