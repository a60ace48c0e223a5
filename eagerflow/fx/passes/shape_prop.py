"""Running a graph to learn each node's shape and dtype."""

from __future__ import annotations

from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow.fx._nests import leaves_of
from eagerflow.fx.interpreter import Interpreter
from eagerflow.fx.node import Node, map_aggregate

__all__ = ["ShapeProp", "TensorMetadata"]


class TensorMetadata(NamedTuple):
    """A tensor but for its values. `memory_format` is None unless it is contiguous in one."""

    shape: ef.Size
    dtype: ef.dtype
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: Any
    is_quantized: bool
    qparams: dict[str, Any]


def _extract_tensor_metadata(result: Any) -> Any:
    if not isinstance(result, ef.Tensor):
        return result
    formats = (ef.contiguous_format, ef.channels_last, ef.channels_last_3d)
    layout = next((each for each in formats if result.is_contiguous(memory_format=each)), None)
    return TensorMetadata(
        result.shape, result.dtype, result.requires_grad, result.stride(), layout, False, {}
    )


class ShapeProp(Interpreter):
    """Gives each node `meta["type"]` and, if its value holds tensors, `meta["tensor_meta"]`."""

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if leaves_of(result, ef.Tensor):
            n.meta["tensor_meta"] = map_aggregate(result, _extract_tensor_metadata)
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: Any) -> Any:
        """Run the graph on these inputs, and return its result."""
        return self.run(*args)
