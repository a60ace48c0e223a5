"""Notes each kernel, view and copy as an `Event`, with the reason for what it did in place."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from time import perf_counter
from typing import Any

from eagerflow._core.dispatch.plan import CONSTANT
from eagerflow._core.dispatch.views import ViewOp
from eagerflow._core.dispatch.writes import WriteOp
from eagerflow._core.memory.counts import CAN_REUSE
from eagerflow._core.memory.gate import savers
from eagerflow._core.memory.reuse import is_unseen, owns_memory
from eagerflow._core.mode import LIBRARY, InPlace, Interpreter, local
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.allocations import Allocations
from eagerflow._interpreters.flops import flops_of

BLOCK = "block"
_TEMPORARY = "is a temporary that nothing else reads"


class Measured:
    """PyTorch's names for what an event, or a sum of events, measured. Nothing is measured on a device."""

    __slots__ = ()
    backend: str
    allocated_bytes: int
    device_time = device_time_total = self_device_time_total = 0.0
    cuda_time = cuda_time_total = self_cuda_time_total = 0.0
    device_memory_usage = self_device_memory_usage = cuda_memory_usage = self_cuda_memory_usage = 0

    @property
    def cpu_memory_usage(self) -> int:
        return self.allocated_bytes

    @property
    def self_cpu_memory_usage(self) -> int:
        return 0 if self.backend == BLOCK else self.allocated_bytes


@dataclass(frozen=True, slots=True)
class Event(Measured):
    """One call of one op, or one block. Times are in microseconds."""

    name: str
    backend: str
    input_shapes: list[list[int]]
    start: float
    cpu_time: float
    inplace: InPlace
    reason: str
    allocated_bytes: int
    flops: int = 0
    stack: tuple[str, ...] = ()  # the innermost call first
    inner_time: float = 0.0  # of a block: that of the events within it
    is_nested: bool = False

    @property
    def cpu_time_total(self) -> float:
        return self.cpu_time

    @property
    def self_cpu_time_total(self) -> float:
        return self.cpu_time - self.inner_time

    @property
    def key(self) -> str:
        """The name under which it is summed."""
        return "ProfilerStep*" if str(self.name).startswith("ProfilerStep#") else self.name


def _restriction(name: str, tensor: Tensor) -> str:
    """Why the argument `name` may not be overwritten, in plain words."""
    storage = tensor._ef_memory.storage
    if names := savers(storage):
        return f"{name} is saved for backward by {', '.join(names)}"
    if storage.branched:
        return f"{name} shares its buffer with another branch of a multi_out"
    if storage.exported:
        return f"{name} is exported to NumPy"
    if storage.relatives():
        return f"{name} is part of a coalesced block"
    if not local.mode.reuse:
        return "reuse is turned off by inplace_mode"
    if not CAN_REUSE:
        return "this Python's reference counts cannot tell a temporary from a variable"
    del storage
    if not owns_memory(tensor):
        return f"{name} shares its memory with a view or an alias"
    return f"{name} is still held: by a variable, an operator or a module call"


def _callers() -> tuple[str, ...]:
    places = ((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
    return tuple(
        f"{code.co_filename}({line}): {code.co_name}"
        for code, line in places
        if not code.co_filename.startswith(LIBRARY)
    )


class Recorder(Interpreter):
    rank = 40

    def __init__(self, with_flops: bool, with_stack: bool, with_memory: bool) -> None:
        self.allocations = Allocations() if with_memory else None
        self.can_wait = not with_memory
        self.is_paused, self.open_blocks = False, 0
        self.events: list[Event] = []
        self.with_flops, self.with_stack = with_flops, with_stack

    def note(
        self,
        name: str,
        backend: str,
        specs: Iterable[Any],
        start: float,
        inplace: InPlace,
        reason: str,
        nbytes: int = 0,
        end: float | None = None,
        flops: int = 0,
        inner_time: float = 0.0,
    ) -> None:
        if self.is_paused:
            return
        elapsed = (end or perf_counter()) - start
        shapes = [list(each.shape) for each in specs if isinstance(each, Spec) and not each.is_number]
        stack = _callers() if self.with_stack else ()
        what = name, backend, shapes, start * 1e6, elapsed * 1e6, inplace, reason
        self.events.append(Event(*what, nbytes, flops, stack, inner_time, self.open_blocks > 0))

    def note_block(self, name: str, reason: str, start: float) -> None:
        end = perf_counter()
        inner = list(takewhile(lambda each: each.start >= start * 1e6, reversed(self.events)))
        nbytes, time = (
            sum(each.self_cpu_memory_usage for each in inner),
            sum(each.self_cpu_time_total for each in inner),
        )
        self.note(name, BLOCK, (), start, InPlace.NONE, reason, nbytes, end, inner_time=time)

    def process(self, call: Any) -> Any:
        name, arguments = call.op.name, call.arguments
        if name == "multi_out":
            start, branches = perf_counter(), call.proceed()
            reason = f"{len(branches)} branches read one buffer"
            self.note(name, "reference", [branches[0]._ef_memory.spec], start, InPlace.RESTRICTING, reason)
            return branches
        if (type(call.op) is ViewOp or name == "identity") and isinstance(arguments[0], Tensor):
            if local.mode.reuse and is_unseen(arguments, 0):
                inplace, reason = InPlace.NON_RESTRICTING, f"input {_TEMPORARY}"
            else:
                inplace, reason = InPlace.RESTRICTING, _restriction("input", arguments[0])
            self.note(name, "reference", [arguments[0]._ef_memory.spec], perf_counter(), inplace, reason)
        return call.proceed() if self.allocations is None else self.allocations.watch(call)

    def launched(self, op: Any, plan: Any, arguments: Any, reused: int, start: float) -> None:
        end, inplace = perf_counter(), InPlace.NONE if reused < 0 else InPlace.NON_RESTRICTING
        nbytes = sum(spec.nbytes for spec in plan.outputs[reused >= 0 :] if spec is not None)
        if isinstance(op, WriteOp):
            op, nbytes = op.op, 0
            reason = "explicit write" + ", to a branch of a multi_out, which moved to its own buffer" * (
                reused < 0
            )
        elif op.writes:
            inplace, reason = InPlace.NON_RESTRICTING, "explicit write"
        elif reused >= 0:
            reason = f"{op.parameter(reused)} {_TEMPORARY}"
        elif plan.reusable:
            reason = "; ".join(_restriction(op.parameter(at), arguments[at]) for at in plan.reusable)
        elif op.inplace is InPlace.NONE:
            reason = f"{op.name} always writes a new buffer"
        else:
            reason = "no input has the output's shape, dtype and layout"
        tensors = [spec for at, spec in enumerate(plan.arguments) if op.role(at) != CONSTANT]
        flops = flops_of(op, plan) if self.with_flops else 0
        self.note(op.name, plan.backend, tensors, start, inplace, reason, nbytes, end, flops)

    def ran_later(self, steps: Sequence[Any], is_tiled: bool, start: float) -> None:
        """A compiled graph has run these steps as one. With none, it has converted an operand."""
        end, parts = perf_counter(), [part for step in steps for part in step.fuses or (step,)]
        if not parts:
            return self.note("reorder", "native", (), start, InPlace.NONE, "compiled: for the next kernel")
        name, how = ", ".join(each.op.name for each in parts), "in tiles" if is_tiled else "in one kernel"
        name, reason = (f"fused({name})", f"compiled: {how}") if len(parts) > 1 else (name, "compiled")
        first, plan = parts[0], steps[-1].plan
        tensors = [spec for at, spec in enumerate(first.plan.arguments) if first.op.role(at) != CONSTANT]
        nbytes = sum(spec.nbytes for spec in plan.outputs if spec is not None)
        flops = sum(flops_of(each.op, each.plan) for each in parts) if self.with_flops else 0
        self.note(name, plan.backend, tensors, start, InPlace.NONE, reason, nbytes, end, flops)

    def copied(self, name: str, backend: str, source: Spec, target: Spec, reason: str, start: float) -> None:
        self.note(name, backend, [source], start, InPlace.NONE, reason, target.nbytes)
