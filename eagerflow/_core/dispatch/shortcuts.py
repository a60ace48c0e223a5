"""Finding a call's ops from its raw arguments, so that a function tidies them only the first few times.

A public function chooses its ops by its constants, its tensors' specs, which tensors need gradients and which
are the same, and the grad mode. Those make its key. When a key has come often enough the call is traced, and
from then on its ops are bound directly. A trace that meets anything else (a read of values, a warning, a
change of mode, a tensor that no op made or that changed outside one) is dropped, and that key runs the
function. Code that looks at anything more, such as a storage offset, must call `forgo_shortcut`.
"""

from __future__ import annotations

import enum
import math
import weakref
from typing import Any

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.registry import Kind, Op
from eagerflow._core.machine import push, put, roomy_list
from eagerflow._core.mode import Interpreter, Mode
from eagerflow._core.values.device import device
from eagerflow._core.values.dtype import dtype
from eagerflow._core.values.spec import Size
from eagerflow._core.values.storage import Mirror, Storage
from eagerflow._core.values.tensor import TensorCore, history

_LONGEST_KEY, _MOST_STEPS = 64, 64
_TRUE, _FALSE, _AGAIN, _RECORDED, _CUT_OFF, _CONSTANT, _KEYWORDS = [object() for _ in range(7)]
_SIZE, _DTYPE = Size, dtype
_CONSTANTS = dtype, device, enum.Enum, type, type(Ellipsis)


def key_of(
    arguments: tuple[Any, ...], keywords: dict[str, Any] | None, tensors: list[Any], mode: Mode
) -> Any:
    """None if some argument can be no part of a key. The distinct tensors are added to `tensors`."""
    key = roomy_list()
    push(key, mode.grad_enabled)
    for value in arguments:
        if not describe(value, key, tensors):
            return None
    if keywords:
        push(key, _KEYWORDS)
        for name, value in keywords.items():
            push(key, name)
            if not describe(value, key, tensors):
                return None
    return key


def describe(value: Any, key: list[Any], tensors: list[Any]) -> bool:
    """Values that are equal but behave otherwise, such as 1, 1.0 and True, get other keys."""
    kind = type(value)
    if kind is int or value is None or kind is str:
        push(key, value)
    elif isinstance(value, TensorCore):
        for position in range(len(tensors)):
            if tensors[position] is value:
                push(key, _AGAIN)
                push(key, position)
                return True
        tensor = value
        if type(tensor._ef_memory) is Storage:
            storage = tensor._ef_memory
            push(key, storage.layout)
        elif type(tensor._ef_memory) is Mirror:
            return False
        else:
            push(key, tensor._ef_memory.spec)
        if tensor._ef_node is not None or (tensor._base is not None and tensor._base._ef_node is not None):
            push(key, _CUT_OFF if history(tensor) is None else _RECORDED)
        push(tensors, value)
    elif kind is bool:
        push(key, _TRUE if value else _FALSE)
    elif kind is float:
        push(key, kind)
        push(key, value)
        return value == value and (value != 0 or math.copysign(1, value) > 0)
    elif kind is slice:
        push(key, kind)
        return (
            describe(value.start, key, tensors)
            and describe(value.stop, key, tensors)
            and describe(value.step, key, tensors)
        )
    elif kind is tuple or kind is list or kind is _SIZE:
        push(key, kind)
        push(key, len(value))
        if len(key) + len(value) > _LONGEST_KEY:
            return False
        for each in value:
            if not describe(each, key, tensors):
                return False
    elif kind is _DTYPE or isinstance(value, _CONSTANTS):
        push(key, _CONSTANT)
        push(key, value)
    else:
        return False
    return True


class Source:
    """The `register` that holds the argument at a `position`, and whether this is its `last` use."""

    __slots__ = ("last", "position", "register")

    def __init__(self, position: int, register: int) -> None:
        self.position, self.register, self.last = position, register, False


class Step:
    """One op. Its tensors come from registers, which are the call's tensors and then each result in turn."""

    __slots__ = ("arguments", "op", "sources")

    def __init__(self, op: Op, arguments: list[Any], sources: list[Source]) -> None:
        self.op, self.arguments, self.sources = op, arguments, sources


class Shortcut:
    """`result` is a register, None, or a tuple of those of the type that the function returns."""

    __slots__ = ("result", "steps")

    def __init__(self, steps: list[Step], result: Any) -> None:
        self.steps, self.result = steps, result

    def follow(self, registers: list[Any]) -> Any:
        for step in self.steps:
            arguments = step.arguments[:]
            for source in step.sources:
                put(arguments, source.position, registers[source.register])
                if source.last:
                    put(registers, source.register, None)
            made = bind(step.op, arguments)
            if type(made) is tuple:
                registers.extend(made)
            else:
                push(registers, made)
            made = None
        if type(self.result) is int:
            return registers[self.result]
        if self.result is None:
            return None
        return _like(self.result, [None if each is None else registers[each] for each in self.result])


def _like(model: tuple[Any, ...], items: list[Any]) -> Any:
    return tuple.__new__(type(model), items)


def _state(tensor: Any) -> tuple[int, int, int]:
    return id(tensor._ef_memory), id(tensor._ef_history()), id(tensor._base)


class Trace(Interpreter):
    """Notes the ops of one call. It holds no tensor, so the call reuses memory as it always does."""

    can_wait = True

    def __init__(self, tensors: list[Any], mode: Mode) -> None:
        self.mode, self.changes = mode, mode.changes + 1  # entering it is one
        self.steps: list[Step] | None = []
        self.known: dict[int, tuple[weakref.ref[Any], int, Any]] = {}
        self.count = 0
        self.inside = False
        self.drawn: dict[str, tuple[int, int]] = {}  # the register and value of what the last draw gave
        for tensor in tensors:
            self.note(tensor)

    def note(self, value: Any) -> None:
        if isinstance(value, TensorCore):
            self.known[id(value)] = weakref.ref(value), self.count, _state(value)
        elif value is not None:
            self.steps = None
        self.count += 1

    def register_of(self, value: Any) -> int | None:
        reference, register, state = self.known.get(id(value), (None, None, None))
        if value is not None and (reference is None or reference() is not value or state != _state(value)):
            self.steps = None
        return register

    def process(self, call: Any) -> Any:
        if self.inside or self.steps is None:
            return call.proceed()
        step, writes = self.step_of(call.op, call.arguments), call.op.written(call.arguments)
        if writes:
            self.check_all()
        self.inside = True
        try:
            result = call.proceed()
        except BaseException:
            self.steps = None  # the function may catch it
            raise
        finally:
            self.inside = False
        if self.steps is not None:
            self.steps.append(step)
            if call.op.name == "draw" and not self.drawn:
                self.drawn = {"seed": (self.count, result[0]), "offset": (self.count + 1, result[1])}
                self.count += 2
            else:
                for each in result if type(result) is tuple else (result,):
                    self.note(each)
            self.changes = self.mode.changes
            if writes:
                self.follow_write()
        return result

    def step_of(self, op: Any, arguments: list[Any]) -> Step:
        if not op.repeats or self.mode.changes != self.changes or self.count > _MOST_STEPS:
            self.steps = None
        places = [at for at, each in enumerate(arguments) if isinstance(each, TensorCore)]
        constants = [None if isinstance(each, TensorCore) else each for each in arguments]
        sources = [Source(at, self.register_of(arguments[at]) or 0) for at in places]
        if op.kind is Kind.RANDOM and op.name != "draw":
            for name in ("seed", "offset"):
                at, (register, value) = op.parameters.index(name), self.drawn.pop(name, (0, None))
                self.steps = self.steps if arguments[at] is value else None
                sources.append(Source(at, register))
        return Step(op, constants, sources)

    def check_all(self) -> None:
        for reference, _, _ in list(self.known.values()):
            self.register_of(reference())

    def follow_write(self) -> None:
        """It may have changed the history of any tensor."""
        for key, (reference, register, _) in list(self.known.items()):
            if (tensor := reference()) is not None:
                self.known[key] = reference, register, _state(tensor)

    def shortcut(self, result: Any) -> Shortcut | None:
        registers = [self.register_of(each) for each in (result if isinstance(result, tuple) else (result,))]
        self.check_all()
        if not self.steps or self.drawn or self.mode.changes != self.changes:
            return None
        used = set(registers)
        for step in reversed(self.steps):
            for source in reversed(step.sources):
                source.last = source.register not in used
                used.add(source.register)
        return Shortcut(self.steps, _like(result, registers) if isinstance(result, tuple) else registers[0])
