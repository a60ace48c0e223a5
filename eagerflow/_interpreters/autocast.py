"""Mixed precision: each op's arguments are cast as its declaration says, or on CUDA as a table does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.precision import converted, tensors_among, uncast
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.mode import Interpreter
from eagerflow._core.values.dtype import HALVES, dtype, float32
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.cuda_casts import CLASSES, Class


def cast_eligible(value: Any, target: dtype) -> Any:
    """A floating-point tensor in the target dtype. Autocast leaves float64, and all else, alone."""
    if isinstance(value, Tensor) and (value.dtype is float32 or value.dtype in HALVES):
        return value if value.dtype is target else value.to(target)
    return value


class Autocast(Interpreter):
    """`halves` has the lower precision of each device type for which it is on."""

    rank, can_wait = 10, True

    def __init__(self, halves: dict[str, dtype]) -> None:
        self.halves, self._classes = halves, CLASSES if "cuda" in halves else {}

    def cast(self, value: Any, how: Cast) -> Any:
        if isinstance(value, Tensor) and (half := self.halves.get(value.device.type)):
            return cast_eligible(value, half if how is Cast.LOWER else float32)
        return value

    def _on_cuda(self, kind: Class, values: Sequence[Any]) -> Sequence[Any] | None:
        """The arguments of a call that has this class on CUDA; None if that does not decide them."""
        if not (dtypes := {each.dtype for each in tensors_among(values) if each.is_cuda}):
            return None
        if kind is Class.AS_GIVEN or (kind is Class.FLOAT32 and any(type(each) is dtype for each in values)):
            return values
        wide = kind is Class.FLOAT32 or (kind is Class.WIDEST and float32 in dtypes)
        target = float32 if wide else self.halves["cuda"]
        cast: Sequence[Any] = converted(
            values, lambda each: cast_eligible(each, target) if each.is_cuda else each
        )
        return cast

    def as_one_op(self, function: Any, arguments: Sequence[Any], keywords: Any) -> Callable[[], Any] | None:
        """The call of a public function on cast arguments, if it has a class on CUDA and runs there."""
        kind, named = self._classes.get(getattr(function, "__name__", "").lstrip("_")), keywords or {}
        if kind is None or named.get("out") is not None:
            return None
        if (values := self._on_cuda(kind, (*arguments, *named.values()))) is None:
            return None
        count = len(arguments)
        return partial(uncast, function, *values[:count], **dict(zip(named, values[count:])))

    def process(self, call: Any) -> Any:
        kind = self._classes.get(call.op.name) if type(call.op) is KernelOp else None
        if kind is not None and (values := self._on_cuda(kind, call.arguments)) is not None:
            call.arguments[:] = values
            return call.proceed()
        if call.op.autocast is not None:
            call.arguments[:] = [self.cast(each, call.op.autocast) for each in call.arguments]
        return call.proceed()
