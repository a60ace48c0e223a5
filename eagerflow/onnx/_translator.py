"""The interpreter that says each op in ONNX as it goes by.

ONNX has no memory, so each storage has a current value and each view knows how to read it. A write
through a view gives the storage a new value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from eagerflow._core.dispatch.op import as_operand
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.views import ViewOp
from eagerflow._core.dispatch.writes import COPY, WriteOp
from eagerflow._core.mode import Interpreter, current_mode
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import NUMBER_SPECS, Spec, promoted_dtype
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow.jit._recorder import place
from eagerflow.onnx._nodes import INPUT, MISSING, WEIGHT, Graph, OnnxExporterError, Untranslatable, Value
from eagerflow.onnx._rules import RULES
from eagerflow.onnx._rules.moves import positions, put
from eagerflow.onnx._rules.pointwise import FORMULAS, ON_BOOL
from eagerflow.onnx._rules.views import REGROUPING, dimension_order, strided

_READS = {"read", "export"}
_TAKE_FLOAT16 = ("linear", "matmul", "conv", "max_pool", "avg_pool", "softmax", "batch_norm")


@dataclass(eq=False)
class _Contents:
    """What a storage holds now. It is `free` if it depends on no input, weight or random draw."""

    value: Value
    free: bool
    is_weight: bool = False  # from outside the model's run, and not yet written


@dataclass(eq=False)
class _Window:
    """A tensor's memory: all of some contents, or a view of another window."""

    contents: _Contents
    spec: Spec
    parent: _Window | None = None
    name: str = ""
    arguments: Sequence[Any] = ()
    shown: dict[Value, Value] = field(default_factory=dict)  # by the parent's value


class Translator(Interpreter):
    rank = 15  # after autocast, whose casts belong to the model

    def __init__(self, opset: int) -> None:
        self.graph = Graph(opset)
        self._windows: WeakKeyDictionary[Any, dict[int, _Window]] = WeakKeyDictionary()
        self._inside = False

    def add_input(self, tensor: Tensor, position: int) -> None:
        self._begin(tensor, self.graph.source(INPUT, position, tensor.dtype, tuple(tensor.shape)), False)

    def value_of(self, tensor: Tensor) -> Value:
        return self._read(self._window(tensor))

    def process(self, call: Any) -> Any:
        op, arguments = call.op, list(call.arguments)
        if self._inside or op.name in ("draw", "use", "hooks", "check_bounds", "detach", "identity"):
            return call.proceed()
        free = op.kind is not Kind.RANDOM and all(
            self._window(each).contents.free for each in arguments if isinstance(each, Tensor)
        )
        if op.name in _READS:
            if not free:
                raise OnnxExporterError(
                    "onnx.export: the model reads a tensor's values on the host (item(), bool(), tolist(), "
                    "numpy(), or a result whose shape depends on values), which the file would freeze; "
                    f"keep them in tensors, as with where() ({place()})"
                )
            return call.proceed()
        computing = op.op if isinstance(op, WriteOp) else op
        if op.name not in RULES and op.name not in FORMULAS and computing.composed is not None:
            return self._compose(op, arguments)
        written = [arguments[at] for at in op.written(arguments)]
        for tensor in written:
            self._admit_write(tensor)
        self.graph.origin = op.name
        is_view = isinstance(op, ViewOp)
        given = [
            self.value_of(each) if isinstance(each, Tensor) and not is_view else each for each in arguments
        ]
        self._inside = True
        try:
            result = call.proceed()
        finally:
            self._inside = False
        if is_view:
            parent = self._window(arguments[0])
            self._note(
                result, _Window(parent.contents, result._ef_memory.spec, parent, op.name, arguments[1:])
            )
            return result
        if isinstance(op, WriteOp):
            layout = [written[0]._ef_memory.spec] if computing is COPY else []
            arguments, given = arguments[1:] + layout, given[1:] + layout
        outputs = written or (result if isinstance(result, tuple) else (result,))
        values = self._translate(computing, arguments, given, outputs)
        for tensor, value in zip(outputs, values):
            if written:
                self._write(self._window(tensor), value, free)
            elif value is not None:
                self._begin(tensor, value, free)
        return result

    def _compose(self, op: Any, arguments: list[Any]) -> Any:
        """Its ops come by, though an interpreter's own are usually hidden from it."""
        mode = current_mode()
        mode.interpreters = (self, *mode.interpreters)  # until `process` returns
        return op.composed(*arguments)

    def _translate(
        self, op: Any, arguments: list[Any], given: list[Any], outputs: Sequence[Any]
    ) -> list[Any]:
        """A value for each output. What cannot be said is an error only once it proves to be needed."""
        specs = [each._ef_memory.spec if isinstance(each, Tensor) else None for each in outputs]
        reason = "has no translation to ONNX"
        found: Any = ()
        try:
            if any(each is not None and each.dtype.is_complex for each in specs):
                raise Untranslatable("gives complex numbers, with which ONNX cannot compute")
            if op.name in FORMULAS:
                found = self._pointwise(op, arguments, given)
            elif op.name == "multi_out":
                found = (given[0],) * len(outputs)
            elif op.name in RULES:
                narrow = getattr(op, "moves", False) or op.name == "embedding"
                found = RULES[op.name](self.graph, *(given if narrow else _widened(op.name, given)))
        except Untranslatable as error:
            reason = str(error)
        values = (*found, *[None] * len(specs)) if isinstance(found, tuple) else (found, *[None] * len(specs))
        return [spec and self._as_tensor(value, spec, reason) for value, spec in zip(values, specs)]

    def _as_tensor(self, value: Value | None, spec: Spec, reason: str) -> Value:
        if value is None:
            return self.graph.source(MISSING, reason, spec.dtype, spec.shape)
        return value.to(spec.dtype).shaped(spec.shape)

    def _pointwise(self, op: Any, arguments: list[Any], given: list[Any]) -> Value:
        operands = [as_operand(op.name, "operand", each) for each in arguments]
        specs = [
            each._ef_memory.spec if isinstance(each, Tensor) else NUMBER_SPECS[type(each)]
            for each in operands
        ]
        masks = [name == "condition" for name in op.parameters]
        dtype = op.declaration(*specs).dtype
        if dtype is dtypes.bool_:
            dtype = promoted_dtype(*(spec for spec, is_mask in zip(specs, masks) if not is_mask))
        wide = dtype
        if any(each.dtype.is_complex for each in specs):
            raise Untranslatable("takes complex numbers, with which ONNX cannot compute")
        if dtype.itemsize < 4 and not (dtype is dtypes.bool_ and op.name in ON_BOOL):
            wide = dtypes.float32 if dtype.is_floating_point else dtypes.int32
        values = []
        for value, operand, is_mask in zip(given, operands, masks):
            if not isinstance(value, Value):
                if isinstance(operand, Tensor):  # it was an array
                    value = self.graph.numbers(value, operand.dtype)
                else:
                    rounds = op.compares and dtype.is_floating_point
                    value = self.graph.numbers(
                        operand, dtypes.bool_ if is_mask else dtype if rounds else wide
                    )
            values.append(value if is_mask else value.to(wide))
        return FORMULAS[op.name](*values)

    def _note(self, tensor: Tensor, window: _Window) -> _Window:
        memory = tensor._ef_memory
        self._windows.setdefault(memory.storage, {})[id(memory)] = window
        return window

    def _begin(self, tensor: Tensor, value: Value, free: bool, is_weight: bool = False) -> _Window:
        return self._note(tensor, _Window(_Contents(value, free, is_weight), tensor._ef_memory.spec))

    def _window(self, tensor: Tensor) -> _Window:
        memory = tensor._ef_memory
        known = self._windows.get(memory.storage, {})
        window = known.get(id(memory))
        if window is not None and window.spec.shape == memory.spec.shape:
            return window
        if any(not each.contents.is_weight for each in known.values()):
            reason = "shares memory with another in a way that ONNX cannot say; clone() it"
            self.graph.origin = "a tensor"
            return self._begin(
                tensor, self.graph.source(MISSING, reason, tensor.dtype, memory.spec.shape), False
            )
        alias = on_memory(memory)
        return self._begin(
            tensor, self.graph.source(WEIGHT, alias, tensor.dtype, memory.spec.shape), False, True
        )

    def _admit_write(self, tensor: Tensor) -> None:
        contents = self._window(tensor).contents
        if len({each.contents for each in self._windows[tensor._ef_memory.storage].values()}) > 1:
            raise OnnxExporterError(
                "onnx.export: the model writes a tensor that shares memory with another of its tensors; "
                "clone() one of them"
            )
        contents.is_weight = False

    def _show(self, window: _Window, parent: Value) -> Value:
        """What a view shows of a value that has its parent's shape."""
        assert window.parent is not None
        self.graph.origin, reason, shown = window.name, "has no translation to ONNX", None
        try:
            if window.name == "as_strided":
                shown = strided(self.graph, parent, window.parent.spec, *window.arguments)
            elif window.name in RULES:
                shown = RULES[window.name](self.graph, parent, *window.arguments)
        except Untranslatable as error:
            reason = str(error)
        if shown is None:
            return self.graph.source(MISSING, reason, window.spec.dtype, window.spec.shape)
        return shown.shaped(window.spec.shape)

    def _through(self, window: _Window, whole: Value, show: Callable[[_Window, Value], Value]) -> Value:
        chain = []
        while window.parent is not None:
            chain.append(window)
            window = window.parent
        for each in reversed(chain):
            whole = show(each, whole)
        return whole

    def _read(self, window: _Window) -> Value:
        def show(view: _Window, parent: Value) -> Value:
            if parent not in view.shown:
                view.shown = {parent: self._show(view, parent)}
            return view.shown[parent]

        origin = self.graph.origin
        value = self._through(window, window.contents.value, show)
        self.graph.origin = origin
        return value

    def _write(self, window: _Window, value: Value, free: bool) -> None:
        contents = window.contents
        while (parent := window.parent) is not None:
            if window.name in REGROUPING:
                value = value.reshape(parent.spec.shape)
            elif (order := dimension_order(window.name, parent.spec.ndim, *window.arguments)) is not None:
                value = value.permute(map(order.index, range(len(order)))).shaped(parent.spec.shape)
            else:
                places = self._through(window, positions(self.graph, contents.value.shape), self._show)
                value = put(contents.value, places, value)
                break
            window = parent
        contents.value, contents.free = value, free


def _widened(name: str, given: list[Any]) -> list[Any]:
    """Half precision computes in float32 and rounds once, but for what runtimes do so themselves."""
    kept = dtypes.float16 if name.startswith(_TAKE_FLOAT16) and not name.endswith("unrounded") else None
    return [
        each.to(dtypes.float32)
        if isinstance(each, Value)
        and each.dtype.is_floating_point
        and each.dtype.itemsize < 4
        and each.dtype is not kept
        else each
        for each in given
    ]
