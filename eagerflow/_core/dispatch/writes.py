"""Explicit writes: `add_`, `+=`, `x[i] = v`, `out=` and `inplace=True`."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from eagerflow._core.dispatch.backends import copier
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp, as_operand, finish_recording, record
from eagerflow._core.dispatch.plan import unchanged
from eagerflow._core.dispatch.precision import uncast
from eagerflow._core.dispatch.registry import COMPOSE, Kind, Op
from eagerflow._core.launch import launch
from eagerflow._core.memory.gate import admit_write, check_writable, duplicate, finish_write
from eagerflow._core.memory.moves import resize
from eagerflow._core.memory.pool import address_on
from eagerflow._core.mode import InPlace, Mode, warn
from eagerflow._core.tape import Leaf, MirrorNode, Node, WriteNode
from eagerflow._core.values.dtype import can_cast
from eagerflow._core.values.spec import Layout, Operand, Spec, broadcast_shape
from eagerflow._core.values.storage import Memory, Mirror, contents_of, storage_of
from eagerflow._core.values.tensor import Tensor, TensorCore, history, on_memory


def _copy(input: Operand, layout: Layout) -> Spec:
    if broadcast_shape("copy", input.shape, layout.shape) != layout.shape:
        raise RuntimeError(
            f"copy: a value of shape {input.shape} does not fit a tensor of shape {layout.shape}"
        )
    if input.is_number and input.dtype.is_complex and not layout.dtype.is_complex:
        raise RuntimeError(f"copy: a complex number cannot be converted to {layout.dtype}; use its .real")
    return layout


COPY = _COPY = KernelOp(_copy, "copy", Kind.LINEAR, InPlace.NONE, moves=True)
COPY.gradients(input=unchanged)


class WriteOp(Op):
    """An elementwise op, or a copy, with a first argument that takes the result. Errors call it `label`."""

    __slots__ = ("label", "op")

    def __init__(self, op: KernelOp, label: str) -> None:
        Op.__init__(self, op.name, op.kind, InPlace.NON_RESTRICTING)
        self.op, self.label, self.composed = op, label, self.through_a_result

    def written(self, arguments: Sequence[Any]) -> Sequence[int]:
        return (0,)

    def through_a_result(self, target: Tensor, *operands: Any) -> None:
        """For a target of another dtype, or one that must be resized."""
        deliver(self.label, target, uncast(bind, self.op, list(operands)), operands)

    def run(self, arguments: list[Any], mode: Mode) -> Any:
        target, operands = arguments[0], arguments[1:]
        memory = target._ef_memory
        storage = storage_of(memory)
        check_writable(self.label, memory)
        later = mode.capture is not None and mode.capture.can_rewrite(self.op, memory, operands, mode)
        for position in range(len(operands)):
            if not later and isinstance(operands[position], TensorCore):
                operand = operands[position]
                if _overlaps(memory, operand._ef_memory):
                    apart = duplicate(operand._ef_memory, f"{self.label} overwrites what it reads")
                    operands[position] = on_memory(apart, history(operand))
        buffer: Any
        buffer, layout = (None, storage.layout) if later else contents_of(memory)
        array = storage.array
        if self.op is _COPY:
            operands.append(layout)
        values: list[Any] = [None] * (len(operands) + 1)
        signature = operands[:]
        edges = self.op.unpack(operands, None if later else values, signature, mode)
        plan = self.op.plan(signature, layout)
        if plan.run is None:
            return COMPOSE
        base = _base_to_write(self.label, target, mode)
        node = made_by = None
        if edges is None or not plan.differentiable:
            pass
        elif self.op is _COPY and base is not target:
            made_by = edges[0]  # the write's own node does all that a copy's would
        elif (recipe := plan.recipe(self.op, edges)) is None:
            return COMPOSE
        else:
            node = made_by = record(recipe, plan, operands, edges)
        recording = made_by is not None or (mode.grad_enabled and base._ef_node is not None)
        if recording:
            _check_differentiable(self.label, base._ef_memory.spec, layout)
        if not admit_write(memory, self.label, () if node is None else node._saved):
            return None
        moved = not later and storage.array is not array
        if later:
            mode.capture.rewrite(self.op, plan, operands, storage)
        else:
            if moved:
                buffer, found = contents_of(memory)
                if found is not layout:  # another thread has just made all the branches plain
                    buffer = copier(found, layout)(buffer)
                    storage.contents = buffer, layout
            values[-1] = buffer
            start = perf_counter() if mode.interpreters else 0.0
            try:
                launch(plan.run, values)
            finally:
                if storage.ties is not None:
                    finish_write(memory, buffer, layout)
            for interpreter in mode.interpreters:
                interpreter.launched(self, plan, arguments, -1 if moved else 0, start)
        if recording:
            rewrite_history(target, base, made_by)
            if base._ef_node is not None:
                base._ef_node._decision = "moved" if moved else "written"
            if node is not None:
                node._decision = "moved" if moved else "written"
                finish_recording(node, [target], mode)
        return None


_assignments: dict[str, WriteOp] = {}


def copy(input: Any, layout: Spec) -> Tensor:
    """A tensor or number, broadcast and cast into a new tensor of a dense layout."""
    return bind(_COPY, [input, layout])


def resolved(input: Tensor) -> Tensor:
    """A tensor whose memory holds the values that it shows: itself, unless it is a `Mirror`."""
    return copy(input, input._ef_memory.spec.compact()) if type(input._ef_memory) is Mirror else input


def assign(target: Tensor, value: Any, name: str = "copy_") -> Tensor:
    """Write a tensor or number into `target`, broadcast and cast."""
    if not isinstance(value, TensorCore) and type(value) is not float and type(value) is not int:
        value = as_operand(name, "value", value)
    if not isinstance(target, TensorCore):
        raise TypeError(f"{name}: argument 'input' must be a Tensor, not {type(target).__name__}")
    op = _assignments.get(name)
    if op is None:
        op = _assignments[name] = WriteOp(_COPY, name)
    bind(op, [target, value])
    return target


def deliver(name: str, target: Any, result: Any, arguments: Sequence[Any]) -> Any:
    """Put a computed result, or a tuple of them, into the user's `out`."""
    if isinstance(result, tuple):
        if not isinstance(target, (tuple, list)) or len(target) != len(result):
            raise TypeError(f"{name}: out must be a tuple of {len(result)} tensors")
        for each, value in zip(target, result, strict=True):
            _fit_target(name, each, value._ef_memory.spec, arguments)
        written = [assign(each, value, name) for each, value in zip(target, result, strict=True)]
        return type(result)(*written) if hasattr(result, "_fields") else tuple(written)
    _fit_target(name, target, result._ef_memory.spec, arguments)
    return assign(target, result, name)


def call_into(op: KernelOp, target: Any, arguments: list[Any]) -> Any:
    """`op(*arguments, out=target)`. An elementwise kernel writes straight into the target."""
    if op.prepare is None or not isinstance(target, TensorCore):
        return deliver(op.name + "_", target, uncast(bind, op, list(arguments)), arguments)
    if op.into is None:
        op.into = WriteOp(op, op.name + "_")
    arguments.insert(0, target)
    bind(op.into, arguments)
    return target


def _fit_target(name: str, target: Any, result: Spec, arguments: Sequence[Any]) -> None:
    if not isinstance(target, Tensor):
        raise TypeError(f"{name}: out must be a Tensor, not {type(target).__name__}")
    spec = target._ef_memory.spec
    if spec.dtype is not result.dtype and not can_cast(result.dtype, spec.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the output's type {spec.dtype}; "
            "use the out-of-place form, or convert the output first"
        )
    if spec.shape == result.shape:
        return
    mismatch = f"{name}: the output has shape {spec.shape}, but the result has shape {result.shape}"
    if target.requires_grad or id(target) in map(id, arguments) or (spec.numel and target._base is not None):
        raise RuntimeError(mismatch)
    if spec.numel:
        warn(f"{mismatch}; the output was resized")
    resize(name, target, result.like(dtype=spec.dtype).on(spec.device), keep=False)


def _overlaps(memory: Memory, other: Memory) -> bool:
    """Whether what is read shares addresses with what is written, other than element for element."""
    if other is memory:
        return memory.spec.overlapping
    storage, source = storage_of(memory), storage_of(other)
    if source is not storage and (storage.ties is None or source.ties is None):
        return False
    written, spec = contents_of(memory)
    read, read_spec = contents_of(other)
    ahead = address_on(read, read_spec) - address_on(written, spec)
    if not -read_spec.reach < ahead < spec.reach:
        return False
    return bool(
        ahead or spec.itemsize != read_spec.itemsize or spec.overlapping or not spec.laid_out_as(read_spec)
    )


def check_not_leaf(name: str, base: Tensor, is_view: bool) -> None:
    if type(base._ef_node) is Leaf:
        raise RuntimeError(
            f"{name}: {'a view of ' if is_view else ''}a leaf Variable that requires grad is being used "
            "in an in-place operation; write it under no_grad(), or clone() it first"
        )


def _base_to_write(name: str, target: Tensor, mode: Mode) -> Tensor:
    """The tensor whose history a write changes."""
    base = target._base
    if base is None or storage_of(base._ef_memory) is not storage_of(target._ef_memory):
        base = target
    if mode.grad_enabled and base._ef_node is not None:
        if type(base._ef_node) is Leaf:
            check_not_leaf(name, base, base is not target)
        if history(target) is None:
            raise RuntimeError(
                f"{name}: a view was created in no_grad mode and is being modified inplace with grad mode "
                "enabled; make the view and the write both inside no_grad(), or both outside"
            )
    return base


def _check_differentiable(name: str, frame: Spec, window: Spec) -> None:
    if frame.overlapping:
        raise RuntimeError(f"{name}: cannot differentiate a write into overlapping memory; clone() it first")
    if frame.dtype is not window.dtype:
        raise RuntimeError(
            f"{name}: cannot differentiate a write through a view between real and complex; "
            "clone() the view first, or build the value with complex(real, imag)"
        )


def base_to_write(name: str, target: Tensor, mode: Mode, value: Node | None) -> Tensor:
    """For an interpreter that does a write itself: the checks of one that is recorded, and its base."""
    base = _base_to_write(name, target, mode)
    if value is not None or (mode.grad_enabled and base._ef_node is not None):
        _check_differentiable(name, base._ef_memory.spec, target._ef_memory.spec)
    return base


def rewrite_history(target: Tensor, base: Tensor, value: Node | None) -> None:
    """Record that `target`, which is `base` or a view of it, now holds what `value` made."""
    record_write(target, base, value)
    if base._ef_twin is not None:
        base._ef_twin.tell_others(target, base, value)


def record_write(target: Tensor, base: Tensor, value: Node | None) -> None:
    """The same in the history of `base` alone."""
    before = base._ef_node
    if value is not None and (type(target._ef_memory) is Mirror) != (type(base._ef_memory) is Mirror):
        value = MirrorNode(target._ef_memory.spec, (value,))
    if base is not target or value is None or (before is not None and before not in value._edges):
        offset = target._ef_memory.offset - base._ef_memory.offset
        value = WriteNode(base._ef_memory.spec, before, value, target._ef_memory.spec, offset)
    base._ef_set_history(value)
