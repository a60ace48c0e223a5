"""Explicit writes: `add_`, `+=`, `x[i] = v`, `out=` and `inplace=True`."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch import bind as calls
from eagerflow._core.dispatch.backends import copier, log_event, quiet
from eagerflow._core.dispatch.op import CONSTANT, Op, unchanged
from eagerflow._core.dispatch.precision import uncast
from eagerflow._core.memory.gate import admit_write, finish_write
from eagerflow._core.memory.moves import resize
from eagerflow._core.memory.pool import address_on
from eagerflow._core.mode import InPlace, local
from eagerflow._core.tape import Leaf, MirrorNode, Node, WriteNode
from eagerflow._core.values.dtype import can_cast
from eagerflow._core.values.spec import Layout, Operand, Spec, broadcast_shape
from eagerflow._core.values.storage import Mirror
from eagerflow._core.values.tensor import Tensor


def _copy(input: Operand, layout: Layout) -> Spec:
    if broadcast_shape("copy", input.shape, layout.shape) != layout.shape:
        raise RuntimeError(
            f"copy: a value of shape {input.shape} does not fit a tensor of shape {layout.shape}"
        )
    if input.is_number and input.dtype.is_complex and not layout.dtype.is_complex:
        raise RuntimeError(f"copy: a complex number cannot be converted to {layout.dtype}; use its .real")
    return layout


COPY = Op(_copy, InPlace.NONE, "copy", ("output",), (), differentiable=True, moves=True)
COPY.gradients(input=unchanged)


def copy(input: Any, layout: Spec) -> Tensor:
    """A tensor or number, broadcast and cast into a new tensor of a dense layout."""
    result: Tensor = calls.call(COPY, [input, layout])
    return result


def resolved(input: Tensor) -> Tensor:
    """A tensor whose memory holds the values that it shows: itself, unless it is a `Mirror`."""
    return copy(input, input._memory.spec.compact()) if type(input._memory) is Mirror else input


def assign(target: Tensor, value: Any, name: str = "copy_") -> Tensor:
    """Write a tensor or number into `target`, broadcast and cast."""
    if not isinstance(value, Tensor):
        value = calls.as_operand(name, "value", value)
    if _overlaps(target, (value,)):
        value = copy(value, value._memory.spec.compact())
    return _write(COPY, target, [value, target._memory.contents[1]], name)


def deliver(name: str, target: Any, result: Any, arguments: Sequence[Any]) -> Any:
    """Put a computed result, or a tuple of them, into the user's `out`."""
    if isinstance(result, tuple):
        if not isinstance(target, (tuple, list)) or len(target) != len(result):
            raise TypeError(f"{name}: out must be a tuple of {len(result)} tensors")
        for each, value in zip(target, result, strict=True):
            _fit_target(name, each, value._memory.spec, arguments)
        written = [assign(each, value, name) for each, value in zip(target, result, strict=True)]
        return type(result)(*written) if hasattr(result, "_fields") else tuple(written)
    _fit_target(name, target, result._memory.spec, arguments)
    return assign(target, result, name)


def call_into(op: Op, target: Any, arguments: list[Any]) -> Any:
    """`op(*arguments, out=target)`. An elementwise kernel writes straight into the target."""
    name = op.name + "_"
    if op.prepare is not None:
        signature = calls.unpack_any(op, arguments)[1]
        result = (op.plans.get(signature) or op.plan(signature)).spec
        _fit_target(name, target, result, arguments)
        if result.dtype is target._memory.spec.dtype and not _overlaps(target, arguments):
            return _write(op, target, arguments, name)
    return deliver(name, target, uncast(calls.call, op, list(arguments)), arguments)


def _fit_target(name: str, target: Any, result: Spec, arguments: Sequence[Any]) -> None:
    if not isinstance(target, Tensor):
        raise TypeError(f"{name}: out must be a Tensor, not {type(target).__name__}")
    spec = target._memory.spec
    if spec.dtype is not result.dtype and not can_cast(result.dtype, spec.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the output's type {spec.dtype}; "
            "use the out-of-place form, or convert the output first"
        )
    if spec.shape == result.shape:
        return
    mismatch = f"{name}: the output has shape {spec.shape}, but the result has shape {result.shape}"
    if (
        target.requires_grad
        or any(target is each for each in arguments)
        or (spec.numel and target._base is not None)
    ):
        raise RuntimeError(mismatch)
    if spec.numel:
        warnings.warn(f"{mismatch}; the output was resized", stacklevel=4)
    resize(name, target, result.like(dtype=spec.dtype).on(spec.device), keep=False)


def _overlaps(target: Tensor, arguments: Sequence[Any]) -> bool:
    """Whether an argument shares addresses with the target, other than element for element."""
    memory = target._memory
    storage = memory.storage
    for argument in arguments:
        if isinstance(argument, Tensor) and (argument._memory is not memory or memory.spec.overlapping):
            other = argument._memory
            if other.storage is storage or (storage.ties is not None and other.storage.ties is not None):
                written, spec = memory.contents
                read, read_spec = other.contents
                ahead = address_on(read, read_spec) - address_on(written, spec)
                if -read_spec.span * read.itemsize < ahead < spec.span * written.itemsize:
                    same = not ahead and written.itemsize == read.itemsize
                    if not same or spec.overlapping or not spec.laid_out_as(read_spec):
                        return True
    return False


def check_not_leaf(name: str, base: Tensor, is_view: bool) -> None:
    if type(base._node) is Leaf:
        raise RuntimeError(
            f"{name}: {'a view of ' if is_view else ''}a leaf Variable that requires grad is being used "
            "in an in-place operation; write it under no_grad(), or clone() it first"
        )


def _write(op: Op, target: Tensor, arguments: list[Any], name: str) -> Tensor:
    mode, given = local.mode, target
    if mode.watcher is not None:
        target, *arguments = mode.watcher.before([target, *arguments], (0,))
    memory = target._memory
    storage = memory.storage
    if memory.spec.overlapping or storage.ties is not None:
        calls.check_distinct_elements(name, target)
    base = target._base
    if base is None or base._memory.storage is not storage:
        base = target
    if mode.grad_enabled and type(base._node) is Leaf:
        check_not_leaf(name, base, base is not target)
    if target._node is None and base._node is not None and mode.grad_enabled and not target.requires_grad:
        raise RuntimeError(
            f"{name}: a view was created in no_grad mode and is being modified inplace with grad mode "
            "enabled; make the view and the write both inside no_grad(), or both outside"
        )
    values, signature, edges = calls.unpack(op, arguments)
    contents = storage.contents
    buffer, layout = memory.contents
    plan = op.plans.get((signature, layout)) or op.plan(signature, layout)
    node = made_by = None
    if edges is None or not plan.differentiable:
        pass
    elif op is COPY and base is not target:
        made_by = edges[0]  # the write's own node does all that a copy's would
    elif recipe := op.recipe(plan, tuple([edge is not None for edge in edges])):
        node = made_by = calls.record(recipe, plan, arguments, edges)
    recording = made_by is not None or (mode.grad_enabled and base._node is not None)
    if recording and base._memory.spec.overlapping:
        raise RuntimeError(f"{name}: cannot differentiate a write into overlapping memory; clone() it first")
    if recording and base._memory.spec.dtype is not layout.dtype:
        raise RuntimeError(
            f"{name}: cannot differentiate a write through a view between real and complex; "
            "clone() the view first, or build the value with complex(real, imag)"
        )
    if not admit_write(memory, name, () if node is None else node._saved or ()):
        return given
    moved = storage.contents is not contents
    if moved:
        buffer, found = memory.contents
        if found is not layout:  # another thread has just made all the branches plain
            buffer = copier(found, layout)(buffer)
            storage.contents = buffer, layout
    start = 0.0 if mode.events is None else time.perf_counter()
    try:
        quiet().run(plan.run, *values, buffer)
    finally:
        if storage.ties is not None:
            finish_write(memory, buffer, layout)
    if mode.events is not None:
        tensors = [spec for at, spec in enumerate(signature) if op.kind(at) != CONSTANT]
        reason = "explicit write" + ", to a branch of a multi_out, which moved to its own buffer" * moved
        log_event(
            op.name, plan.backend, tensors, start, InPlace.NONE if moved else InPlace.NON_RESTRICTING, reason
        )
    if recording:
        rewrite_history(target, base, made_by)
        if base._node is not None:
            base._node._decision = "moved" if moved else "written"
        if node is not None:
            node._decision = "moved" if moved else "written"
            calls.save_outputs(node, (target,))
            if mode.anomaly is not None:
                mode.anomaly(node, (target,))
    if mode.watcher is not None:
        mode.watcher.made((), node)
    return given


def rewrite_history(target: Tensor, base: Tensor, value: Node | None) -> None:
    """Record that `target`, which is `base` or a view of it, now holds what `value` made."""
    record_write(target, base, value)
    if base._twin is not None:
        base._twin.tell_others(target, base, value)


def record_write(target: Tensor, base: Tensor, value: Node | None) -> None:
    """The same in the history of `base` alone."""
    before = base._node
    if value is not None and (type(target._memory) is Mirror) != (type(base._memory) is Mirror):
        value = MirrorNode(target._memory.spec, (value,))
    if base is not target or value is None or (before is not None and before not in value._edges):
        offset = target._memory.offset - base._memory.offset
        value = WriteNode(base._memory.spec, before, value, target._memory.spec, offset)
    base._set_history(value)
