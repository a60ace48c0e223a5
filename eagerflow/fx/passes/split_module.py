"""Cutting a graph into modules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from eagerflow import nn
from eagerflow.fx._members import targets_of
from eagerflow.fx._names import follow
from eagerflow.fx.graph import Graph
from eagerflow.fx.graph_module import GraphModule
from eagerflow.fx.node import Node, map_arg

__all__ = ["split_module"]


def split_module(
    m: GraphModule,
    root_m: nn.Module,
    split_callback: Callable[[Node], Any],
    qualname_map: dict[str, str] | None = None,
    keep_original_order: bool = False,
) -> GraphModule:
    """A module that calls a child `submod_<k>` for the nodes to which `split_callback` gives each k.

    The parts run in the order of their first nodes wherever their dependencies allow, which satisfies
    `keep_original_order`. `qualname_map` is filled with each moved module's old path, under its new one.
    """
    parts: dict[str, list[Node]] = {}
    for node in m.graph.nodes:
        if node.op not in ("placeholder", "get_attr", "output"):
            parts.setdefault(f"submod_{split_callback(node)}", []).append(node)
    home = {node: name for name, nodes in parts.items() for node in nodes}
    inputs = {
        name: list(
            dict.fromkeys(each for node in nodes for each in node.all_input_nodes if home.get(each) != name)
        )
        for name, nodes in parts.items()
    }
    needs = {name: {home[each] for each in own if each in home} for name, own in inputs.items()}
    whole, members, outer = Graph(), {}, {}
    for node in m.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            outer[node] = whole.node_copy(node)
    while needs:
        if (name := next((name for name, own in needs.items() if not own & needs.keys()), None)) is None:
            raise RuntimeError(f"split_module: a cycle exists between the partitions {', '.join(needs)}")
        del needs[name]
        outputs = [node for node in parts[name] if any(home.get(user) != name for user in node.users)]
        members[name] = _module_of(m, parts[name], inputs[name], outputs)
        call = whole.call_module(name, tuple(outer[each] for each in inputs[name]))
        for at, node in enumerate(outputs):
            outer[node] = call if len(outputs) == 1 else whole.call_function(operator.getitem, (call, at))
        if qualname_map is not None:
            moved = (node.target for node in parts[name] if node.op == "call_module")
            qualname_map.update({f"{name}.{path.replace('.', '_')}": path for path in moved})
    whole.output(map_arg(m.graph.output_node().args[0], outer.__getitem__))
    return GraphModule({path: members.get(path) or follow(m, path) for path in targets_of(whole)}, whole)


def _module_of(m: GraphModule, nodes: list[Node], inputs: list[Node], outputs: list[Node]) -> GraphModule:
    graph = Graph()
    members: dict[str, nn.Module] = {}
    inner = {each: graph.placeholder(each.name) for each in inputs}
    for node in nodes:
        inner[node] = graph.node_copy(node, inner.__getitem__)
        if node.op == "call_module":
            inner[node].target = node.target.replace(".", "_")
            if members.setdefault(inner[node].target, follow(m, node.target)) is not follow(m, node.target):
                raise RuntimeError(f"split_module: two modules would be named {inner[node].target!r}")
    graph.output(inner[outputs[0]] if len(outputs) == 1 else tuple(inner[each] for each in outputs))
    return GraphModule(members, graph)
