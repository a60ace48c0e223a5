"""Reverse mode for transforms: one call of a function, recorded on the innermost level's tape.

With no level that is the ordinary tape. Whatever lies beneath records the backward pass as it would any ops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from eagerflow._core.dispatch.writes import copy
from eagerflow._core.mode import current_mode, switched
from eagerflow._core.tape import Node, next_order
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interpreters.levels import innermost, is_on_a_tape
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.autograd._backward import new_pass


def tracked(primal: Tensor, keeps_history: bool) -> Tensor:
    """The same values with a node of their own, on the innermost tape. Levels beneath keep their parts."""
    level = innermost()
    if level is not None and level.held(primal) is None:
        primal = level.lifted(primal)
    if keeps_history and primal.requires_grad:
        return multi_out(primal, 1)[0]
    return on_memory(primal._ef_memory).requires_grad_()


class Pullback:
    """Call the function on `inputs` inside `recording()`, and hand its results to `finish`."""

    def __init__(self, primals: Sequence[Tensor]) -> None:
        self.level, self.start = innermost(), next_order()
        self.enabled = current_mode().grad_enabled
        with self.recording():
            self.inputs = [tracked(each, self.enabled) for each in primals]
        self.targets: list[Any] = [each._ef_node for each in self.inputs]
        self.roots: list[Node | None] = []
        self.goes_on = False  # whether something outside differentiates the results, on the same tape

    @contextmanager
    def _tape(self, records: bool, **changes: Any) -> Iterator[None]:
        level: Any = self.level or self
        before, level.recording = getattr(level, "recording", True), records
        try:
            with switched(**changes):
                yield
        finally:
            level.recording = before

    def recording(self) -> Any:
        return self._tape(True, grad_enabled=True)

    def _history(self, value: Any) -> Node | None:
        level = self.level
        if not isinstance(value, Tensor) or not (level is None or level.held(value) is not None):
            return None
        return value._ef_history()

    def finish(self, outputs: Sequence[Tensor | None], others: Sequence[Any] = ()) -> None:
        """`others` are the results that are not differentiated here."""
        self.roots = list(map(self._history, outputs))
        self.goes_on = self.enabled and self._reaches_outside([*self.roots, *map(self._history, others)])

    def _reaches_outside(self, roots: list[Any]) -> bool:
        seen, waiting = {None, *roots}, list(filter(None, roots))
        while waiting:
            node = waiting.pop()
            if node._order > self.start:
                return True
            for edge in node._edges:
                if edge not in seen:
                    seen.add(edge)
                    waiting.append(edge)
        return False

    def released(self, value: Any) -> Any:
        """A result, without a history that only this call has a use for."""
        if self.goes_on or self._history(value) is None:
            return value
        return on_memory(value._ef_memory)

    def __call__(self, vectors: Sequence[Tensor | None], retain: bool = True) -> list[Tensor]:
        """For each input, the vectors of the outputs times their Jacobians."""
        live: list[Any] = [
            pair for pair in zip(self.roots, vectors) if pair[0] is not None and pair[1] is not None
        ]
        enabled = current_mode().grad_enabled
        create = enabled and (self.goes_on or any(is_on_a_tape(vector) for _, vector in live))
        run = new_pass([root for root, _ in live], self.targets, retain or create, create)
        if self.targets:
            with self._tape(
                create, grad_enabled=create or (enabled and self.level is not None), autocast=None
            ):
                for root, vector in live:
                    run.send(root, [vector])
                run.run()
        return [
            run.collected[each] if each in run.collected else copy(0, each._spec.like())
            for each in self.targets
        ]

    def transposed(self, outputs: Sequence[Tensor]) -> Pullback:
        """What takes tangents of the inputs to those of the outputs, without another call of the function."""
        result = Pullback([copy(0, each._ef_memory.spec.like()) for each in outputs])
        with result.recording():
            gradients = self(result.inputs)
        result.start = self.start
        result.finish(gradients)
        return result


def transpose(function: Callable[..., Any], specs: Sequence[Spec], vectors: Sequence[Tensor]) -> list[Tensor]:
    """A linear function's transpose. A vector is broadcast to its result, which may be None."""
    pullback = Pullback([copy(0, each.like()) for each in specs])
    with pullback.recording():
        outputs = function(*pullback.inputs)
    pullback.finish(outputs)
    return pullback(
        [None if output is None else vector.expand(output.shape) for output, vector in zip(outputs, vectors)],
        False,
    )
