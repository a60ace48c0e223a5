"""Running a model on tensors that have no values, and so at any size for the price of its Python."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import WriteOp
from eagerflow._core.mode import Interpreter, current_mode, switched
from eagerflow._core.values.device import META, NoDataError, device
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Elsewhere, Memory, Storage, View
from eagerflow._core.values.tensor import Tensor, on_memory, uninitialised

_FEW = 1 << 20


class _Nowhere(Elsewhere):
    def kept(self, memory: Memory) -> Memory:
        return memory

    def is_differentiated(self) -> bool:
        return False

    def refuse(self, *arguments: Any, **keywords: Any) -> Any:
        raise NoDataError("a run for its shapes alone")


def hollow(spec: Spec) -> Tensor:
    """Unlike a meta tensor it keeps its device, so that the model takes the same way."""
    storage = Storage(_Nowhere(), spec.plain)
    storage.tie()
    return on_memory(storage)


def _is_hollow(value: Any) -> bool:
    return isinstance(value, Tensor) and isinstance(value._ef_memory.storage.array, _Nowhere)


def _on_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        spec = value._ef_memory.spec.on(META)
        return on_memory(View(uninitialised(spec.like((spec.span,)))._ef_memory.storage, spec, 0))
    return value.on(META) if isinstance(value, Spec) else value


class Hollowing(Interpreter):
    """What depends on a hollow tensor is hollow, and so is all that is large."""

    rank = 16

    def process(self, call: Any) -> Any:
        op, arguments = call.op, call.arguments
        is_hollow = any(map(_is_hollow, arguments))
        if is_hollow and (isinstance(op, WriteOp) or op.name == "check_bounds"):
            return None
        if is_hollow and op.name == "multi_out":
            return tuple(hollow(arguments[0]._ef_memory.spec.compact()) for _ in range(arguments[1]))
        if not isinstance(op, KernelOp):
            return call.proceed()
        specs = [each._ef_memory.spec if isinstance(each, Tensor) else each for each in arguments]
        home: device = next((each.device for each in specs if isinstance(each, Spec)), META)
        with switched(function_modes=(), **dict.fromkeys(current_mode().entered)):
            results = bind(op, list(map(_on_meta, arguments)))
        several = results if isinstance(results, tuple) else (results,)
        outputs = [None if each is None else each._ef_memory.spec.on(home) for each in several]
        if not is_hollow and (
            op.kind is Kind.HOST or all(each is None or each.numel < _FEW for each in outputs)
        ):
            return call.proceed()
        tensors = tuple(each and hollow(each) for each in outputs)
        return tensors if isinstance(results, tuple) else tensors[0]
