"""One graph from several runs: each number that differs between them is computed from sizes in the graph.

A series has a number for each run. Its formula is the model's own arithmetic or, for what a function
computed inside, one of a few forms with at most four constants. It must give the whole series.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, combinations_with_replacement, permutations
from typing import Any, TypeAlias

import numpy as np

from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import float64, int64
from eagerflow._core.values.spec import Ints
from eagerflow.jit._recorder import Step
from eagerflow.onnx._nodes import CHOICE, INPUT, NUMBERS, WEIGHT, Graph, Node, OnnxExporterError, Seen, Value
from eagerflow.onnx._rules.pointwise import FORMULAS

Formula: TypeAlias = Callable[[], Value]  # adds the nodes that give a vector of one element
Term: TypeAlias = tuple[Array, Formula]
_MOST_SIZES = 10
_DIVISORS = (*range(2, 65), 100, 128, 160, 256, 320, 512, 1000, 1024)
_OPS: dict[Any, str] = {
    operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div",
    operator.pow: "pow", operator.floordiv: "floor_divide", operator.mod: "remainder", operator.neg: "neg",
    operator.abs: "abs", math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "round",
}  # fmt: skip


def _line(wanted: Array, term: Array) -> tuple[int, int] | None:
    """The whole numbers a and b with `wanted == a * term + b`."""
    low, high = term.argmin(), term.argmax()
    if low == high:
        return None
    scale = (wanted[high] - wanted[low]) // (term[high] - term[low])
    offset = wanted[low] - scale * term[low]
    return (int(scale), int(offset)) if (wanted == scale * term + offset).all() else None


def _scaled(formula: Formula, scale: int, offset: int) -> Formula:
    def scaled() -> Value:
        value = formula() if scale == 1 else formula() * scale
        return value + offset if offset else value

    return scaled


def _combined(kind: str, first: Formula, second: Formula | int) -> Formula:
    return lambda: first().op(kind, second() if callable(second) else second)


def _products(sizes: Sequence[Term]) -> list[Term]:
    terms = list(sizes)
    for count in (2, 3, 4):
        for (series, formula), *others in combinations_with_replacement(sizes[: _MOST_SIZES - count], count):
            for other, factor in others:
                series, formula = series * other, _combined("Mul", formula, factor)
            terms.append((series, formula))
    return terms


def _polynomial(wanted: Array, sizes: Sequence[Term]) -> Formula | None:
    lines = [(line, formula) for series, formula in _products(sizes) if (line := _line(wanted, series))]
    if lines:
        line, formula = min(lines, key=lambda each: each[0][1] != 0)
        return _scaled(formula, *line)
    for (first, one), (second, other) in permutations(sizes, 2):
        for scale in (1, -1, 2, -2):
            if line := _line(wanted - scale * second, first):
                return _combined("Add", _scaled(one, *line), _scaled(other, scale, 0))
            if line := _line(wanted, first + scale * second):
                return _scaled(_combined("Add", one, _scaled(other, scale, 0)), *line)
    for (first, one), (second, other) in combinations(sizes, 2):
        for kind, function in (("Min", np.minimum), ("Max", np.maximum)):
            if (wanted == function(first, second)).all():
                return _combined(kind, one, other)
    return None


def _clamped(wanted: Array, sizes: Sequence[Term]) -> Formula | None:
    for series, formula in sizes:
        for kind, function, limit in (("Min", np.minimum, wanted.max()), ("Max", np.maximum, wanted.min())):
            free = wanted != limit
            line = _line(wanted[free], series[free]) or (1, int((wanted - series)[free][0]))
            if (wanted == function(line[0] * series + line[1], limit)).all() and (
                free.sum() > 1 or not line[1]
            ):
                return _combined(kind, _scaled(formula, *line), int(limit))
    return None


def _quotient(wanted: Array, sizes: Sequence[Term]) -> tuple[Formula, int] | None:
    """With its divisor: a rounded quotient, a rounding to a multiple, or a remainder."""
    for is_plain in (True, False):
        for divisor in _DIVISORS:
            shifts = (0, divisor - 1) if is_plain or divisor > 16 else range(divisor)
            for (series, formula), shift, times in (
                (a, b, c) for a in sizes[:6] for b in shifts for c in (1, 3, 2)
            ):
                quotient = (series * times + shift) // divisor
                for rest in (0, 1, -1) if times == 1 else (0,):
                    line = _line(wanted - rest * series, quotient)
                    if not line or (
                        (line[1] or abs(line[0]) not in (1, divisor)) and (is_plain or len(set(quotient)) < 4)
                    ):
                        continue
                    whole = _scaled(_combined("Div", _scaled(formula, times, shift), divisor), *line)
                    return _combined("Add", whole, _scaled(formula, rest, 0)) if rest else whole, divisor
    return None


def _real(wanted: Array, sizes: Sequence[Term]) -> Formula | None:
    """A multiple of a power, a logarithm or a ratio of sizes."""

    def real(formula: Formula) -> Formula:
        return lambda: formula().to(float64)

    near = [
        (series + shift, _scaled(formula, 1, shift))
        for series, formula in _products(sizes)
        for shift in (0, -1, 1)
    ]
    terms: list[Term] = []
    with np.errstate(all="ignore"):
        for series, formula in near:
            for power in (1, -1, 0.5, -0.5):
                terms.append((series ** float(power), _combined("Pow", real(formula), power)))  # type: ignore[arg-type]
            terms.append((np.log(series), lambda formula=formula: real(formula)().op("Log")))  # type: ignore[misc]
        for (first, one), (second, other) in permutations(sizes, 2):
            terms.append((first / second, _combined("Div", real(one), real(other))))
        for series, formula in terms:
            ratios = wanted / series
            if np.isfinite(ratios).all() and np.allclose(ratios, ratios[0], rtol=3e-7, atol=0):
                return _scaled(formula, ratios[0], 0)
    return None


class Merger:
    """Builds `graph` from graphs of one structure. `shapes` has each value's series of sizes, where known."""

    def __init__(self, graphs: Sequence[Graph], steps: Sequence[dict[Any, Step]]) -> None:
        self.graph = Graph(graphs[0].opset)
        self.shapes: dict[Value, list[Ints]] = {}
        self.largest_divisor = 1
        self._given: dict[Ints, Formula] = {}  # by their series: the inputs' sizes
        self._met: dict[Ints, Formula] = {}  # and all others, the latest last
        self._computations: dict[tuple[Any, ...], list[Step]] = {}  # the model's own, by their series
        for key, first in steps[0].items():
            own = [each[key] for each in steps if key in each]
            if (
                len(own) == len(steps)
                and first.function in _OPS
                and not (first.function is round and first.operands[1:])
            ):
                self._computations.setdefault(tuple(each.value for each in own), own)
        self._made: dict[Any, Value] = {}
        self._versions: dict[Value, Sequence[Node]] = {}  # of numbers, which are made when they are used
        self._merged: dict[Value, Value] = {}
        for versions in zip(*(each.nodes for each in graphs)):
            self._add(versions)
        self.graph.outputs = [self._merged[each] for each in graphs[0].outputs]
        self.graph.drop_dead()

    def _add(self, versions: Sequence[Node]) -> None:
        node = versions[0]
        if node.kind == NUMBERS:
            self._versions[node.outputs[0]] = versions
            return
        if node.kind == WEIGHT and not all(_same_weight(node.data, each.data) for each in versions):
            raise _unexplained(node, "a tensor that was made outside of any op")
        if (
            node.kind in ("Expand", "Reshape")
            and node.inputs[0] in self._merged
            and all(map(_is_idle, versions))
        ):
            self._merged[node.outputs[0]] = self._merged[node.inputs[0]]
            return
        attributes = {
            name: int(any(each.attributes[name].holds for each in versions))
            if isinstance(value, Seen)
            else value
            for name, value in node.attributes.items()
        }
        inputs = list(node.inputs)
        if node.kind == CHOICE:
            chosen: Any = inputs[0 if attributes["first"] else 1]
            self._merged[node.outputs[0]] = value = self._merged.get(chosen) or self._numbers(chosen, node)
            self._note_shape(value, versions, 0)
            return
        if node.kind == "Resize":
            inputs[3 if attributes.pop("by_scales") else 2] = None
        self.graph.origin = node.origin
        inputs = [each and (self._merged.get(each) or self._numbers(each, node)) for each in inputs]
        outputs = self.graph.several(node.kind, inputs, [each.dtype for each in node.outputs], **attributes)
        outputs[0].node.data = node.data
        for port, value in enumerate(outputs):
            self._merged[node.outputs[port]] = value
            self._note_shape(value, versions, port)

    def _note_shape(self, value: Value, versions: Sequence[Node], port: int) -> None:
        if all(hasattr(each.outputs[port], "shape") for each in versions):
            self.shapes[value] = list(zip(*(each.outputs[port].shape for each in versions)))
            for series, formula in self._sizes_of(value).items():
                if versions[0].kind == INPUT:
                    self._given.setdefault(series, formula)
                else:
                    self._met[series] = self._met.pop(series, formula)

    def _sizes_of(self, value: Value) -> dict[Ints, Formula]:
        def size(axis: int) -> Value:
            if (value, axis) not in self._made:
                self._made[value, axis] = value.op("Shape", dtype=int64).take([axis], 0)
            return self._made[value, axis]

        varying = [
            (axis, series) for axis, series in enumerate(self.shapes.get(value, ())) if len(set(series)) > 1
        ]
        return {series: lambda axis=axis: size(axis) for axis, series in varying}  # type: ignore[misc]

    def _numbers(self, value: Value, user: Node) -> Value:
        arrays = [each.data for each in self._versions[value]]
        first, dtype = arrays[0], value.dtype
        if all(np.array_equal(each, first, equal_nan=dtype.is_floating_point) for each in arrays):
            return self.graph.numbers(first, dtype)
        own: dict[Ints, Formula] = {}
        for each in user.inputs:
            own |= self._sizes_of(self._merged[each]) if each in self._merged else {}
        known = {**self._given, **own, **dict(reversed(self._met.items()))} | own | self._given
        sizes = [(np.array(series), formula) for series, formula in known.items()]
        if any(each.shape != first.shape for each in arrays):
            return self._progression(arrays, sizes, user).to(dtype)
        is_shape = user.kind == "Reshape" and user.inputs[1] is value and -1 not in first
        elements = []
        for series in np.stack(arrays).reshape(len(arrays), -1).T:
            if (series == series[0]).all():
                elements.append(self.graph.numbers(series[:1], dtype))
            elif (found := self._computed(series, sizes, user, exactly=is_shape)) is not None:
                elements.append(found.to(dtype))
            else:
                elements.append(self.graph.numbers([-1]))
                is_shape = False
        joined = self.graph.join(elements, 0)
        return joined if first.ndim == 1 else joined.reshape(first.shape) if first.ndim else joined.squeeze(0)

    def _computed(self, series: Array, sizes: list[Term], user: Node, exactly: bool = False) -> Any:
        """With `exactly`, None where it would take more than a polynomial."""
        key = tuple(series.tolist())
        formula = next((formula for own, formula in sizes if (own == series).all()), None)
        if formula is not None or key in self._made:
            return formula() if formula else self._made[key]
        is_whole = (np.abs(series) < 2**53).all() and (series == np.round(series)).all()
        whole, near = series.astype(np.int64) if is_whole else None, sizes[:_MOST_SIZES]
        formula = None if whole is None else _polynomial(whole, near)
        if formula is None and (own := self._computations.pop(key, None)):
            formula = partial(self._as_the_model, own, sizes, user)
        if formula is None and whole is not None:
            if exactly:
                return None
            if found := _quotient(whole, near):
                formula, self.largest_divisor = found[0], max(self.largest_divisor, found[1])
            formula = formula or _clamped(whole, near)
        formula = formula or (None if is_whole else _real(series, near))
        if formula is None:
            raise _unexplained(user, f"a number ({', '.join(map(str, key[:6]))}, ...)")
        self._made[key] = formula()
        return self._made[key]

    def _as_the_model(self, steps: list[Step], sizes: list[Term], user: Node) -> Value:
        first = steps[0]
        dtype = int64 if all(isinstance(each, int) for each in (first.value, *first.operands)) else float64
        operands = [
            self._computed(np.array(series), sizes, user).to(dtype)
            if len(set(series)) > 1
            else self.graph.numbers(series[:1], dtype)
            for series in zip(*(each.operands for each in steps))
        ]
        return FORMULAS[_OPS[first.function]](*operands)

    def _progression(self, arrays: list[Array], sizes: list[Term], user: Node) -> Value:
        """Data as long as an axis, such as `range(n)` or `[0] * n`."""
        longest = max(arrays, key=np.size)
        if all(each.ndim == 1 for each in arrays) and len(longest) > 1 and longest.dtype.kind in "if":
            start, step = longest[0], longest[1] - longest[0]
            if all(np.array_equal(each, start + step * np.arange(len(each))) for each in arrays):
                count = self._computed(np.array([len(each) for each in arrays]), sizes, user).squeeze(0)
                steps = self.graph.add("Range", 0, count, 1)
                return steps.to(float64 if longest.dtype.kind == "f" else int64) * step + start
        raise _unexplained(user, "data from Python or NumPy")


def _is_idle(node: Node) -> bool:
    return getattr(node.inputs[0], "shape", 0) == getattr(node.outputs[0], "shape", 1)


def _same_weight(first: Any, second: Any) -> bool:
    return first._ef_memory is second._ef_memory or (first.shape == second.shape and first.equal(second))


def _unexplained(user: Node, what: str) -> OnnxExporterError:
    return OnnxExporterError(
        f"onnx.export: {user.origin} takes {what} that changes with a dynamic axis by no rule that could be "
        "found; compute it with tensors, or make that axis static"
    )
