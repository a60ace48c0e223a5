"""`vmap`: a function that is written for one sample runs on all of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.plan import Plan
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import WriteOp, assign, copy
from eagerflow._core.mode import Mode, current_mode, switched
from eagerflow._core.values.dtype import int64
from eagerflow._core.values.spec import Spec, contiguous_spec
from eagerflow._core.values.storage import Mirror, Storage
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interpreters import batch_layers as _batch_layers  # noqa: F401
from eagerflow._interpreters.batch_rules import LOOPED, Batch, Mapped, rule_for
from eagerflow._interpreters.levels import Level, held_in, lies_as, listed, same_window, stacked
from eagerflow._ops.create.generator import BLOCK_WORDS
from eagerflow._ops.shape.aliases import multi_out
from eagerflow._ops.shape.joins import stack

RANDOMNESS = ("error", "same", "different")
_SHARES_MEMORY = (Kind.VIEW, Kind.HOST)


class VmapInfo(NamedTuple):
    """What a program's own rule is told."""

    batch_size: int
    randomness: str


class Samples(Level):
    """One dimension of `size` samples. A tensor is **mapped** if its values may differ between them."""

    name = "vmap"

    def __init__(self, size: int, randomness: str = "error") -> None:
        super().__init__()
        self.size, self.randomness = size, randomness
        # Only a storage that was made inside may become mapped. An id that comes again is a newer one's.
        self.made: set[int] = set()

    def is_mapped(self, value: Any) -> bool:
        held = self.held(value)
        return held is not None and held.count is not None

    adds_to = is_mapped

    def mapped(self, input: Tensor, dim: int = 0) -> Tensor:
        """The slices of a tensor along a dimension, as one."""
        whole = input.movedim(dim, 0) if dim else input
        spec = whole._ef_memory.spec
        sample = spec.window(spec.shape[1:], spec.strides[1:])
        return self.following(self._of_all(whole, sample if sample.dense else sample.compact()), whole)

    def mapped_if_tensor(self, value: Any, dim: int | None) -> Any:
        return self.mapped(value, dim) if dim is not None and isinstance(value, Tensor) else value

    def unmapped(self, value: Tensor, dim: int = 0) -> Tensor:
        """Each sample's value, along a new dimension."""
        whole = self.lower(value)
        if not self.is_mapped(value):
            whole = whole.expand(self.size, *whole.shape)
        if whole.requires_grad and not current_mode().grad_enabled:
            whole = on_memory(whole._ef_memory)
        return whole.movedim(0, dim) if dim else whole

    def _of_all(self, whole: Tensor, spec: Spec) -> Tensor:
        """The tensor of a dense spec whose values are, in row-major order, those of `whole`."""
        memory = whole._ef_memory
        own = memory.spec
        # A result keeps its shape where it can, since a view would end its rest in another layout.
        if not (
            spec.contiguous and own.contiguous and own.dtype is spec.dtype and type(memory) is not Mirror
        ):
            layout = stacked(spec, self.size, spec.numel)
            whole = whole if own.shape == layout.shape else whole.reshape(layout.shape)
            whole = whole if lies_as(whole, layout) else copy(whole, layout)
        return on_memory(self.storage(spec, whole, self.size, None))

    def _operand(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or (held := self.held(value)) is None:
            return value
        if held.count is None:
            return self.lower(value)
        memory = value._ef_memory
        return Batch(held.whole if memory is memory.storage else self.lower(value), self.size, memory.spec)

    # Ops

    def note_new(self, result: Any) -> None:
        for each in result if type(result) in (tuple, list) else (result,):
            if isinstance(each, Tensor):
                self.made.add(id(each._ef_memory.storage))

    def note_move(self, storage: Storage, inner: Storage) -> None:
        if id(storage) in self.made:
            self.made.add(id(inner))

    def pass_by(self, call: Any) -> Any:
        op = call.op
        if op.kind is Kind.RANDOM and self.randomness != "same":
            if self.randomness == "error":
                raise RuntimeError(
                    "vmap: called a random operation while in randomness error mode; "
                    "pass randomness='different' or randomness='same'"
                )
            if isinstance(op, (KernelOp, WriteOp)):
                return self.handle(op, call.arguments, current_mode())
            call.arguments[1] = -(-call.arguments[1] // BLOCK_WORDS) * BLOCK_WORDS * self.size
        result = call.proceed()
        if op.kind not in _SHARES_MEMORY and op.name != "from_numpy":
            self.note_new(result)
        elif op.name == "detach" and call.arguments[0].requires_grad:
            self._keep_unmapped(result)
        return result

    def _keep_unmapped(self, alias: Tensor) -> Tensor:
        """Mapping a storage through an alias would cut the other tensors on it off from their histories."""
        self.made.discard(id(alias._ef_memory.storage))
        return alias

    def _differs(self, op: KernelOp, arguments: list[Any]) -> bool:
        for each in arguments:
            if isinstance(each, Tensor) and self.is_mapped(each):
                return True
        return op.kind is Kind.RANDOM and self.randomness == "different"

    def composes(self, op: KernelOp, arguments: list[Any]) -> bool:
        if op.name in LOOPED or not self._differs(op, arguments):
            return False
        rule = rule_for(op)
        return rule is None or not (
            rule.condition is None or rule.serves(list(map(self._operand, arguments)))
        )

    def compute(self, op: KernelOp, plan: Plan, arguments: list[Any]) -> list[Any]:
        if not self._differs(op, arguments):
            results = super().compute(op, plan, arguments)
        else:
            for position in op.written(arguments):
                self._map_target(op.name, arguments[position])
            operands, rule = [self._operand(each) for each in arguments], rule_for(op)
            if rule is not None and rule.serves(operands):
                wholes = listed(rule.apply(Mapped(op, plan, self.size, self.randomness), *operands))
            else:
                wholes = self._loop(op, plan, operands)
            results = [
                None if spec is None or whole is None else self._result(whole, spec.plain)
                for whole, spec in zip(wholes, plan.outputs)
            ]
        self.note_new(results)
        return results

    def _result(self, whole: Tensor, spec: Spec) -> Tensor:
        if whole.numel() != self.size * spec.numel:  # no mapped operand had a part in it
            return whole.reshape(spec.shape)
        return self._of_all(whole, spec)

    def _loop(self, op: KernelOp, plan: Plan, operands: list[Any]) -> list[Any]:
        """The last resort, of which the profiler is told."""
        if not self.size:
            return [spec and copy(0, spec.like((0, *spec.shape))) for spec in plan.outputs]
        samples = [
            listed(bind(op, [each.whole[at] if type(each) is Batch else each for each in operands]))
            for at in range(self.size)
        ]
        self.report_loop(op.name)
        return [None if outputs[0] is None else stack(outputs) for outputs in zip(*samples)]

    def report_loop(self, name: str) -> None:
        reason = f"{name} has no rule for these mapped operands, and ran {self.size} times"
        samples = contiguous_spec((self.size,), int64)
        for each in current_mode().interpreters:
            each.copied("vmap_loop", "reference", samples, samples.like((0,)), reason, perf_counter())

    def branches(self, input: Tensor, count: int) -> Sequence[Tensor]:
        results = list(multi_out(self.lower(input), count))
        if self.is_mapped(input):
            results = [self._of_all(each, input._ef_memory.spec.compact()) for each in results]
        self.note_new(results)
        return results

    def call_function(self, op: Any, arguments: list[Any]) -> Any:
        input = arguments[0]
        if not self.is_mapped(input):
            result = super().call_function(op, arguments)
            return self._keep_unmapped(result) if op.kind is Kind.VIEW else result
        if op.name == "detach":
            memory = input._ef_memory
            whole = held_in(memory.storage).whole.detach()
            return on_memory(same_window(memory, self.storage(memory.storage.spec, whole, self.size, None)))
        if op.name == "view_dtype":
            op.function(*arguments)  # for its checks
            return self.mapped(super().call_function(op, arguments))
        if op.kind is Kind.HOST:
            raise RuntimeError(
                "vmap: cannot read a value that differs between samples, as item(), `if tensor:` and "
                "ops whose result has a data-dependent shape do; use where() or a mask of fixed shape"
            )
        return super().call_function(op, arguments)

    # Writes

    def _check_made_inside(self, name: str, target: Tensor) -> None:
        if id(target._ef_memory.storage) not in self.made:
            raise RuntimeError(
                f"vmap: {name} cannot write mapped values in place into a tensor that is not mapped, and is "
                "detached or from outside; use the out-of-place form, or map over that tensor too"
                + "; for batch norm see func.replace_all_batch_norm_modules_"
                * (name == "update_running")
            )

    def adopt(self, name: str, target: Tensor, mode: Mode) -> None:
        self._check_made_inside(name, target)
        super().adopt(name, target, mode)

    def _map_target(self, name: str, target: Tensor) -> None:
        """Give each sample a copy of a storage that they have shared so far."""
        if self.held(target) is None:
            self.adopt(name, target, current_mode())
        storage = target._ef_memory.storage
        held = held_in(storage)
        if held.count is None:
            self._check_made_inside(name, target)
            with switched(grad_enabled=True):
                held.whole = copy(held.whole, stacked(storage.spec, self.size, storage.spec.numel))
            held.count = self.size

    def write(self, name: str, target: Tensor, value: Any) -> None:
        operand = self._operand(value)
        if type(operand) is Batch:
            self._map_target(name, target)
            operand = operand.aligned(target.ndim)
        assign(self.lower(target), operand, name)


def over_samples(
    function: Callable[..., Any],
    values: Sequence[Any],
    dims: Sequence[Any],
    size: int,
    randomness: str = "error",
) -> Any:
    """`vmap` for the library's own use. The result is a value or a tuple, with the samples first."""
    level = Samples(size, randomness)
    samples = [level.mapped_if_tensor(*pair) for pair in zip(values, dims, strict=True)]
    with level.entered():
        result = function(*samples)
    results = [
        level.unmapped(each) if isinstance(each, Tensor) else each
        for each in (result if isinstance(result, tuple) else (result,))
    ]
    return tuple(results) if isinstance(result, tuple) else results[0]
