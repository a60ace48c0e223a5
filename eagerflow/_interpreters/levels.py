"""What `vmap`, `jvp` and `functionalize` share: a level of the stack that holds tensors' values for them.

A level's own tensors are ordinary ones, with ordinary specs and views, whose storage has a `Held` for an
array. An op on them becomes ops on the tensors that are held, which only the interpreters beneath see.
Own tensors have a tape of their own, for a `grad` that is taken inside the level.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from eagerflow._core.dispatch import writes
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp, record
from eagerflow._core.dispatch.plan import CONSTANT, OPTIONAL, Plan
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.views import ViewOp, mirror_view, window_of
from eagerflow._core.dispatch.writes import WriteOp, assign, copy
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.memory.gate import admit_write, is_protected, make_plain, save
from eagerflow._core.mode import Interpreter, Mode, current_mode, switched
from eagerflow._core.tape import Node
from eagerflow._core.values.spec import NUMBER_SPECS, Spec
from eagerflow._core.values.storage import Elsewhere, Memory, Mirror, Storage, kind_of_views
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import all_samples
from eagerflow._ops.pointwise.complex import view_as_complex, view_as_real
from eagerflow._ops.shape.aliases import multi_out

NAME = "transform"  # of the outermost level, in `mode.entered`


class Held(Elsewhere):
    """`whole` has the storage's elements, in its order: once, or for each of `count` samples in turn.

    A `tangent` is laid out as `whole` is.
    """

    __slots__ = ("count", "level", "tangent", "whole")

    def __init__(
        self, level: Level, whole: Tensor, count: int | None = None, tangent: Tensor | None = None
    ) -> None:
        self.level, self.whole, self.count, self.tangent = level, whole, count, tangent

    def kept(self, memory: Memory) -> Memory:
        whole, tangent = (
            None if each is None else save(each, self.level.name, each._ef_history())
            for each in (self.whole, self.tangent)
        )
        assert whole is not None
        return same_window(memory, self.level.storage(memory.storage.spec, whole, self.count, tangent))

    def is_differentiated(self) -> bool:
        return self.tangent is not None or is_differentiated(self.whole)

    def all_samples(self, tensor: Tensor) -> Tensor:
        with self.level.beneath():
            lower = shown(self.whole, tensor._ef_memory, self.count)
            found = all_samples(lower)
        return tensor if self.count is None and found is lower else found

    def described(self, tensor: Tensor) -> str:
        with self.level.beneath():
            parts = {"value": self.whole, "tangent": self.tangent}
            texts = [
                f"{key}={shown(each, tensor._ef_memory, self.count)!r}"
                for key, each in parts.items()
                if each is not None
            ]
        mapped = "" if self.count is None else f"samples={self.count}, "
        return f"{self.level.name}({mapped}{', '.join(texts)})"

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        name = self.level.name
        raise RuntimeError(
            f"{name}: a tensor that belongs to a call of {name} has no memory of its own, and cannot be used "
            "outside that call, on another thread or by its address; return it from the function instead"
        )

    __array__ = __float__ = __getattr__ = __getitem__ = __index__ = __len__ = __setitem__ = refuse


def same_window(memory: Memory, storage: Storage) -> Memory:
    return storage if memory is memory.storage else kind_of_views(memory)(storage, memory.spec, memory.offset)


def held_by(value: Any) -> Held | None:
    """What holds a tensor's values, if a level does."""
    array: Any = value._ef_memory.storage.array if isinstance(value, Tensor) else None
    return array if type(array) is Held else None


def held_in(storage: Any) -> Held:
    """The same for a storage that is known to be a level's."""
    return storage.array


def is_on_a_tape(tensor: Tensor | None) -> bool:
    """Whether it, or anything that it stands for, has a history."""
    if tensor is None or tensor.requires_grad:
        return tensor is not None
    held = held_by(tensor)
    return held is not None and (is_on_a_tape(held.whole) or is_on_a_tape(held.tangent))


def innermost(values: Sequence[Any] | None = None) -> Level | None:
    """Of all levels that are on, or of those that hold one of the values."""
    for each in current_mode().interpreters:
        if isinstance(each, Level) and (values is None or any(each.held(v) is not None for v in values)):
            return each
    return None


def stacked(spec: Spec, count: int, step: int) -> Spec:
    """`count` windows that lie `step` elements apart."""
    return spec.window((count, *spec.shape), (step, *spec.strides))


def shown(whole: Tensor, memory: Memory, count: int | None = None) -> Tensor:
    """The part of a held tensor that `memory` looks at, behind a dimension for the samples if it has any."""
    spec, frame, offset = memory.spec, memory.storage.spec, memory.offset
    shape = spec.shape if count is None else (count, *spec.shape)
    if spec is frame and not offset and type(memory) is not Mirror and whole.shape == shape:
        return whole
    step, pairs = frame.numel, spec.dtype.is_complex and not frame.dtype.is_complex
    if pairs:
        spec, offset, step = spec.as_real(), 2 * offset, step if spec.numel else 0
    elif spec.dtype is not frame.dtype:
        whole, step = view_as_real(whole), 2 * step
    view = window_of(whole, spec if count is None else stacked(spec, count, step), offset)
    view = view_as_complex(view) if pairs else view
    return mirror_view(view) if type(memory) is Mirror else view


def lies_as(tensor: Tensor, spec: Spec) -> bool:
    memory = tensor._ef_memory
    own = memory.spec
    return type(memory) is not Mirror and (
        own is spec or (own.dtype is spec.dtype and own.device is spec.device and own.laid_out_as(spec))
    )


def plan_of(op: KernelOp, arguments: list[Any]) -> Plan:
    """What the call would be on tensors that hold their own values. It checks the arguments."""
    signature = arguments[:]
    for position, value in enumerate(arguments):
        role = op.role(position)
        if role == CONSTANT or (role == OPTIONAL and value is None):
            continue
        if not isinstance(value, Tensor):
            value = arguments[position] = op.converted(position, value)
        is_tensor = isinstance(value, Tensor)
        signature[position] = value._ef_memory.spec if is_tensor else NUMBER_SPECS[type(value)]
    plan: Plan | None = op.plans.find(signature)
    if plan is None:
        plan = Plan(op, signature)
        op.plans.put(tuple(signature), plan)
    return plan


class Level(Interpreter):
    """A subclass says what an op, and a write, do to the tensors that are held."""

    name = NAME
    shares_tape = False  # whether own tensors' histories go on into those of other tensors

    def __init__(self) -> None:
        self.recording = True  # off while backward runs through this level's tape alone
        self.copies: list[tuple[Tensor, Tensor]] = []  # inputs, and the own tensors that hold copies of them

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Beneath autocast, and above every other interpreter, the levels that are already on included."""
        depth = sum(isinstance(each, Level) for each in current_mode().entered.values())
        self.rank = 19 - depth / 1024  # type: ignore[assignment]
        with switched(**{f"{NAME} {depth}" if depth else NAME: self}):
            yield
        self.write_back()

    @contextmanager
    def beneath(self) -> Iterator[None]:
        """For a block whose ops only the interpreters after this one see."""
        mode = current_mode()
        before = mode.interpreters
        try:
            mode.interpreters = tuple([each for each in before if each.rank > self.rank])
            yield
        finally:
            mode.interpreters = before

    # Own tensors

    def held(self, value: Any) -> Held | None:
        if isinstance(value, Tensor):
            array: Any = value._ef_memory.storage.array
            if type(array) is Held and array.level is self:
                return array
        return None

    def storage(self, spec: Spec, whole: Tensor, count: int | None, tangent: Tensor | None) -> Storage:
        storage = Storage(Held(self, whole, count, tangent), spec)
        storage.tie().foreign = True  # so nothing reuses its array
        return storage

    def own(self, whole: Tensor) -> Tensor:
        """An own tensor for a dense one, with nothing added."""
        return on_memory(self.storage(whole._ef_memory.spec, whole, None, None))

    def lifted(self, tensor: Tensor) -> Tensor:
        """An own tensor with the values of any other."""
        spec = tensor._ef_memory.spec.compact()
        result = self.own(tensor if lies_as(tensor, spec) else copy(tensor, spec))
        return self.following(result, tensor)

    def following(self, own: Tensor, input: Tensor) -> Tensor:
        """Tie an own tensor to the input that it stands for."""
        if held_in(own._ef_memory.storage).whole is not input:
            self.copies.append((input, own))
        if self.shares_tape and (edge := input._ef_history()) is not None:
            own._ef_node = Node(own._ef_memory.spec, (edge,))
        return own

    def write_back(self) -> None:
        """Pass on the writes to inputs that had to be copied."""
        copies, self.copies = self.copies, []
        for input, own in copies:
            if own._version:
                assign(input, self.lower(own), self.name)

    def lower(self, value: Any) -> Any:
        """What an own tensor stands for; anything else is itself."""
        held = self.held(value)
        return value if held is None else shown(held.whole, value._ef_memory, held.count)

    def edge(self, value: Any) -> Node | None:
        """A value's history on this level's tape, if that is being recorded."""
        if not (self.recording and isinstance(value, Tensor) and current_mode().grad_enabled):
            return None
        return value._ef_history() if self.shares_tape or self.held(value) is not None else None

    # Ops

    def process(self, call: Any) -> Any:
        op, arguments = call.op, call.arguments
        for value in arguments:
            if isinstance(value, Tensor):
                held: Any = value._ef_memory.storage.array
                if type(held) is Held and held.level is self:
                    break
        else:
            return self.pass_by(call)
        return self.handle(op, arguments, current_mode())

    def pass_by(self, call: Any) -> Any:
        """An op on no own tensor."""
        return call.proceed()

    def handle(self, op: Any, arguments: list[Any], mode: Mode) -> Any:
        if type(op) is ViewOp:
            return op.run(arguments, mode)
        if type(op) is KernelOp:
            return self._kernel(op, arguments, mode)
        if not isinstance(op, WriteOp):
            return self._function(op, arguments)
        if op.op is writes.COPY:
            return self._assign(op.label, arguments[0], arguments[1], mode)
        return self.composed(op, arguments, mode)

    def composed(self, op: Any, arguments: Sequence[Any], mode: Mode) -> Any:
        before = mode.interpreters
        try:
            mode.interpreters = (self, *before)
            return op.composed(*arguments)
        finally:
            mode.interpreters = before

    def composes(self, op: KernelOp, arguments: list[Any]) -> bool:
        """Whether an op that has a composition is better served by that."""
        return False

    def compute(self, op: KernelOp, plan: Plan, arguments: list[Any]) -> list[Any]:
        """The op's outputs."""
        return listed(bind(op, [self.lower(each) for each in arguments]))

    def _kernel(self, op: KernelOp, arguments: list[Any], mode: Mode) -> Any:
        plan = plan_of(op, arguments)
        if plan.run is None or (op.composed is not None and self.composes(op, arguments)):
            return self.composed(op, arguments, mode)
        node = None
        if (
            self.recording
            and plan.differentiable
            and mode.grad_enabled
            and any(edges := tuple(map(self.edge, arguments)))
        ):
            if (recipe := plan.recipe(op, edges)) is None:
                return self.composed(op, arguments, mode)
            node = record(recipe, plan, arguments, edges)
            for slot, position in recipe.inputs:
                if isinstance(arguments[position], Tensor):  # another tape may need its history
                    node._saved[slot]._ef_node = arguments[position]._ef_history()
        results = self.compute(op, plan, arguments)
        if node is not None:
            if any(results[at] is None and plan.outputs[at] is not None for _, at in node._recipe.outputs):
                return self.composed(op, arguments, mode)  # as it was beneath, which leaves backward nothing
            for at in plan.ports or (0,):
                if results[at] is not None and results[at].dtype._inexact:
                    results[at] = self.with_history(results[at], None)
                    spec = results[at]._ef_memory.spec
                    results[at]._ef_node = node.port(at, spec) if plan.ports else node
            for slot, at in node._recipe.outputs:
                node._saved[slot] = None if results[at] is None else save(results[at], op.name, None)
        return None if not plan.outputs else results[0] if plan.single else tuple(results)

    def with_history(self, result: Tensor, node: Node | None) -> Tensor:
        """A new result as an own tensor."""
        if self.held(result) is None:
            result = self.own(result)
            self.note_new(result)
        result._ef_node = node
        return result

    def note_new(self, result: Any) -> None:
        """A tensor, or a tuple of them, was made inside this level."""

    def _function(self, op: Any, arguments: list[Any]) -> Any:
        input = arguments[0]
        if op.name in ("identity", "use"):
            return op.function(*arguments)
        if op.name == "multi_out":
            edge = self.edge(input)
            branches = self.branches(input, arguments[1])
            if edge is not None:
                branches = [self.with_history(each, Node(each._ef_memory.spec, (edge,))) for each in branches]
            return tuple(branches)
        return self.call_function(op, arguments)

    def branches(self, input: Tensor, count: int) -> Sequence[Tensor]:
        return multi_out(self.lower(input), count)

    def call_function(self, op: Any, arguments: list[Any]) -> Any:
        """An op with no kernel: those that read values, or cut a tensor off from its derivatives."""
        if op.kind not in (Kind.HOST, Kind.VIEW):
            raise NotImplementedError(f"{self.name}: has no rule for {op.name}; call that outside")
        return bind(op, [self.lower(each) for each in arguments])

    # Writes

    def adds_to(self, value: Any) -> bool:
        """Whether a tensor that takes this value must be an own one."""
        return False

    def write(self, name: str, target: Tensor, value: Any) -> None:
        assign(self.lower(target), self.lower(value), name)

    def _assign(self, name: str, target: Tensor, value: Any, mode: Mode) -> None:
        spec, storage = target._ef_memory.spec, target._ef_memory.storage
        plan_of(writes.COPY, [value, spec.like()])
        edge = self.edge(value) if spec.dtype._inexact else None
        if self.held(target) is None:
            if (edge is None and not self.adds_to(value)) or is_protected(storage):
                assign(target, self.lower(value), name)
                return
            self.adopt(name, target, mode)
        base = writes.base_to_write(name, target, mode, edge) if self.recording else target
        recording = edge is not None or self.edge(base) is not None
        self.write(name, target, value)
        storage.version += 1
        if recording:
            writes.rewrite_history(target, base, Node(spec, (edge,)) if edge and base is target else edge)

    def adopt(self, name: str, target: Tensor, mode: Mode) -> None:
        """Make a tensor, and all that shares its storage, an own one."""
        storage, base = target._ef_memory.storage, writes.base_to_write(name, target, mode, None)
        if held_by(target) is None:
            writes.check_writable(name, target._ef_memory)
            make_plain(storage)
            admit_write(storage, name)
        inner = Storage(*storage.contents)
        inner.ties, inner.version, whole = storage.ties, storage.version, on_memory(inner)
        for each in mode.interpreters:
            if isinstance(each, Level):
                each.note_move(storage, inner)
        if base._ef_memory is storage:
            whole._ef_node = base._ef_node
        elif base._ef_node is not None:
            writes.record_write(on_memory(same_window(base._ef_memory, inner)), whole, base._ef_node)
        storage.ties, storage.array = None, Held(self, whole)
        storage.tie().foreign = True
        if not self.shares_tape:
            base._ef_node = None

    def note_move(self, storage: Storage, inner: Storage) -> None:
        """A level above has adopted `storage`, whose contents are now those of `inner`."""


def listed(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, (tuple, list)) else [result]
