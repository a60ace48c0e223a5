"""Tensors on one memory with histories of their own: a `Function`'s output, and the input that it shows.

A view shares its base's history, which would leave the user's `backward` out after any write. A twin is a
base itself, and is told of each recorded write to the others.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.writes import record_write
from eagerflow._core.tape import Leaf, Node
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Memory, View, covers_storage
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import holds_anywhere
from eagerflow.autograd._engine import CustomNode, Pass
from eagerflow.autograd._regions import Partial

Family = weakref.WeakValueDictionary[int, Tensor]


class _Refusal(CustomNode):
    """Elements whose gradient could only go round a user's `backward`. Edges keep it from being pruned."""

    __slots__ = ("_label",)

    def __init__(self, spec: Spec, function: str, *edges: Node | None) -> None:
        super().__init__(spec, edges)
        self._label = function

    def _backward(self, gradient: Any, run: Pass) -> Sequence[Any]:
        if holds_anywhere(gradient.whole() if isinstance(gradient, Partial) else gradient):
            raise RuntimeError(
                f"an output of {self._label} shares its memory with another tensor, which was modified "
                f"inplace before its use, so the gradient would miss {self._label}.backward; "
                "return a clone() from forward, or write out of place"
            )
        return [None] * len(self._edges)


def _extent(memory: Memory) -> tuple[int, int]:
    return View(memory.storage, memory.spec, memory.offset).extent


class Twin:
    """A base's twin. `calls` names, by their order, the `Function` calls between it and the first base."""

    def __init__(self, base: Tensor, family: Family, calls: dict[float, str]) -> None:
        self.family, self.calls = family, calls
        family[id(base)], base._ef_twin = base, self

    def __bool__(self) -> bool:
        return len(self.family) > 1

    def leave(self, base: Tensor) -> None:
        del self.family[id(base)]
        base._ef_twin = None

    def tell_others(self, target: Tensor, base: Tensor, value: Node | None) -> None:
        window = target._ef_memory
        start, end = _extent(window)
        for other in list(self.family.values()):
            frame, calls = other._ef_memory, other._ef_twin.calls
            low, high = _extent(frame)
            apart = frame.storage is not window.storage or end <= low or high <= start
            if other is base or apart or type(other._ef_node) is Leaf:
                continue
            if (
                frame.spec.dtype is not window.spec.dtype
                or frame.spec.overlapping
                or start < low
                or high < end
            ):
                function = next(iter((calls | self.calls).values()), "a hook")
                other._ef_set_history(_Refusal(frame.spec, function, other._ef_node, value))
            elif value is not None and (missed := calls.keys() - self.calls.keys()):
                record_write(target, other, _Refusal(window.spec, calls[max(missed)], other._ef_node, value))
            else:
                record_write(target, other, value)


def attach(output: Tensor, source: Tensor | None, family: Family, call: dict[float, str]) -> None:
    """Tie a new output to the input `source` whose memory it shows, or else to other outputs in `family`.

    `call` is empty if the function's backward only watches.
    """
    memory, port = output._ef_memory, output._ef_node
    if source is not None:
        parent = source if source._base is None else source._base
        # Neither of these views can be written while recording, so an ordinary view serves.
        unwritable = memory.spec.overlapping or memory.spec.dtype is not parent.dtype
        if type(parent._ef_node) is Leaf or (unwritable and not call):
            output._base, output._ef_seen = parent, parent._ef_node
            return
        twin = Twin(parent, family, {}) if parent._ef_twin is None else parent._ef_twin
        family, call = twin.family, twin.calls | call
    base = output
    if not covers_storage(memory):
        whole = memory.spec.like((memory.storage.nbytes // memory.spec.dtype.itemsize,))
        base = on_memory(View(memory.storage, whole, 0))
        if memory.spec.overlapping:
            base._ef_node = _Refusal(whole, call[min(call)], port)
        else:
            record_write(output, base, port)
        output._base, output._ef_seen = base, base._ef_node
    Twin(base, family, call)
