"""A stretch of the tape whose saved values are dropped, and made again by running its function twice."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eagerflow._core.gate import duplicate, make_plain, save
from eagerflow._core.mode import local, switched
from eagerflow._core.storage import Memory, Storage, kind_of_views
from eagerflow._core.tape import Leaf, Node, OpNode
from eagerflow._core.tensor import Tensor, on_memory

_CHANGED = (
    "checkpoint: the function recorded other ops or shapes when it ran again; "
    "it must do the same on every call with the same arguments"
)


def _region(memory: Memory) -> tuple[Any, ...]:
    spec = memory.spec
    return memory.storage, kind_of_views(memory), memory.offset, spec.shape, spec.strides, spec.dtype


class _Run:
    """Watches one run of the function, and lists the nodes that save tensors."""

    replays = False  # whether its random numbers are those of an earlier run

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.nodes: list[OpNode] = []

    def made(self, results: Sequence[Tensor | None], node: OpNode | None) -> None:
        if node is not None and node._recipe.saves_tensors:
            self.nodes.append(node)


class _FirstRun(_Run):
    """Saves what the function reads and writes of tensors from outside."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.own: weakref.WeakSet[Storage] = weakref.WeakSet()

    def made(self, results: Sequence[Tensor | None], node: OpNode | None) -> None:
        super().made(results, node)
        self.own.update(each._memory.storage for each in results if each is not None)

    def draw(self, reserve: Callable[[], tuple[int, int]]) -> tuple[int, int]:
        """Each draw is noted, since other threads may draw from the same generator in between."""
        self.segment.draws.append(reserve())
        return self.segment.draws[-1]

    def before(self, arguments: list[Any], written: Sequence[int]) -> list[Any]:
        segment = self.segment
        for position, tensor in enumerate(arguments):
            if isinstance(tensor, Tensor):
                storage = tensor._memory.storage
                if storage in self.own or storage in segment.written:
                    continue
                if position in written:
                    segment.written[storage] = save(on_memory(storage), "checkpoint", None)
                elif _region(tensor._memory) not in segment.read:
                    segment.read[_region(tensor._memory)] = save(tensor, "checkpoint", None)
                owner = tensor if tensor._base is None else tensor._base
                segment.owners[id(owner)] = owner, owner._memory.storage
        return arguments


class _SecondRun(_Run):
    """Shows the function the outside as it was, and gives its writes private copies to land in."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.shadows = {
            storage: duplicate(alias._memory, "checkpoint repeats a write").storage
            for storage, alias in segment.written.items()
        }
        self.replays, self.draws = segment.preserve_rng_state, iter(segment.draws)

    def draw(self, reserve: Callable[[], tuple[int, int]]) -> tuple[int, int]:
        drawn = next(self.draws, None) if self.replays else reserve()
        if drawn is None:
            raise RuntimeError(_CHANGED)
        return drawn

    def before(self, arguments: list[Any], written: Sequence[int]) -> list[Any]:
        return [self._as_it_was(each) if isinstance(each, Tensor) else each for each in arguments]

    def _as_it_was(self, tensor: Tensor) -> Tensor:
        memory, node = tensor._memory, tensor._history()
        if (shadow := self.shadows.get(memory.storage)) is not None:
            if memory is not memory.storage:
                make_plain(shadow)
            node = Node(memory.spec, (node,)) if type(node) is Leaf else node
            return on_memory(
                shadow
                if memory is memory.storage
                else kind_of_views(memory)(shadow, memory.spec, memory.offset),
                node,
            )
        alias = self.segment.read.get(_region(memory))
        if alias is None or alias._memory.storage is memory.storage:
            return tensor
        return on_memory(alias._memory, node)


class Segment:
    def __init__(self, function: Callable[[], Any], preserve_rng_state: bool) -> None:
        self.function = function
        self.autocast = local.mode.autocast
        self.preserve_rng_state = preserve_rng_state
        self.draws: list[tuple[int, int]] = []
        self.read: dict[tuple[Any, ...], Tensor] = {}
        self.written: dict[Storage, Tensor] = {}
        self.owners: dict[int, tuple[Tensor, Storage]] = {}
        self.outline: list[tuple[Any, ...]] = []
        self.recomputed: dict[int, list[Any]] = {}

    def run(self) -> Any:
        first = _FirstRun(self)
        with switched(watcher=first, strict=False):
            result = self.function()
        self.outline = _outline(first.nodes)
        for index, node in enumerate(first.nodes):
            if node._saved is not None:
                node._saved = partial(self._saved_of, index)
        return result

    def _saved_of(self, index: int, node: OpNode) -> list[Any]:
        if index not in self.recomputed:
            self._run_again()
        saved = self.recomputed.pop(index)
        for slot, position in node._recipe.inputs:
            if isinstance(saved[slot], Tensor):
                saved[slot]._node = node._edges[position]
        return saved

    def _run_again(self) -> None:
        if any(tensor._memory.storage is not storage for tensor, storage in self.owners.values()):
            raise RuntimeError(
                "checkpoint: a tensor that the function read has since been given other memory (by `.data =` "
                "or a module's to()); write it in place instead, or do that after backward"
            )
        second = _SecondRun(self)
        with switched(watcher=second, grad_enabled=True, strict=False, autocast=self.autocast):
            self.function()
        if _outline(second.nodes) != self.outline:
            raise RuntimeError(_CHANGED)
        self.recomputed = {index: node._saved for index, node in enumerate(second.nodes)}


def _outline(nodes: Sequence[OpNode]) -> list[tuple[Any, ...]]:
    return [(node._recipe.name, node._spec.shape, node._spec.dtype, node._recipe.inputs) for node in nodes]
