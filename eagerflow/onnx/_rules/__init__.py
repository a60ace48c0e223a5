"""How each op is said in ONNX. An op that has a composition needs no rule."""

from eagerflow.onnx._rules import images, layers, moves, pointwise, reductions, views
from eagerflow.onnx._rules.table import RULES

__all__ = ["RULES"]
