"""Running a model for export: at the example's sizes, and at others that show what follows from them."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.pointwise.compare import select_where
from eagerflow.export._dims import Dim
from eagerflow.export._probes import Point, Prober
from eagerflow.jit._calls import GuardError
from eagerflow.jit._program import left_as_found, recorder_for, tensors_of
from eagerflow.jit._recorder import Decision
from eagerflow.jit._symbols import value_of
from eagerflow.nn import Module
from eagerflow.onnx._hollow import Hollowing, hollow
from eagerflow.onnx._nodes import MISSING, Graph, OnnxExporterError
from eagerflow.onnx._translator import Translator
from eagerflow.overrides import TorchFunctionMode
from eagerflow.utils._pytree import tree_leaves

_MIXED_POINTS = 4
_FAR = (131, 1109, 9001, 70003)
_LARGEST = 1 << 24  # a size beyond which nothing is tried


class _Triangles(TorchFunctionMode):
    """`tril` and `triu` clamp their diagonal to the matrix, which would hide a wide window."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name not in ("tril", "triu", "tril_", "triu_") or "out" in (kwargs or {}):
            return func(*args, **(kwargs or {}))
        given = dict(zip(("input", "diagonal"), args)) | (kwargs or {})
        input = given["input"]
        if input.ndim < 2:
            return func(input)
        rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
        edges = rows.unsqueeze(1) + given.get("diagonal", 0)
        result = select_where(columns >= edges if name.startswith("triu") else columns <= edges, input, False)
        return input.copy_(result) if name.endswith("_") else result.contiguous()


@dataclass(eq=False)
class Run:
    point: Point
    graph: Graph
    outputs: list[Tensor]
    decisions: list[Decision]

    @cached_property
    def structure(self) -> list[Any]:
        return self.graph.structure()

    @cached_property
    def margins(self) -> dict[tuple[str, int], float]:
        """By each decision's line, and its turn there."""
        turns: Counter[str] = Counter()
        found = {}
        for place, margin in self.decisions:
            found[place, turns[place]] = margin
            turns[place] += 1
        return found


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
                with recorder.recording(), switched(onnx=translator), _Triangles():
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
        return Run(point, graph, outputs, recorder.decisions)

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
        steps = {(each.point[at] - self.base[at]) // direction[at]: each for each in self.runs[::-1]}
        found = {count: self.tried.get(self.along(direction, count)) for count in steps}
        return {count: each for count, each in found.items() if isinstance(each, Run)}

    def _go_far(self, direction: Point) -> None:
        """Until the model fails or its bounds end, which is then found exactly, or its graph grows."""
        line = self._line(direction)
        reached = max(line)
        for size in _FAR:
            if len(line[reached].graph.nodes) > len(line[min(line, key=abs)].graph.nodes) * 3 // 2:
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
        moves = [[count * step for step in each[0]] for count, each in zip(counts, self._directions)]
        self.works(self.along(tuple(map(sum, zip(*moves)))))

    def walk(self, length: int) -> None:
        """Run at consecutive sizes, which tell one rounding of a quotient from another."""
        for steps in range(2, length + 1):
            self._mix([steps if most > 1 else -steps if least else 0 for _, least, most in self._directions])


def _as_output(result: Any) -> Tensor:
    if isinstance(result, (bool, int, float)):
        return tensor(result)
    if not isinstance(result, Tensor):
        raise OnnxExporterError(
            f"onnx.export: expected the model to return tensors, in tuples, lists and dicts, got a "
            f"{type(result).__name__}; wrap the model in one that returns the tensors in it"
        )
    return result
