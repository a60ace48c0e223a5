"""Rewrites for inference."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from eagerflow import nn
from eagerflow.fx._symbolic_trace import symbolic_trace
from eagerflow.fx.graph_module import GraphModule
from eagerflow.fx.node import Node
from eagerflow.nn.utils.fusion import fuse_conv_bn_eval

__all__ = ["fuse", "matches_module_pattern", "remove_dropout", "replace_node_module"]

_FOLDED = (nn.Conv1d, nn.BatchNorm1d), (nn.Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d)


def matches_module_pattern(pattern: Iterable[type], node: Node, modules: dict[str, Any]) -> bool:
    """Whether the node's first argument, and then the node, call modules of exactly these two classes."""
    return bool(node.args) and all(
        isinstance(each, Node) and each.op == "call_module" and type(modules.get(each.target)) is kind
        for kind, each in zip(pattern, (node.args[0], node))
    )


def replace_node_module(node: Node, modules: dict[str, Any], new_module: nn.Module) -> None:
    """Put another module where the node's is, in its parent and in `modules`."""
    parent, _, name = node.target.rpartition(".")
    modules[node.target] = new_module
    setattr(modules[parent], name, new_module)


def _serves_one_user(call: Node) -> bool:
    named = (each for each in call.graph.nodes if each.op in ("call_module", "get_attr") and each is not call)
    return len(call.users) == 1 and not any(f"{each.target}.".startswith(f"{call.target}.") for each in named)


def fuse(model: nn.Module, inplace: bool = False, no_trace: bool = False) -> GraphModule:
    """A model in eval mode, with batch norms folded into the convolutions that serve them alone."""
    model = model if inplace else copy.deepcopy(model)
    traced = model if no_trace and isinstance(model, GraphModule) else symbolic_trace(model)
    modules, graph = dict(traced.named_modules()), copy.deepcopy(traced.graph)
    for pattern in _FOLDED:
        for norm in (each for each in graph.nodes if matches_module_pattern(pattern, each, modules)):
            if _serves_one_user(layer := norm.args[0]) and modules[norm.target].track_running_stats:
                folded = fuse_conv_bn_eval(modules[layer.target], modules[norm.target])
                replace_node_module(layer, modules, folded)
                norm.replace_all_uses_with(layer)
                graph.erase_node(norm)
    return GraphModule(traced, graph)


def remove_dropout(model: nn.Module) -> GraphModule:
    """The model without its `nn.Dropout` layers."""
    traced = symbolic_trace(model)
    for node in traced.graph.find_nodes(op="call_module"):
        if isinstance(traced.get_submodule(node.target), nn.Dropout):
            node.replace_all_uses_with(node.all_input_nodes[0])
            traced.graph.erase_node(node)
    return GraphModule(traced, traced.graph)
