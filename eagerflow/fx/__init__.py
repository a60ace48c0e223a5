"""Tracing a model's Python into a graph that can be edited, run node by node and turned back into Python."""

from eagerflow.fx import passes
from eagerflow.fx._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from eagerflow.fx.graph import Graph
from eagerflow.fx.graph_module import GraphModule
from eagerflow.fx.interpreter import Interpreter, Transformer
from eagerflow.fx.node import Node, has_side_effect, map_arg
from eagerflow.fx.proxy import Proxy
from eagerflow.fx.subgraph_rewriter import replace_pattern

__all__ = [
    "PH", "Graph", "GraphModule", "Interpreter", "Node", "Proxy", "Tracer", "Transformer", "has_side_effect",
    "map_arg", "replace_pattern", "symbolic_trace", "wrap",
]  # fmt: skip
