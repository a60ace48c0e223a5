"""Running a model for export: at the example's sizes, and at others that show what follows from them."""

from __future__ import annotations

import operator
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, count
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow.export._dims import Dim
from eagerflow.export._probes import Point, Prober
from eagerflow.jit._calls import GuardError
from eagerflow.jit._program import left_as_found, recorder_for, tensors_of
from eagerflow.jit._recorder import Step
from eagerflow.jit._symbols import COMPARISONS, value_of
from eagerflow.nn import Module
from eagerflow.onnx._hollow import Hollowing, hollow
from eagerflow.onnx._nodes import MISSING, NUMBERS, Graph, OnnxExporterError
from eagerflow.onnx._translator import Translator
from eagerflow.onnx._unclamped import Unclamped
from eagerflow.utils._pytree import tree_leaves

_TURNING = {getattr(operator, name) for name in (*COMPARISONS, "floordiv", "mod")}
_MIXED_POINTS = 4
_FAR = (131, 1109, 9001, 70003)
_MANY_NUMBERS = 1 << 16  # from Python or NumPy, which computes them at any size
_LARGEST = 1 << 24  # a size beyond which nothing is tried


@dataclass(eq=False)
class Run:
    point: Point
    graph: Graph
    outputs: list[Tensor]
    steps: dict[Any, Step]  # by their lines, their functions and their turns there

    @cached_property
    def structure(self) -> list[Any]:
        return self.graph.structure()

    @cached_property
    def margins(self) -> dict[Any, float]:
        """Of comparisons, quotients and remainders, each of which may turn where this is zero."""
        turning = ((key, each.operands) for key, each in self.steps.items() if each.function in _TURNING)
        return {key: left - right for key, (left, right) in turning}


def _by_turn(steps: Sequence[Step]) -> dict[Any, Step]:
    turns: defaultdict[Any, Iterator[int]] = defaultdict(count)
    return {(*each[:2], next(turns[each[:2]])): each for each in steps}


class Runner(Prober[Run]):
    """Only the example's run computes values. `axes` has the dynamic axes of each of `tensors_of` it."""

    fatal = (OnnxExporterError,)

    def __init__(
        self, model: Callable[..., Any], args: Any, kwargs: Any, axes: Sequence[dict[int, Dim]], opset: int
    ) -> None:
        super().__init__(tensors_of((args, kwargs)), axes, self._run_hollow)
        self._model, self._call, self._opset = model, (args, kwargs), opset
        self.tried[self.example] = self.run(self.example, self.inputs_at(self.example))
        self._directions: list[tuple[Point, int, int]] = []  # with the fewest and most steps that were taken

    @property
    def runs(self) -> list[Run]:
        return [each for each in self.tried.values() if isinstance(each, Run)]

    def _run_hollow(self, point: Point) -> Run:
        specs = (
            each._ef_memory.spec.like(shape) for each, shape in zip(self.examples, self.shapes_at(point))
        )
        with switched(hollowing=Hollowing()):
            return self.run(point, list(map(hollow, specs)))

    def run(self, point: Point, inputs: Sequence[Tensor]) -> Run:
        root = self._model if isinstance(self._model, Module) else None
        translator, recorder = Translator(self._opset), recorder_for(root)
        given = [each.clone() for each in inputs]
        for position, each in enumerate(given):
            translator.add_input(each, position)
            recorder.add_input(each, "input")
        args, kwargs = self.placed(given, self._call)
        with left_as_found(root), switched(grad_enabled=False):
            try:
                with recorder.recording(), switched(onnx=translator), Unclamped():
                    results = tree_leaves(self._model(*args, **kwargs))
                with switched(onnx=translator):
                    outputs = [_as_output(value_of(each)) for each in results if each is not None]
                graph = translator.graph
                graph.outputs = [
                    translator.value_of(each).op("Identity").shaped(each.shape) for each in outputs
                ]
                outputs = [each.clone() for each in outputs]
            except GuardError as error:  # what the model did there is not known
                raise OnnxExporterError(
                    f"onnx.export: at {self.describe(point)} {error}; make that axis static, or bound it"
                ) from None
            finally:
                recorder.undo_writes()
        graph.drop_dead()
        for node in graph.nodes:
            if node.kind == MISSING:
                raise OnnxExporterError(f"onnx.export: {node.origin} {node.data}")
        return Run(point, graph, outputs, _by_turn(recorder.steps))

    def explore(self) -> None:
        """Run near the example, far from it, at 1, and around each size at which the model decides."""
        directions = self.find_directions()
        for direction in directions:
            self.works(self.along(direction))
            moving = [size // abs(step) for size, step in zip(self.base, direction) if step]
            ahead = self._farthest(direction, max(*moving, 8 // max(map(abs, direction))) + 3)
            self._directions.append((direction, self._farthest(direction, -(min(moving) * 2 // 3)), ahead))
        chance = random.Random(0)
        for _ in range(_MIXED_POINTS * bool(directions)):
            self._mix([chance.randint(max(least, -5), min(most, 7)) for _, least, most in self._directions])
        for first, second in combinations(directions[:3], 2):
            self.works(self.along(tuple(a + 2 * b for a, b in zip(first, second))))
        for direction in directions:
            forwards = direction if max(direction) > 0 else tuple(-step for step in direction)
            self._go_far(forwards)
            self.try_smallest(direction)
            self._cross_decisions(forwards)

    def _farthest(self, direction: Point, steps: int) -> int:
        while steps and not self.works(self.along(direction, steps)):
            steps = int(steps / 2)
        return steps

    def _line(self, direction: Point) -> dict[int, Run]:
        """The runs that lie in a direction, by their steps."""
        at = direction.index(max(direction))
        counts = sorted({(each.point[at] - self.base[at]) // direction[at] for each in self.runs})
        found = {steps: self.tried.get(self.along(direction, steps)) for steps in counts}
        return {steps: each for steps, each in found.items() if isinstance(each, Run)}

    def _go_far(self, direction: Point) -> None:
        """Until the model fails or its bounds end, which is then found exactly, or its graph grows."""
        line = self._line(direction)
        reached = max(line)
        for size in _FAR:
            graph, first = line[reached].graph, line[min(line, key=abs)].graph
            if (
                len(graph.nodes) > len(first.nodes) * 3 // 2
                or _numbers_in(graph) > _numbers_in(first) + _MANY_NUMBERS
            ):
                return
            if (steps := size // max(direction)) <= reached:
                continue
            if not self.works(self.along(direction, steps)):
                self._bisect(direction, reached, steps)
                return
            line, reached = self._line(direction), steps

    def _bisect(self, direction: Point, good: int, bad: int) -> None:
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self.works(self.along(direction, middle)) else (good, middle)

    def _cross_decisions(self, direction: Point) -> None:
        """A margin is taken to be straight between the two runs in which it is smallest."""
        line, roots = self._line(direction), set()
        for key in {key for each in line.values() for key in each.margins}:
            known = {each.margins[key]: steps for steps, each in line.items() if key in each.margins}
            if len(known) > 1:
                (first, here), (second, there) = sorted(known.items(), key=lambda each: abs(each[0]))[:2]
                root = here - first * (there - here) / (second - first)
                roots |= {round(root)} if abs(root) * max(direction) < _LARGEST else set()
        for steps in sorted({root + near for root in roots for near in (-1, 0, 1)}):
            self.works(self.along(direction, steps), least=1)

    def _mix(self, counts: Sequence[int]) -> None:
        moves = [[times * step for step in each[0]] for times, each in zip(counts, self._directions)]
        self.works(self.along(tuple(map(sum, zip(*moves)))))

    def walk(self, length: int) -> None:
        """Run at consecutive sizes, which tell one rounding of a quotient from another."""
        for steps in range(2, length + 1):
            self._mix([steps if most > 1 else -steps if least else 0 for _, least, most in self._directions])


def _numbers_in(graph: Graph) -> int:
    return sum(node.data.size for node in graph.nodes if node.kind == NUMBERS)


def _as_output(result: Any) -> Tensor:
    if isinstance(result, (bool, int, float)):
        return tensor(result)
    if not isinstance(result, Tensor):
        raise OnnxExporterError(
            f"onnx.export: expected the model to return tensors, in tuples, lists and dicts, got a "
            f"{type(result).__name__}; wrap the model in one that returns the tensors in it"
        )
    return result
