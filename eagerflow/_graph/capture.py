"""Noting kernels in a graph, below the interpreters and the tape, so that all else happens as it always does.

A noted result is a storage whose array is `Pending`. Whoever wants that array, or writes to what a graph
reads, finishes the graph. No lock is needed: a run overwrites none of its inputs, so it can be done again.
"""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.backends import copier
from eagerflow._core.dispatch.op import KernelOp, finish_recording, record, wrap_outputs
from eagerflow._core.dispatch.overrides import takes_part
from eagerflow._core.dispatch.plan import CONSTANT as CONSTANT_ROLE
from eagerflow._core.dispatch.plan import Plan
from eagerflow._core.dispatch.registry import COMPOSE
from eagerflow._core.dispatch.writes import COPY
from eagerflow._core.launch import Native
from eagerflow._core.machine import holders, is_array, put
from eagerflow._core.mode import Mode
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import (
    UNFINISHED,
    Memory,
    Pending,
    Storage,
    View,
    contents_of,
    new_storage,
    new_view,
    storage_of,
)
from eagerflow._core.values.tensor import TensorCore, history, on_memory, wrap
from eagerflow._graph.steps import Step, new_step

_MOST_STEPS = 4096
_MOST_ORPHANED = 32 << 20  # bytes of inputs that only a graph keeps alive
_HUGE = 2 << 30  # bytes of a result for which there may well be no memory
_LEAST_INTEGER, _GREATEST_INTEGER = -(2**63), 2**63 - 1
_CONSTANT_ROLE = CONSTANT_ROLE
# Whichever backend runs them, they take any values.
_NEVER_RAISE = {
    "attention", "batch_norm", "cat", "group_norm", "grouped_linear", "int8_conv", "int8_linear",
    "layer_norm", "linear", "log_softmax", "matmul", "rms_norm", "softmax", "stack",
    *[f"{name}{rank}d" for name in ("conv", "conv_transpose") for rank in (1, 2, 3)],
    *[f"{name}_pool{rank}d" for name in ("max", "avg", "adaptive_max", "adaptive_avg") for rank in (1, 2, 3)],
}  # fmt: skip
# How many of an op's first operands show the size of what could be fused: not weights, nor a cache.
_FLOWING = {"attention": 1, "cat": 0, "grouped_linear": 1, "int8_linear": 1, "linear": 1, "matmul": 1}
_UNASKED, _ELSEWHERE, _MAY_RAISE, _SAFE = range(4)


def _verdict(op: KernelOp, plan: Plan) -> int:
    for each in (*plan.arguments, *plan.outputs):
        if type(each) is Spec and not each.on_host:
            return _ELSEWHERE
    if plan.spec is not None and plan.spec.reach >= _HUGE:
        return _MAY_RAISE
    run = plan.kernel
    # A kernel with no result refuses only integers that are too large, and those are never noted.
    if op.name in _NEVER_RAISE or (type(run) is Native and (run.refuse is None or run.kinds[:1] == b"v")):
        return _SAFE
    return _MAY_RAISE


def _is_exposed(storage: Storage) -> bool:
    """Whether it can be written behind the gate's back."""
    ties: Any = storage.ties
    if ties.mapping is not None:
        return bool(ties.mapping.is_exposed)
    return storage.exported or storage.pinned


def gather(tensors: tuple[Any, ...], mode: Mode) -> tuple[list[Any], list[Any], list[Spec]] | None:
    """The tensors' memories, arrays and layouts, if kernels alone can do all that they call for."""
    memories, arrays, layouts, plain = [], [], [], set()
    for tensor in tensors:
        memory = tensor._ef_memory
        if type(tensor) not in plain:
            if takes_part(type(tensor)):
                return None
            plain.add(type(tensor))
        if (type(memory) is not Storage and type(memory) is not View) or not memory.spec.on_host:
            return None
        array, layout = contents_of(memory)
        if not is_array(array) or (mode.grad_enabled and history(tensor) is not None):
            return None
        memories.append(memory)
        arrays.append(array)
        layouts.append(layout)
    return memories, arrays, layouts


def tensors_of(values: list[Any], layouts: dict[int, Spec], results: list[Any]) -> tuple[Any, ...]:
    """Each result is a slot, and if it is a view, a spec and an offset."""
    storages, tensors = {}, []
    for slot, layout in layouts.items():
        storages[slot] = new_storage(values[slot], layout, layout.plain)
    for slot, spec, offset in results:
        storage = storages[slot]
        tensors.append(on_memory(storage if spec is None else new_view(storage, storage, spec, offset)))
    return tuple(tensors)


class Graph:
    """The steps noted so far; see `steps.py`. The source of a result is its `Pending`."""

    __slots__ = ("closed", "inputs", "runner", "sources", "steps", "unchecked", "values")

    def __init__(self, runner: Any) -> None:
        self.runner, self.closed, self.unchecked = runner, False, 0
        self.steps: list[Step] = []
        self.values: list[Any] = [0.0]
        self.sources: list[Any] = [None]
        self.inputs: dict[Storage, int] = {}
        if not runner.is_sealed:
            UNFINISHED.add(self)

    def add(self, value: Any, source: Any) -> Any:
        slot = len(self.values)
        self.values.append(value)
        self.sources.append(source)
        return slot

    def promise(self) -> Pending:
        pending = Pending.__new__(Pending)
        pending.graph, pending.array = self, None
        pending.slot = self.add(None, pending)
        return pending

    def slot_of(self, storage: Storage, layout: Spec | None) -> Any:
        """With a `layout`, all of the storage is read, as lying so."""
        if type(storage.array) is Pending:
            pending: Any = storage.array
            if pending.graph is self:
                return pending.slot
            storage.settle()
        storage.awaited = True
        array, found = storage.array, storage.layout
        if layout is not None and found is not layout:  # another thread has just made it plain
            return self.add(copier(found, layout)(array), None)
        slot = self.inputs.get(storage)
        if slot is None or self.values[slot] is not array:
            slot = self.inputs[storage] = self.add(array, storage)
            self.unchecked += found.reach
        return slot

    def is_full(self) -> bool:
        if len(self.steps) >= _MOST_STEPS:
            return True
        if self.unchecked < _MOST_ORPHANED:
            return False
        self.unchecked = orphaned = 0
        for storage in self.inputs:
            if holders(storage) <= 3:  # the graph holds it twice
                orphaned += storage.layout.reach
        return orphaned >= _MOST_ORPHANED

    def referenced(self, sources: list[Any], steps: list[Step]) -> list[Pending]:
        """The results that somebody still waits for."""
        promised, probe = [], [Pending(None, 0)]
        pending = probe[0]
        unreferenced = holders(pending)  # which depends on the version of Python
        for step in steps:
            for slot in range(step.first, step.first + len(step.plan.outputs)):
                pending = sources[slot]
                if pending.graph is not None and holders(pending) > unreferenced:
                    promised.append(pending)
        return promised

    def finish(self) -> None:
        """Give each result that is still referenced its array, or as many as there is memory for."""
        self.closed = True
        sources, steps, values, runner = self.sources, self.steps[:], self.values[:], self.runner
        if runner is None:  # another thread has finished it
            return
        promised, live = self.referenced(sources, steps), []
        for pending in promised:
            live.append(pending.slot)
        try:
            if live or runner.is_sealed:
                runner.run(steps, values, sources, live)
        except MemoryError:  # left unfinished, it would fail again in each later write
            self.deliver(promised, values)
            raise
        except BaseException:  # it stays, to be run again, but those of earlier interrupts must not pile up
            for other in list(UNFINISHED):
                if other.closed and not other.referenced(other.sources, other.steps):
                    other.abandon()
            raise
        self.deliver(promised, values)

    def deliver(self, promised: list[Pending], values: list[Any]) -> None:
        for pending in promised:
            if pending.graph is not None:
                pending.array, pending.graph = values[pending.slot], None
        self.abandon()

    def abandon(self) -> None:
        self.closed, self.runner, self.steps, self.sources, self.inputs = True, None, [], [], {}
        UNFINISHED.discard(self)


class Capture:
    """A mode's `capture`. `runner.run(steps, values, sources, live)` fills in the values that are live.

    If the runner `is_sealed`, no other code runs before the graph does, so that any kernel can wait.
    """

    __slots__ = ("graph", "is_sealed", "least_bytes", "runner")

    def __init__(self, runner: Any, least_bytes: int = 0) -> None:
        self.runner, self.is_sealed, self.least_bytes = runner, runner.is_sealed, least_bytes
        self.graph: Graph | None = None

    def current(self) -> Graph:
        graph = self.graph
        if graph is not None and not graph.closed and not self.is_sealed and graph.is_full():
            graph.finish()
        if graph is None or graph.closed:
            graph = self.graph = Graph(self.runner)
        return graph

    def finish(self) -> None:
        graph, self.graph = self.graph, None
        if graph is not None:
            graph.finish()

    def is_allowed(self, mode: Mode) -> bool:
        for interpreter in mode.entered.values():  # noqa: SIM110
            if not interpreter.can_wait:
                return False
        return True

    def is_trifling(self, op: KernelOp, arguments: list[Any]) -> bool:
        """Whether it is too small to be worth beginning a graph for."""
        if self.graph is not None and not self.graph.closed:
            return False
        for value in arguments[: _FLOWING.get(op.name)]:
            if isinstance(value, TensorCore):
                tensor = value
                if tensor._ef_memory.spec.reach >= self.least_bytes:
                    return False
        return self.least_bytes > 0

    def takes(self, op: KernelOp, plan: Plan, arguments: list[Any]) -> bool:
        """Whether nobody could tell that the kernel ran later."""
        if plan.waits == _UNASKED:
            plan.waits = _verdict(op, plan)
        if plan.waits != _SAFE and (plan.waits == _ELSEWHERE or not self.is_sealed):
            return False
        for value in arguments:
            if isinstance(value, TensorCore):
                tensor = value
                memory = tensor._ef_memory
                if type(memory) is not Storage and type(memory) is not View:
                    return False
                storage = storage_of(memory)
                if storage.ties is not None and (
                    storage.ties.grown is not None
                    or not (is_array(storage.array) or type(storage.array) is Pending)
                    or (not self.is_sealed and _is_exposed(storage))
                ):
                    return False
                if memory.offset * memory.spec.itemsize + memory.spec.reach > storage.layout.reach:
                    return False
            elif type(value) is int and not _LEAST_INTEGER <= value <= _GREATEST_INTEGER:
                return False
        return True

    def note(self, op: KernelOp, plan: Plan, arguments: list[Any]) -> list[Any]:
        """A `Pending` for each output."""
        count, last = len(arguments), len(op.roles) - 1
        while True:
            graph = self.current()
            slots, offsets = [-1] * count, [-1] * count
            for position in range(count):
                value = arguments[position]
                if value is None or op.roles[min(position, last)] == _CONSTANT_ROLE:
                    continue
                if isinstance(value, TensorCore):
                    tensor = value
                    memory = tensor._ef_memory
                    storage = storage_of(memory)
                    layout = plan.arguments[position] if memory is storage else None
                    put(slots, position, graph.slot_of(storage, layout))
                    if layout is None:
                        put(
                            offsets,
                            position,
                            memory.offset * memory.spec.itemsize if memory.spec.reach else 0,
                        )
                else:
                    put(slots, position, graph.add(value, None))
            first = len(graph.values)
            promised: list[Any] = []
            for _ in range(len(plan.outputs)):
                promised.append(graph.promise())
            # Meanwhile a finalizer may have noted kernels, and any thread may have begun to finish.
            if len(graph.values) == first + len(promised):
                graph.steps.append(new_step(op, plan, tuple(slots), tuple(offsets), first))
                if not graph.closed:
                    return promised

    def defer(self, op: KernelOp, arguments: list[Any], mode: Mode) -> Any:
        """What `op.run` gives, or NotImplemented if its kernel cannot wait."""
        if self.is_trifling(op, arguments) or (mode.entered and not self.is_allowed(mode)):
            return NotImplemented
        signature = arguments[:]
        edges = op.unpack(arguments, None, signature, mode)
        plan, recipe, node = op.plan(signature, None), None, None
        if plan.run is None:
            return COMPOSE
        if edges is not None and plan.differentiable:
            recipe = plan.recipe(op, edges)
            if recipe is None:
                return COMPOSE
        if not self.takes(op, plan, arguments):
            return NotImplemented
        promised = self.note(op, plan, arguments)
        if plan.single and recipe is None:
            return wrap(promised[0], plan.spec, plan.plain, None)
        if not promised:
            return None
        if recipe is not None:
            node = record(recipe, plan, arguments, edges)
        results = wrap_outputs(plan, promised, node)
        if node is not None:
            finish_recording(node, results, mode)
        return results[0] if plan.single else tuple(results)

    def is_private(self, storage: Storage) -> bool:
        """Whether it can be given other values by giving it another slot."""
        if type(storage.array) is not Pending or storage.ties is not None or storage.awaited:
            return False
        pending: Any = storage.array
        return self.graph is not None and pending.graph is self.graph

    def can_rewrite(self, op: KernelOp, memory: Memory, operands: list[Any], mode: Mode) -> bool:
        """Whether a write of `op`'s result can wait: it covers a result that is not yet computed."""
        if type(memory) is not Storage:
            return False
        storage = memory
        if not self.is_private(storage) or (mode.entered and not self.is_allowed(mode)):
            return False
        arguments = [*operands, storage.layout] if op is COPY else operands[:]
        signature = arguments[:]
        op.unpack(arguments, None, signature, mode)
        plan = op.plan(signature, storage.layout)
        return plan.run is not None and self.takes(op, plan, arguments)

    def rewrite(self, op: KernelOp, plan: Plan, operands: list[Any], storage: Storage) -> None:
        storage.array = self.note(op, plan, operands)[0]

    def makes_plain(self, storage: Storage) -> bool:
        """Put off `make_plain`, if that can be done."""
        if storage.layout is storage.spec or not self.is_private(storage):
            return False
        plan = COPY.plan([storage.layout, storage.spec], None)
        pending = self.note(COPY, plan, [on_memory(storage), storage.spec])[0]
        storage.layout = storage.spec
        storage.array = pending
        return True
