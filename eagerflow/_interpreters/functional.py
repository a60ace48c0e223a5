"""`functionalize`: each write becomes ops that make a new tensor, which then stands for the old."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.plan import Plan
from eagerflow._core.dispatch.views import window_of
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.mode import current_mode, switched
from eagerflow._core.values.dtype import int64
from eagerflow._core.values.storage import Mirror, Storage
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interpreters.levels import Level, held_in, same_window, shown
from eagerflow._ops.create.filled import arange
from eagerflow._ops.shape.take import _index_put


class Functional(Level):
    """Every tensor that is made inside is an own one. Without `keeps_views`, views are read as copies."""

    name = "functionalize"
    shares_tape = True

    def __init__(self, keeps_views: bool) -> None:
        super().__init__()
        self.keeps_views = keeps_views
        self.aliases: dict[Storage, list[Storage]] = {}  # a storage first, and then those detached from it

    def following(self, own: Tensor, input: Tensor) -> Tensor:
        if held_in(own._ef_memory.storage).whole is input:
            self.copies.append((input, own))
        return super().following(own, input)

    def lower(self, value: Any) -> Any:
        result = super().lower(value)
        if self.keeps_views or (held := self.held(value)) is None or result is held.whole:
            return result
        return copy(result, result._ef_memory.spec.compact())

    def pass_by(self, call: Any) -> Any:
        op = call.op
        if isinstance(op, KernelOp) and not op.writes:
            return self.handle(op, call.arguments, current_mode())
        return self.own(call.proceed()) if op.name in ("empty", "from_array") else call.proceed()

    def composes(self, op: KernelOp, arguments: list[Any]) -> bool:
        return op.writes is not None

    def compute(self, op: KernelOp, plan: Plan, arguments: list[Any]) -> list[Any]:
        for position in op.written(arguments):  # a kernel that can only write gets a copy
            if self.held(target := arguments[position]) is not None:
                arguments[position] = self._in_a_copy(target)
        return [each if each is None else self.own(each) for each in super().compute(op, plan, arguments)]

    def branches(self, input: Tensor, count: int) -> list[Tensor]:
        return [self.own(each) for each in super().branches(input, count)]

    def call_function(self, op: Any, arguments: list[Any]) -> Any:
        if op.name != "detach":
            return super().call_function(op, arguments)
        memory = arguments[0]._ef_memory
        source = memory.storage
        alias = self.storage(source.spec, held_in(source).whole.detach(), None, None)
        self.aliases[alias] = self.aliases.setdefault(source, [source])
        self.aliases[alias].append(alias)
        return on_memory(same_window(memory, alias))

    def _replace(self, storage: Storage, whole: Tensor, recorded: bool) -> None:
        first, *detached = self.aliases.get(storage, [storage])
        if not recorded or storage is not first:  # other values, with the same history
            whole = on_memory(whole._ef_memory, held_in(first).whole._ef_history())
        held_in(first).whole = whole
        first.version += 1
        for each in detached:
            held_in(each).whole = whole.detach()

    def _in_a_copy(self, target: Tensor) -> Tensor:
        storage = target._ef_memory.storage
        with switched(grad_enabled=True):
            self._replace(storage, copy(held_in(storage).whole, storage.spec), True)
        return shown(held_in(storage).whole, target._ef_memory)

    def write(self, name: str, target: Tensor, value: Any) -> None:
        memory, value = target._ef_memory, self.lower(value)
        storage, spec = memory.storage, memory.spec
        frame = storage.spec
        if type(memory) is Mirror or spec.dtype is not frame.dtype or spec.overlapping:
            assign(self._in_a_copy(target), value, name)
            return
        if memory is storage:
            whole = copy(value, frame)
        else:
            numbers = arange(frame.numel, device=frame.device)
            places = window_of(
                numbers, spec.like(dtype=int64).window(spec.shape, spec.strides), memory.offset
            )
            flat = window_of(held_in(storage).whole, frame.like((frame.numel,)), 0)
            whole = window_of(_index_put(flat, copy(value, spec.like()), 0, False, places), frame, 0)
        self._replace(storage, whole, current_mode().grad_enabled)
