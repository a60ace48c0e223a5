"""Hands each tensor that the tape saves to a pair of hooks, and keeps what they make of it instead."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from eagerflow._core.memory.gate import save
from eagerflow._core.mode import Interpreter, local, switched
from eagerflow._core.tape import Node, OpNode
from eagerflow._core.values.tensor import Tensor, on_memory


class Packed(NamedTuple):
    value: Any
    node: Node | None


class Packer(Interpreter):
    rank = 25

    def __init__(self, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None:
        self.pack, self.unpack = pack, unpack

    def recorded(self, node: Any, results: Any) -> None:
        if type(node) is not OpNode:
            context = node.context
            context._ef_saved = [(self._packed(alias), history) for alias, history in context._ef_saved]
            context._ef_unpack = self._unpacked
        elif node._recipe.saves_tensors and "recompute" not in local.mode.entered:  # which saves nothing
            node._saved = partial(self._all_unpacked, [*map(self._packed, node._saved)])

    def _packed(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        with switched(grad_enabled=False):
            kept = self.pack(value)
        if type(kept) is Tensor and kept is not value and kept._ef_memory.storage is value._ef_memory.storage:
            kept = save(kept, value._ef_saver, None)  # a `detach()` stays as safe from writes as its source
        return Packed(kept, value._ef_node)

    def _unpacked(self, packed: Packed) -> Tensor:
        with switched(grad_enabled=False):
            value = self.unpack(packed.value)
        if not isinstance(value, Tensor):
            raise TypeError(
                f"saved_tensors_hooks: unpack_hook must return a Tensor, not {type(value).__name__}"
            )
        return on_memory(value._ef_memory, packed.node)

    def _all_unpacked(self, saved: list[Any], node: OpNode) -> list[Any]:
        return [self._unpacked(each) if type(each) is Packed else each for each in saved]
