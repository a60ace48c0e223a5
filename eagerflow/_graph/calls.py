"""Steps as a program makes them: bare kernels on places in memory, with each conversion a call of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eagerflow._core.dispatch.backends import copy_kernel
from eagerflow._core.dispatch.plan import Converting, Plan
from eagerflow._core.values.spec import Spec
from eagerflow._graph.steps import WHOLE, Step


class Place(NamedTuple):
    """An operand: at an offset in a slot, or the `WHOLE` of it. It moves by `stride` bytes with the tiles."""

    slot: int
    spec: Spec
    offset: int = WHOLE
    stride: int = 0


@dataclass(slots=True)
class Call:
    """`run(*arguments, *outputs)`, with a `Place` for each array and number."""

    run: Any
    arguments: list[Any]
    outputs: list[Place | None]
    held: Sequence[int] = ()
    reusable: Sequence[int] = ()

    @property
    def reads(self) -> list[Place]:
        return [each for each in self.arguments if type(each) is Place]

    @property
    def writes(self) -> list[Place]:
        return [each for each in self.outputs if each is not None]


def arguments_of(step: Step) -> list[Any]:
    return [
        argument if slot < 0 else Place(slot, argument, offset)
        for argument, slot, offset in zip(step.plan.arguments, step.slots, step.offsets, strict=True)
    ]


def outputs_of(step: Step) -> list[Place | None]:
    return [spec and Place(slot, spec) for slot, spec in enumerate(step.plan.outputs, step.first)]


def copying(source: Place, target: Place) -> Call:
    return Call(copy_kernel(source.spec, target.spec)[1], [source, target.spec], [target])


def calls_of(plan: Plan, arguments: list[Any], outputs: list[Any], new_slots: Iterator[int]) -> list[Call]:
    calls, arguments = [], arguments[:]
    for position, _, spec in plan.run.conversions if type(plan.run) is Converting else ():
        converted = Place(next(new_slots), spec)
        calls.append(copying(arguments[position], converted))
        arguments[position] = converted
    reusable = [at for at in plan.reusable if arguments[at].spec is plan.arguments[at]]
    return [*calls, Call(plan.kernel, arguments, outputs, plan.held, reusable)]
