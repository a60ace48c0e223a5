"""A stretch of the tape whose saved values are dropped, and made again by running its function twice."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.memory.gate import duplicate, make_plain, save
from eagerflow._core.mode import Interpreter, local, switched
from eagerflow._core.tape import Hooks, Leaf, Node, OpNode, next_order
from eagerflow._core.values.storage import Memory, Storage, kind_of_views
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.create.generator import forked

# What decides which ops a function calls, and may be otherwise in backward.
_REPEATED_MODES = "autocast", "composed_attention", "default_device", "function_modes", "subclasses_see"
_CHANGED = (
    "checkpoint: the function recorded other ops or shapes when it ran again; "
    "it must do the same on every call with the same arguments"
)


_REBOUND = (
    "checkpoint: the function read another tensor when it ran again, as a closure does whose variable has "
    "been assigned since; pass that tensor or layer as an argument"
)
_MOVED = (
    "checkpoint: a tensor that the function read has since been given other memory or another shape (by "
    "`.data =`, a module's to() or the like of t_()); write it in place instead, or do that after backward"
)


def _region(memory: Memory) -> tuple[Any, ...]:
    spec = memory.spec
    return memory.storage, kind_of_views(memory), memory.offset, spec.shape, spec.strides, spec.dtype


def _whole(storage: Storage) -> Memory:
    return storage if storage.nbytes == storage.spec.nbytes else storage.bytes()


class _Sighting(NamedTuple):
    """A tensor from outside, as the first run found it."""

    tensor: Tensor
    memory: Memory
    node: Node | None

    @classmethod
    def of(cls, tensor: Tensor) -> _Sighting:
        return cls(tensor, tensor._ef_memory, tensor._ef_history())


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A copy of plain containers, in which `replace` has been applied to each instance of `kind`."""
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, kind, replace) for each in value)
    if type(value) is dict:
        return {key: _replaced(each, kind, replace) for key, each in value.items()}
    return replace(value) if isinstance(value, kind) else value


class _Run(Interpreter):
    """Watches one run of the function, and lists the nodes that save tensors. Views touch no value."""

    rank = 20

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.nodes: list[OpNode] = []

    def recorded(self, node: Node, results: Any) -> None:
        if type(node) is OpNode and node._recipe.saves_tensors:
            self.nodes.append(node)


class _FirstRun(_Run):
    """Saves what the function reads and writes of tensors from outside."""

    def process(self, call: Any) -> Any:
        if call.op.kind is Kind.VIEW:
            return call.proceed()
        self._note(call.arguments, call.op.written(call.arguments))
        result = call.proceed()
        if (
            call.op.name == "draw"
        ):  # each is noted, since other threads may draw from the generator in between
            self.segment.draws.append(result)
        given = {each._ef_memory.storage for each in call.arguments if isinstance(each, Tensor)}
        for each in result if isinstance(result, tuple) else (result,):
            if isinstance(each, Tensor) and each._ef_memory.storage not in given:
                self.segment.own.setdefault(each._ef_memory.storage, False)
        return result

    def _note(self, arguments: list[Any], written: Sequence[int]) -> None:
        segment = self.segment
        for position, tensor in enumerate(arguments):
            if not isinstance(tensor, Tensor):
                continue
            storage, region = tensor._ef_memory.storage, _region(tensor._ef_memory)
            if storage in segment.own:
                segment.own[storage] = True
                continue
            if storage in segment.written:
                pass
            elif position in written:
                segment.written[storage] = save(on_memory(_whole(storage)), "checkpoint", None)
            elif region not in segment.read:
                segment.read[region] = save(tensor, "checkpoint", None)
            if local.mode.grad_enabled:
                segment.needed_gradient[region].append(tensor.requires_grad)
            for each in (tensor, tensor._base):
                if each is not None and id(each) not in segment.outside:
                    segment.outside[id(each)] = _Sighting.of(each)


class _SecondRun(_Run):
    """Shows the function the outside as it was, and gives its writes private copies to land in."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.start = next_order()
        self.shadows = {storage: self._shadow(alias._ef_memory) for storage, alias in segment.written.items()}
        self.draws = iter(segment.draws)
        outside = segment.outside.values()
        # Where a history has changed since, only the first run's notes tell which uses needed a gradient.
        stale = {each.memory.storage for each in outside if each.tensor._ef_history() is not each.node}
        self.needed_gradient = {
            region: flags[::-1]
            for region, flags in segment.needed_gradient.items()
            if region[0] in stale or region[0] in self.shadows
        }
        self.known = {each.memory.storage for each in outside}
        self.unread = set(self.known)
        self.met_stranger = False

    @staticmethod
    def _shadow(memory: Memory) -> Storage:
        return duplicate(memory, "checkpoint repeats a write").storage

    def has_met(self, node: Node) -> bool:
        """Whether the first run may have used this node."""
        return node._order > self.start

    def process(self, call: Any) -> Any:
        name, arguments = call.op.name, call.arguments
        if name == "draw":
            if (drawn := next(self.draws, None)) is None:
                raise RuntimeError(_CHANGED)
            return drawn
        if name == "hooks" and self.has_met(arguments[0]):  # the first run has hooked it already
            return Hooks()
        if call.op.kind is not Kind.VIEW:
            self._replace_arguments(call)
        return call.proceed()

    def _replace_arguments(self, call: Any) -> None:
        for position in call.op.written(call.arguments):
            storage = call.arguments[position]._ef_memory.storage
            if storage in self.segment.own and storage not in self.shadows:  # the first run left it behind
                self.shadows[storage] = self._shadow(_whole(storage))
        for position, each in enumerate(call.arguments):
            if isinstance(each, Tensor) and (former := self._as_it_was(each)) is not each:
                call.stand_in(position, former)

    def _as_it_was(self, tensor: Tensor) -> Tensor:
        memory, node = tensor._ef_memory, tensor._ef_history()
        storage, region = memory.storage, _region(memory)
        self.unread.discard(storage)
        if not local.mode.grad_enabled:
            pass
        elif flags := self.needed_gradient.get(region):
            recorded = flags.pop() if len(flags) > 1 else flags[0]
            node = (node or Node(memory.spec, ())) if recorded else None
        elif node is not None and storage not in self.known and not self.segment.own.get(storage):
            source = node if tensor._base is None else tensor._base._ef_node
            self.met_stranger |= source is not None and self.has_met(source)
        if (shadow := self.shadows.get(storage)) is not None:
            node = Node(memory.spec, (node,)) if type(node) is Leaf else node
            if memory is storage and shadow.spec is storage.spec:
                return on_memory(shadow, node)
            make_plain(shadow)
            return on_memory(kind_of_views(memory)(shadow, memory.spec, memory.offset), node)
        alias = self.segment.read.get(region)
        if alias is not None and alias._ef_memory.storage is not storage:
            return on_memory(alias._ef_memory, node)
        return tensor if node is tensor._ef_node else on_memory(memory, node)

    def argument(self, given: _Sighting) -> Tensor:
        """The function's own code, too, sees an argument's shape and `requires_grad` as they were."""
        tensor, memory, node = given
        recorded = node is not None or (memory.storage in self.shadows and tensor.requires_grad)
        if tensor._ef_memory is memory and tensor.requires_grad == recorded:
            return tensor
        former = on_memory(memory, Node(memory.spec, ()) if recorded else None, type(tensor))
        vars(former).update(vars(tensor))
        return former


class Segment:
    def __init__(self, function: Callable[..., Any], debug: bool = False) -> None:
        self.function, self.debug = function, debug
        self.arguments: Any = None
        self.modes = {name: local.mode.current(name) for name in _REPEATED_MODES}
        self.draws: list[tuple[int, int]] = []
        # What the first run made, and whether it then used it.
        self.own: weakref.WeakKeyDictionary[Storage, bool] = weakref.WeakKeyDictionary()
        self.read: dict[tuple[Any, ...], Tensor] = {}
        self.written: dict[Storage, Tensor] = {}
        # For each use of a region from outside, whether it needed a gradient.
        self.needed_gradient: dict[tuple[Any, ...], list[bool]] = defaultdict(list)
        self.outside: dict[int, _Sighting] = {}
        self.shapes: dict[int, tuple[Any, ...]] = {}  # of those that are no arguments
        self.outline: list[tuple[Any, ...]] = []
        self.recomputed: dict[int, list[Any]] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.arguments = _replaced((args, kwargs), Tensor, _Sighting.of)
        first = _FirstRun(self)
        with switched(recompute=first, strict=False):
            result = self.function(*args, **kwargs)
        self.shapes = {key: _region(each.tensor._ef_memory) for key, each in self.outside.items()}
        _replaced(self.arguments, _Sighting, lambda each: self.shapes.pop(id(each.tensor), None))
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
                saved[slot]._ef_node = node._edges[position]
        return saved

    def _run_again(self) -> None:
        for key, (tensor, memory, _) in self.outside.items():
            region = _region(tensor._ef_memory)
            if region[0] is not memory.storage or region != self.shapes.get(key, region):
                raise RuntimeError(_MOVED)
        second = _SecondRun(self)
        args, kwargs = _replaced(self.arguments, _Sighting, second.argument)
        modes = switched(recompute=second, grad_enabled=True, strict=False, **self.modes)
        with modes, forked(every_generator=True):
            self.function(*args, **kwargs)
        if second.met_stranger and second.unread:
            raise RuntimeError(_REBOUND)
        if _outline(second.nodes) != self.outline or next(second.draws, None) is not None:
            runs = {"first": self.outline, "second": _outline(second.nodes)} if self.debug else {}
            listed = (f"\nThe {name} run: {[each[:3] for each in run]}" for name, run in runs.items())
            raise RuntimeError(_CHANGED + "".join(listed))
        self.recomputed = {index: node._saved for index, node in enumerate(second.nodes)}


def _outline(nodes: Sequence[OpNode]) -> list[tuple[Any, ...]]:
    return [(node._recipe.name, node._spec.shape, node._spec.dtype, node._recipe.inputs) for node in nodes]
