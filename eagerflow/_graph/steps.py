"""What a graph is made of, and the simplest way to run one.

Each buffer and number of a graph has a **slot**, which is set once. The slots' `values` are arrays and
numbers, or None for what has yet to be computed. Their `sources` are the inputs' memories.
"""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.plan import Plan
from eagerflow._core.launch import launch
from eagerflow._core.machine import array_on, breathe, cclass, identity_hash, no_gc, put
from eagerflow._core.memory.derived import Held, held_apart
from eagerflow._core.memory.pool import allocate
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.storage import Memory, View

CONSTANT = WHOLE = -1
ZERO = 0  # the slot of the number 0.0
_MANY_STEPS, _BRIEF_BYTES = 32, 64 << 10


@no_gc
@cclass
class Step:
    """One kernel. Its outputs have the slots from `first` on.

    Each argument has a slot, or is `CONSTANT` and in the plan. It is the `WHOLE` of that slot, or a view
    that starts at an offset in bytes. `fuses` has the steps that it stands for, if there are several.
    """

    __slots__ = ("first", "fuses", "offsets", "op", "plan", "slots")

    def __init__(self) -> None:
        self.op: KernelOp
        self.plan: Plan
        self.slots: Ints  # tuples of numbers cost the garbage collector nothing
        self.offsets: Ints
        self.first: int
        self.fuses: Any


def new_step(op: KernelOp, plan: Plan, slots: Ints, offsets: Ints, first: int) -> Step:
    step = Step.__new__(Step)
    step.op, step.plan, step.slots, step.offsets, step.first, step.fuses = (
        op,
        plan,
        slots,
        offsets,
        first,
        None,
    )
    return step


def structure(steps: list[Step], live: list[int]) -> tuple[Any, ...]:
    """All that two graphs must share to be run by one program."""
    key: list[Any] = live[:]
    for step in steps:
        key.append(step.plan)
        key.append(step.first)
        key.extend(step.slots)
        key.extend(step.offsets)
    return tuple(key)


def hash_of_plans(steps: list[Step]) -> int:
    plans = []
    for step in steps:
        plans.append(step.plan)
    return identity_hash(plans)


def is_slight(steps: list[Step]) -> bool:
    """Whether a program could save neither launches nor passes over memory."""
    if len(steps) >= _MANY_STEPS:
        return False
    for step in steps[1:]:  # noqa: SIM110
        if step.plan.spec is not None and step.plan.spec.reach > _BRIEF_BYTES:
            return False
    return True


def count_uses(steps: list[Step], live: list[int], size: int) -> list[int]:
    """How often each slot is read. A live one is read once more, after the graph."""
    uses = [0] * size
    for slot in live:
        uses[slot] = 1
    for step in steps:
        for slot in step.slots:
            if slot >= 0:
                uses[slot] += 1
    return uses


def window(buffer: Any, spec: Spec, offset: int) -> Any:
    return (
        buffer if offset < 0 else array_on(spec.shape, spec.numpy_type(), buffer, offset, spec.byte_strides)
    )


def held(array: Any, source: Any, spec: Spec, offset: int) -> Any:
    """For a kernel that keeps forms of its weight. Only an input's forms outlast the call."""
    if not isinstance(source, Memory):
        return held_apart(spec, array)
    if offset < 0:
        return Held(array, source)
    start = (source.offset * source.spec.itemsize + offset) // spec.itemsize
    return Held(array, View(source.storage, spec, start))


def run_stepwise(steps: list[Step], values: list[Any], sources: list[Any], live: list[int]) -> None:
    """Launch each kernel in turn. A result is freed, or overwritten, by its last reader; an input never."""
    uses = count_uses(steps, live, len(values))
    for slot in range(len(values)):
        if values[slot] is not None:
            uses[slot] += 1
    for step in steps:
        plan, slots, offsets = step.plan, step.slots, step.offsets
        given = list(plan.arguments)
        for position in range(len(slots)):
            slot = slots[position]
            if slot >= 0:
                put(given, position, window(values[slot], plan.arguments[position], offsets[position]))
        reused = None
        for position in plan.reusable:
            slot, offset = slots[position], offsets[position]
            if uses[slot] == 1 and offset < 0:
                reused = given[position]
                break
        for position in plan.held:
            slot = slots[position]
            if slot >= 0:
                source = sources[slot] if slot < len(sources) else None
                given[position] = held(given[position], source, plan.arguments[position], offsets[position])
        for spec in plan.outputs:
            given.append(None if spec is None else allocate(spec) if reused is None else reused)
            reused = None
        launch(plan.run, given)
        for position in range(len(plan.outputs)):  # only now, so that a failure leaves no wrong value
            if uses[step.first + position]:
                values[step.first + position] = given[len(slots) + position]
        for slot in slots:
            if slot >= 0:
                uses[slot] -= 1
                if not uses[slot]:
                    values[slot] = None
        if plan.spec is None or plan.spec.reach > _BRIEF_BYTES:
            breathe()
