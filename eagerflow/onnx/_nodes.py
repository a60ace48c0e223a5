"""An ONNX graph while it is built: nodes in order, and values with Python's operators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eagerflow._core.values.dtype import bool_, int64
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints

# Kinds of node that are not ONNX's. Their `data` is a position, a tensor, an array, and a reason.
INPUT, WEIGHT, NUMBERS, MISSING = "<input>", "<weight>", "<numbers>", "<missing>"
CHOICE = "<choice>"  # its first input if its attribute `first` is `Seen`, or else its second
END = 2**63 - 1


class OnnxExporterError(RuntimeError):
    """The model cannot be written as an ONNX graph."""

    __module__ = "eagerflow.onnx"


class Untranslatable(Exception):
    """A rule does not cover this call. That matters only if an output depends on it."""


@dataclass(frozen=True)
class Seen:
    """An attribute that only some sizes reveal. It is set if it was at any size."""

    holds: bool = field(compare=False)


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    data: Any = None
    outputs: list[Value] = field(default_factory=list)
    origin: str = ""  # the op that it translates


def _operator(kind: str, reflected: bool = False, dtype: DType | None = None) -> Any:
    def apply(self: Value, other: Any) -> Value:
        return self.graph.add(kind, *((other, self) if reflected else (self, other)), dtype=dtype)

    return apply


class Value:
    """An output of a node. Only one that stands for a tensor knows its `shape`."""

    shape: Ints

    def __init__(self, graph: Graph, node: Node, dtype: DType) -> None:
        self.graph, self.node, self.dtype = graph, node, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.add(kind, self, *others, **attributes)

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __mod__ = _operator("MatMul"), _operator("Mod")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __lt__, __gt__ = _operator("Less", dtype=bool_), _operator("Greater", dtype=bool_)
    equals = _operator("Equal", dtype=bool_)

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __invert__(self) -> Value:
        return self.op("Not")

    def __abs__(self) -> Value:
        return self.op("Abs")

    def _or_equal(self, kind: str, other: Any) -> Value:
        if self.graph.opset < 12:
            return self.op(kind, other, dtype=bool_) | self.equals(other)
        return self.op(f"{kind}OrEqual", other, dtype=bool_)

    def __le__(self, other: Any) -> Value:
        return self._or_equal("Less", other)

    def __ge__(self, other: Any) -> Value:
        return self._or_equal("Greater", other)

    def isnan(self) -> Value:
        return self.op("IsNaN", dtype=bool_) if self.dtype.is_floating_point else ~self.equals(self)

    def isinf(self) -> Value:
        return self.op("IsInf", dtype=bool_) if self.dtype.is_floating_point else ~self.equals(self)

    def where(self, chosen: Any, otherwise: Any) -> Value:
        dtype = (chosen if isinstance(chosen, Value) else otherwise).dtype
        pair = [
            each if isinstance(each, Value) else self.graph.numbers(each, dtype)
            for each in (chosen, otherwise)
        ]
        if dtype is bool_:
            return (self & pair[0]) | (~self & pair[1])
        return self.op("Where", *pair, dtype=dtype)

    def to(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        result = self.op("Cast", dtype=dtype, to=dtype)
        if hasattr(self, "shape"):
            result.shape = self.shape
        return result

    def reshape(self, shape: Sequence[int]) -> Value:
        literal_zeros = {"allowzero": 1} if self.graph.opset >= 14 else {}
        return self.op("Reshape", self.graph.numbers(shape), **literal_zeros).shaped(shape)

    def expand(self, shape: Sequence[int]) -> Value:
        return self.op("Expand", self.graph.numbers(shape)).shaped(shape)

    def shaped(self, shape: Sequence[int]) -> Value:
        if -1 not in shape:
            self.shape = tuple(shape)
        return self

    def permute(self, order: Iterable[int]) -> Value:
        order = tuple(order)
        return self if order == tuple(sorted(order)) else self.op("Transpose", perm=order)

    def along(self, kind: str, axes: Iterable[int], since: int, **attributes: Any) -> Value:
        """A node whose axes are an attribute before the opset `since`, and an input from then on."""
        if not (axes := tuple(axes)):
            return self
        if self.graph.opset < since:
            return self.op(kind, axes=axes, **attributes)
        return self.op(kind, self.graph.numbers(axes), **attributes)

    def squeeze(self, *axes: int) -> Value:
        return self.along("Squeeze", axes, 13)

    def unsqueeze(self, *axes: int) -> Value:
        return self.along("Unsqueeze", axes, 13)

    def reduce(self, fold: str, axes: Iterable[int], keep: bool) -> Value:
        return self.along(f"Reduce{fold}", axes, 13 if fold == "Sum" else 18, keepdims=int(keep))

    def cut(
        self, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], steps: Sequence[int]
    ) -> Value:
        return self.op("Slice", *map(self.graph.numbers, (starts, ends, axes, steps))) if axes else self

    def take(self, index: Value | int | Sequence[int], axis: int) -> Value:
        return self.op("Gather", index if isinstance(index, Value) else self.graph.numbers(index), axis=axis)


class Graph:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        self.origin = ""

    def several(
        self, kind: str, inputs: Iterable[Value | None], dtypes: Iterable[DType], **attributes: Any
    ) -> list[Value]:
        node = Node(kind, list(inputs), attributes, origin=self.origin)
        node.outputs = [Value(self, node, dtype) for dtype in dtypes]
        self.nodes.append(node)
        return node.outputs

    def add(self, kind: str, *inputs: Any, dtype: DType | None = None, **attributes: Any) -> Value:
        """A node with one output. That, and any number among the inputs, has the first value's dtype."""
        first = next(each.dtype for each in inputs if isinstance(each, Value))
        given = [
            each if each is None or isinstance(each, Value) else self.numbers(each, first) for each in inputs
        ]
        return self.several(kind, given, [dtype or first], **attributes)[0]

    def source(self, kind: str, data: Any, dtype: DType, shape: Ints) -> Value:
        (value,) = self.several(kind, (), [dtype])
        value.node.data, value.shape = data, shape
        return value

    def numbers(self, values: Any, dtype: DType = int64) -> Value:
        """A constant, unless it turns out to follow the sizes of the inputs. It is rounded only then."""
        array = (
            np.array(values, np.float64) if dtype.is_floating_point else np.array(values).astype(dtype._numpy)
        )
        return self.source(NUMBERS, array, dtype, array.shape)

    def count_to(self, count: int) -> Value:
        return self.numbers(0).op("Range", count, 1).shaped((count,))

    def join(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.add("Concat", *values, axis=axis)

    def require(self, opset: int) -> None:
        if self.opset < opset:
            raise Untranslatable(f"needs opset_version={opset} or later")

    def drop_dead(self) -> None:
        alive = {each.node for each in self.outputs}
        for node in reversed(self.nodes):
            if node in alive or node.kind == INPUT:
                alive.update((node, *(each.node for each in node.inputs if each is not None)))
        self.nodes = [node for node in self.nodes if node in alive]

    def structure(self) -> list[Any]:
        """All but its sizes and numbers: an entry for each node, and one for the outputs."""
        places = {
            value: (at, port) for at, node in enumerate(self.nodes) for port, value in enumerate(node.outputs)
        }
        entries: list[Any] = [
            (
                node.kind,
                [each and places[each] for each in node.inputs],
                node.attributes,
                [each.dtype for each in node.outputs],
            )
            for node in self.nodes
        ]
        return [*entries, [places[each] for each in self.outputs]]
