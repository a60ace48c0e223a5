"""Running a pure function of tensors without calling it, from what it did to tensors of the same specs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from eagerflow._core.cache import Recent
from eagerflow._core.dispatch.backends import PLAN_CACHES
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import Interpreter, current_mode, switched
from eagerflow._core.threads import get_num_threads
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Pending, Storage, View
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._graph.capture import Capture, gather, tensors_of
from eagerflow._graph.program import Program
from eagerflow._graph.runner import Runner

_MOST_RECORDINGS = 16
_PLANS: dict[None, object] = {}  # a token that lasts as long as the present plans
PLAN_CACHES.append(_PLANS)


class _Unrepeatable(BaseException):
    """The function does something that only calling it can do."""


def _was_read(storage: Storage) -> bool:
    """Whether the graph keeps its array, as a constant that must not change."""
    return storage.awaited and type(storage.array) is not Pending


class _Censor(Interpreter):
    """Stops a recording before it has any effect. As its runner, it stops one that needs a value."""

    can_wait = is_sealed = True

    def __init__(self) -> None:
        self.stand_ins: set[Storage] = set()  # each serves views too, whose offsets are lost

    def run(self, *graph: Any) -> NoReturn:
        raise _Unrepeatable

    def process(self, call: Any) -> Any:
        op, arguments = call.op, call.arguments
        if (
            op.kind is Kind.RANDOM
            or (op.kind is Kind.HOST and op.name != "check_bounds")
            or getattr(op, "writes", None)
            or any(_was_read(arguments[at]._ef_memory.storage) for at in op.written(arguments))
            or (op.name == "as_strided" and arguments[0]._ef_memory.storage in self.stand_ins)
        ):
            raise _Unrepeatable
        return call.proceed()


class _Recording:
    """The graph of one call, made on stand-ins that have no values. Its inputs have the slots from 1 on."""

    def __init__(self, function: Callable[..., Any], layouts: list[Spec]) -> None:
        censor = _Censor()
        capture = Capture(censor)
        graph = capture.current()
        try:
            self.spans = {at: spec.like((spec.span,)) for at, spec in enumerate(layouts) if not spec.dense}
            storages = [Storage(graph.promise(), self.spans.get(at, spec)) for at, spec in enumerate(layouts)]
            censor.stand_ins = set(storages)
            stand_ins = [
                on_memory(View(storages[at], spec, 0) if at in self.spans else storages[at])
                for at, spec in enumerate(layouts)
            ]
            before = [each._ef_memory for each in stand_ins]
            with switched(capture=capture, censor=censor):
                tensors = function(*stand_ins)
            self.steps, self.values = graph.steps, graph.values
            self.sources = [None if type(each) is Pending else each for each in graph.sources]
        finally:
            graph.abandon()
        if any(each.requires_grad for each in (*stand_ins, *tensors)):
            raise _Unrepeatable
        results = [each._ef_memory for each in tensors]
        for memory in results:
            made = type(memory) in (Storage, View) and memory.storage.array
            if type(made) is not Pending or memory.storage in storages:
                raise _Unrepeatable
        if any(each.version for each in storages) or [each._ef_memory for each in stand_ins] != before:
            raise _Unrepeatable
        self.storages = {each.storage.array.slot: each.storage.layout for each in results}
        self.results = [
            (each.storage.array.slot, each.spec if type(each) is View else None, each.offset)
            for each in results
        ]
        self.live = sorted(self.storages)
        self.program: Program | None = None
        self.is_new = True

    def run(self, runner: Runner, memories: list[Any], arrays: list[Any]) -> tuple[Tensor, ...]:
        for at, span in self.spans.items():
            arrays[at] = View(memories[at].storage, span, memories[at].offset).window()
        values, sources = self.values[:], self.sources[:]
        values[1 : 1 + len(arrays)], sources[1 : 1 + len(arrays)] = arrays, memories
        if self.program is None and runner.prepares(self.is_new):
            self.program = runner.prepared(self.steps, values, self.live)
        self.is_new = False
        runner.run_by(self.program, self.steps, values, sources, self.live)
        return tensors_of(values, self.storages, self.results)


class Replay:
    """`function` gives a flat tuple of tensors, and depends on no tensors but its arguments.

    It is called, as a compiled one would be, where it draws random numbers, writes what it did not make,
    needs a value on the host, or is differentiated or watched.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.runner = function, Runner()
        self.recordings = Recent(_MOST_RECORDINGS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.function,)

    def __call__(self, *tensors: Any) -> tuple[Tensor, ...]:
        mode = current_mode()
        gathered = gather(tensors, mode) if mode.plain and mode.capture is None else None
        if gathered is not None:
            memories, arrays, layouts = gathered
            key = get_num_threads(), mode.grad_enabled, _PLANS.setdefault(None, object()), *layouts
            recording = self.recordings.get(key)
            if recording is None:
                try:
                    recording = _Recording(self.function, layouts)
                except _Unrepeatable:
                    recording = False
                self.recordings.put(key, recording)
            if recording:
                return recording.run(self.runner, memories, arrays)
        return tuple(self.runner.call(self.function, tensors, {}))
