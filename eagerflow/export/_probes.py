"""Trying a model at other sizes than its example's."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, Generic, TypeAlias, TypeVar

from eagerflow._core.values.spec import Ints
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange
from eagerflow.export._dims import Dim
from eagerflow.utils._pytree import tree_map_only

Point: TypeAlias = Ints  # a size for each symbol
_R = TypeVar("_R")
_STEPS = (2, -1, 4, 8, 16, 32, 64, -2, -8, -16, -32)  # for models that take only some sizes


class Prober(Generic[_R]):
    """`axes` has the dynamic axes of each example. `run` raises at a point that the model does not take."""

    fatal: tuple[type[Exception], ...] = ()

    def __init__(
        self, examples: Sequence[Tensor], axes: Sequence[dict[int, Dim]], run: Callable[[Point], _R]
    ) -> None:
        self.examples, self._run = examples, run
        self._axes = [
            {axis: (dim, (dim.root, dim.root_size(example.shape[axis]))) for axis, dim in own.items()}
            for example, own in zip(examples, axes)
        ]
        self._symbols = list(dict.fromkeys(symbol for own in self._axes for _, symbol in own.values()))
        self.example: Point = tuple(size for _, size in self._symbols)
        self.base = self.example  # from which the directions lead
        self.tried: dict[Point, _R | Exception] = {}
        self.fixed: dict[Dim, Exception] = {}  # axes at whose other sizes the model fails

    def describe(self, point: Point) -> str:
        return ", ".join(f"{dim.__name__}={size}" for (dim, _), size in zip(self._symbols, point))

    def shapes_at(self, point: Point) -> list[Ints]:
        sizes = dict(zip(self._symbols, point))
        return [
            tuple(
                own[at][0].size_at(sizes[own[at][1]]) if at in own else size
                for at, size in enumerate(each.shape)
            )
            for each, own in zip(self.examples, self._axes)
        ]

    def inputs_at(self, point: Point) -> list[Tensor]:
        """The example's elements, repeated or cut, so that indices and masks stay valid."""
        inputs = []
        for example, shape in zip(self.examples, self.shapes_at(point)):
            input = example.detach() if example.numel() else example.new_zeros(shape)
            for axis, size in enumerate(shape):
                if input.shape[axis] != size:
                    input = input.index_select(axis, arange(size, device=input.device) % input.shape[axis])
            inputs.append(input.contiguous().clone())
        return inputs

    def placed(self, inputs: Sequence[Tensor], arguments: Any) -> Any:
        """The arguments, with these tensors in the places of the examples."""
        given = dict(zip(map(id, self.examples), inputs))
        return tree_map_only(Tensor, lambda each: given[id(each)], arguments)

    def breaks_a_tie(self, point: Point) -> bool:
        """Whether in the example, but not here, a size is another, or the sum of two others."""
        every = range(len(point))
        return any(
            sum(self.example[at] for at in terms) == self.example[total]
            and sum(point[at] for at in terms) != point[total]
            for terms in (*combinations(every, 1), *combinations(every, 2))
            for total in every
        )

    def try_smallest(self, direction: Point) -> None:
        steps = min((size - 1) // abs(step) for size, step in zip(self.base, direction) if step)
        self.works(self.along(direction, -steps if max(direction) > 0 else steps), least=1)

    def works(self, point: Point, least: int = 2) -> bool:
        """A size below 2 is no evidence for others, since much takes another way there."""
        moved = [
            (dim, size) for (dim, _), size, before in zip(self._symbols, point, self.base) if size != before
        ]
        if not all(max(dim.min, least) <= size <= dim.max for dim, size in moved):
            return False
        if point not in self.tried:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # the example's run has given them
                    self.tried[point] = self._run(point)
            except self.fatal:
                raise
            except Exception as error:
                self.tried[point] = error.with_traceback(None)
        return not isinstance(self.tried[point], Exception)

    def along(self, direction: Point, steps: int = 1) -> Point:
        return tuple(size + steps * step for size, step in zip(self.base, direction))

    def _moves(self, symbol: int) -> Iterator[Point]:
        """Ways to change one size. It may have to stay equal to others, or a term of another."""
        sizes, every = self.example, range(len(self.example))
        peers = [{at for at in every if sizes[at] == size} for size in dict.fromkeys(sizes)]
        own = list(map(set, dict.fromkeys([(symbol,), *(tuple(each) for each in peers if symbol in each)])))
        totals = [
            {total}
            for total in every
            if total != symbol
            and any(sizes[symbol] + sizes[at] == sizes[total] for at in every if at not in (symbol, total))
        ]
        joint = [first | second for first in own for second in peers if symbol not in second]
        together = [each | total for each in own for total in totals]
        first = max(2 - sizes[symbol], 1)
        for group in (*together, *own, *joint):
            yield tuple(first * (at in group) for at in every)
        for step in (*_STEPS, sizes[symbol]):
            for group in (*own, *together):
                yield tuple(step * (at in group) for at in every)

    def find_directions(self) -> list[Point]:
        """In which the sizes can move. An axis that none of them moves is `fixed`."""
        found: list[Point] = []
        for symbol in sorted(range(len(self.example)), key=self.example.__getitem__):
            if any(each[symbol] for each in found):
                alone = tuple(int(at == symbol) for at in range(len(self.example)))
                found += [alone] * (alone not in found and self.works(self.along(alone)))
                continue
            known = len(self.tried)
            move = next((each for each in self._moves(symbol) if self.works(self.along(each))), None)
            if move is None:
                errors = list(self.tried.values())[known:] or [ValueError("its bounds allow no other size")]
                self.fixed[self._symbols[symbol][0]] = errors[0]  # type: ignore[assignment]
                continue
            if self.base[symbol] < 2:
                self.base = self.along(move)
                move = (
                    tuple(step // 2 for step in move) if (self.example[symbol], max(move)) == (0, 2) else move
                )
            found.append(move)
        return found
