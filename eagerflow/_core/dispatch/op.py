"""An op that a kernel computes, and what a call of one does.

The declared function runs once per signature. It gets a `Spec` for each tensor and number, checks
them, and returns the spec of the output, or a tuple of specs and Nones. Annotations sort its parameters:

    Spec or Tensor, with or without `| None`   a tensor (`*rest: Spec` takes any number)
    Operand                                    a tensor or a number, whose value is not part of the signature
    anything else                              a hashable constant, which is part of the signature

A gradient is a function `(grad, ...)` whose further parameter names say what the tape keeps for it: an
argument, an output, `<either>_spec` for its spec alone, or `wanted` for one bool per input that the function
serves. Where several outputs are differentiable, `grad` is a tuple of theirs, with None where none came.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, TypeAlias, TypeVar

import numpy as np

from eagerflow._core.cache import Recent
from eagerflow._core.dispatch import plan as planning
from eagerflow._core.dispatch.backends import PLAN_CACHES
from eagerflow._core.dispatch.plan import OnComplex, Plan, Recipe
from eagerflow._core.dispatch.registry import COMPOSE, Cast, Kind, Op
from eagerflow._core.launch import launch
from eagerflow._core.machine import put
from eagerflow._core.memory.derived import Held
from eagerflow._core.memory.exchange import copy_of_array
from eagerflow._core.memory.gate import admit_write, check_writable, finish_write, refuse_protected, save
from eagerflow._core.memory.pool import allocate
from eagerflow._core.memory.reuse import is_unseen
from eagerflow._core.mode import InPlace, Mode
from eagerflow._core.tape import Node, OpNode
from eagerflow._core.values.spec import CACHE_SIZE, NUMBER_SPECS, Spec
from eagerflow._core.values.storage import Pending, Storage, contents_of, layout_of, storage_of
from eagerflow._core.values.tensor import TensorCore, history, wrap

_F = TypeVar("_F", bound=Callable[..., Any])
# The parameters that a kernel changes: their names, or what finds their positions among the arguments.
Writes: TypeAlias = "Sequence[str] | Callable[[Sequence[Any]], Sequence[int]]"
_CONSTANT, _OPTIONAL, _OPERAND = planning.CONSTANT, planning.OPTIONAL, planning.OPERAND
_ROLES = {"Spec": planning.TENSOR, "Tensor": planning.TENSOR, "Spec | None": _OPTIONAL, "Operand": _OPERAND}
_NUMBER_SPECS = NUMBER_SPECS
OPERAND_TYPES = (TensorCore, int, float, complex, np.generic, np.ndarray)


def as_operand(name: str, parameter: str, value: Any) -> Any:
    """A tensor, or a plain Python number."""
    if isinstance(value, TensorCore):
        return value
    if isinstance(value, np.ndarray):
        return copy_of_array(value)
    if isinstance(value, np.generic):
        value = value.item()
    for kind in _NUMBER_SPECS:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(
        f"{name}: argument '{parameter}' must be a Tensor or a number, not {type(value).__name__}"
    )


class KernelOp(Op):
    """An op whose work a backend does. `declaration.op` says what each fact means."""

    __slots__ = (
        "compares", "declaration", "differentiable", "from_host", "function", "into", "kernel_name",
        "long_sum", "moves", "multiply_adds", "on_complex", "outputs", "overwritable", "parameters", "plans",
        "prepare", "roles", "rules", "signature", "unrounded", "variadic", "wide_gradients", "writes",
    )  # fmt: skip

    def __init__(
        self,
        declaration: Callable[..., Any],
        name: str,
        kind: Kind,
        inplace: InPlace,
        *,
        outputs: Sequence[str] = ("output",),
        differentiable: bool | Sequence[str] = True,
        writes: Writes = (),
        autocast: Cast | None = None,
        on_complex: OnComplex | None = None,
        moves: bool = False,
        kernel: str | None = None,
        unrounded: bool = False,
        wide_gradients: bool = False,
        compares: bool = False,
        from_host: Sequence[str] = (),
        long_sum: Any = None,
        multiply_adds: Callable[..., int] | None = None,
        prepare: Callable[[Sequence[Any], Spec], list[Any]] | None = None,
    ) -> None:
        Op.__init__(self, name, kind, inplace, autocast)
        self.declaration, self.kernel_name, self.outputs = declaration, kernel or name, tuple(outputs)
        self.moves, self.unrounded, self.wide_gradients = moves, unrounded, wide_gradients
        self.compares, self.from_host, self.long_sum, self.prepare = compares, from_host, long_sum, prepare
        self.multiply_adds = multiply_adds
        self.on_complex = on_complex or (OnComplex.AS_WRITTEN if moves else OnComplex.REFUSE)
        self.signature = inspect.signature(declaration)
        parameters = list(self.signature.parameters.values())
        self.parameters = [each.name for each in parameters]
        self.roles = bytes([_ROLES.get(each.annotation, _CONSTANT) for each in parameters])
        self.variadic = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        if isinstance(differentiable, bool):
            differentiable = self.outputs[: differentiable and not writes]
        self.differentiable = tuple(map(self.outputs.index, differentiable))
        if self.differentiable not in ((), (0,)) and (wide_gradients or on_complex is OnComplex.HOLOMORPHIC):
            raise ValueError(f"{name}: wide_gradients and HOLOMORPHIC need one differentiable output")
        self.writes: Any = writes or None
        if writes and not callable(writes):
            written = [self.parameters.index(each) for each in writes]
            self.writes = lambda arguments: written
        reach = len(parameters) if kind is Kind.POINTWISE else 1
        self.overwritable = range(reach if inplace is InPlace.NON_RESTRICTING and not writes else 0)
        self.function: Any = None  # what calls it on tensors
        self.into: Any = None  # its `WriteOp`
        self.rules: list[tuple[Sequence[str], Callable[..., Any], Sequence[str]]] = []
        self.plans = Recent(CACHE_SIZE)
        PLAN_CACHES.append(self.plans)
        self.register()

    def role(self, position: int) -> int:
        return self.roles[min(position, len(self.roles) - 1)]

    def parameter(self, position: int) -> str:
        return self.parameters[min(position, len(self.parameters) - 1)]

    def positions(self, name: str, count: int) -> range:
        first = self.parameters.index(name)
        return range(first, count if name == self.variadic else first + 1)

    def written(self, arguments: Sequence[Any]) -> Sequence[int]:
        return () if self.writes is None else self.writes(arguments)

    def gradient(self, *inputs: str) -> Callable[[_F], _F]:
        """Declare the gradient for one input, or for several at once (it then returns a sequence)."""

        def register(function: _F) -> _F:
            self.rules.append((inputs, function, list(inspect.signature(function).parameters)[1:]))
            return function

        return register

    def gradients(self, **rules: Any) -> None:
        """One gradient per input: a function, or `(op, *saved names)` for `op(grad, *saved)`.

        The second form lets the op overwrite `grad`.
        """
        for name, rule in rules.items():
            if isinstance(rule, tuple):
                self.rules.append(((name,), rule[0], rule[1:]))
            else:
                self.gradient(name)(rule)

    def composition(self, function: _F) -> _F:
        """The same op in terms of other ops, on tensors.

        It runs when no kernel accepts the call and, for an op with no gradient of its own, whenever the
        call must be recorded. That makes a fused backward kernel differentiable.
        """
        self.composed = function
        return function

    def plan(self, signature: list[Any], target: Spec | None) -> Plan:
        """With a `target`, the result goes there."""
        key = signature if target is None else [*signature, target]
        plan: Plan | None = self.plans.find(key)
        if plan is None:
            plan = Plan(self, signature, target)
            self.plans.put(tuple(key), plan)
        return plan

    def unpack(self, arguments: list[Any], values: Any, signature: list[Any], mode: Mode) -> Any:
        """Fill in specs in a copy of the arguments, and any `values` for the kernel. Gives any edges."""
        edges: Any = None
        last = len(self.roles) - 1
        for position in range(len(arguments)):
            value, role = arguments[position], self.roles[min(position, last)]
            if (
                role != _CONSTANT
                and not isinstance(value, TensorCore)
                and (role != _OPTIONAL or value is not None)
            ):
                if role != _OPERAND or (type(value) is not float and type(value) is not int):
                    value = arguments[position] = self.converted(position, value)
                signature[position] = _NUMBER_SPECS.get(type(value))
            if role == _CONSTANT or not isinstance(value, TensorCore):
                if values is not None:
                    put(values, position, value)
                continue
            tensor = value
            if values is None:
                put(signature, position, layout_of(tensor._ef_memory))
            else:
                storage = tensor._ef_memory if type(tensor._ef_memory) is Storage else None
                if storage is not None and type(storage.array) is not Pending:
                    array, layout = storage.array, storage.layout
                else:
                    array, layout = contents_of(tensor._ef_memory)
                put(values, position, array)
                put(signature, position, layout)
            if (
                mode.grad_enabled
                and (tensor._ef_node is not None or tensor._base is not None)
                and history(tensor) is not None
            ):
                if edges is None:
                    edges = [None] * len(arguments)
                put(edges, position, tensor._ef_node)
        return None if edges is None else tuple(edges)

    def converted(self, position: int, value: Any) -> Any:
        name = self.parameter(position)
        if self.role(position) != _OPERAND:
            raise TypeError(f"{self.name}: argument '{name}' must be a Tensor, not {type(value).__name__}")
        return as_operand(self.name, name, value)

    def run(self, arguments: list[Any], mode: Mode) -> Any:
        """Find the plan, record a node, pick the output's buffer, and launch the kernel."""
        if mode.capture is not None and self.writes is None:
            promised = mode.capture.defer(self, arguments, mode)
            if promised is not NotImplemented:
                return promised
        written = None if self.writes is None else self.admit_writes(arguments)
        count = len(arguments)
        values: list[Any] = [None] * (count + 1)
        signature = arguments[:]
        edges = self.unpack(arguments, values, signature, mode)
        plan, node = self.plan(signature, None), None
        if plan.run is None:
            return COMPOSE
        if edges is not None and plan.differentiable:
            recipe = plan.recipe(self, edges)
            if recipe is None:
                return COMPOSE
            node = record(recipe, plan, arguments, edges)
        reused = -1
        if mode.reuse:
            for position in plan.reusable:
                if is_unseen(arguments, position):
                    reused = position
                    break
        for position in plan.held:
            if values[position] is not None:
                values[position] = Held(values[position], arguments[position]._ef_memory)
        if reused >= 0:
            values[count] = values[reused]
        elif plan.spec is not None:
            put(values, count, allocate(plan.spec))
        elif not plan.outputs:
            values.pop()
        for spec in plan.further:
            values.append(None if spec is None else allocate(spec))
        start = perf_counter() if mode.interpreters else 0.0
        try:
            launch(plan.run, values)
        finally:
            if written is not None:
                finish_writes(written, arguments, values, signature)
        for interpreter in mode.interpreters:
            interpreter.launched(self, plan, arguments, reused, start)
        if not plan.outputs:
            return None
        if plan.single and node is None:
            return wrap(values[count], plan.spec, plan.plain, None)
        results = (
            [wrap(values[count], plan.spec, plan.plain, node)]
            if plan.single
            else wrap_outputs(plan, values, node)
        )
        if node is not None:
            node._decision = "reused" if reused >= 0 else None
            finish_recording(node, results, mode)
        return results[0] if plan.single else tuple(results)

    def admit_writes(self, arguments: list[Any]) -> Sequence[int]:
        written: Sequence[int] = self.writes(arguments)
        targets = [arguments[position] for position in written]
        refuse_protected(self.name, targets)
        for target in targets:
            check_writable(self.name, target._ef_memory)
        for target in targets:
            admit_write(target._ef_memory, self.name)
        return written


def finish_writes(written: Sequence[int], arguments: list[Any], values: list[Any], specs: list[Any]) -> None:
    for position in written:
        target = arguments[position]
        if storage_of(target._ef_memory).ties is not None:
            finish_write(target._ef_memory, values[position], specs[position])


def wrap_outputs(plan: Plan, values: list[Any], node: OpNode | None) -> list[Any]:
    """With several differentiable outputs, each has a port of the node."""
    first = len(values) - len(plan.outputs)
    results: list[Any] = []
    for index in range(len(plan.outputs)):
        spec = plan.outputs[index]
        made_by: Node | None = None
        if spec is None:
            results.append(None)
            continue
        plain = plan.plain if index == 0 else spec.plain
        if node is not None and plan.ports is None:
            made_by = node if index == 0 else None
        elif node is not None and index in plan.ports and spec.dtype._inexact:
            made_by = node.port(index, plain)
        results.append(wrap(values[first + index], spec, plain, made_by))
    return results


def record(recipe: Recipe, plan: Plan, arguments: list[Any], edges: tuple[Any, ...]) -> OpNode:
    node = OpNode.__new__(OpNode)
    node._begin(plan.plain, edges)
    saved = recipe.template[:] if recipe.inputs or recipe.outputs else recipe.template
    node._keep(recipe, saved)
    for slot, position in recipe.inputs:
        value = arguments[position]
        saved[slot] = save(value, recipe.name, edges[position]) if isinstance(value, TensorCore) else value
    return node


def finish_recording(node: OpNode, results: list[Any], mode: Mode) -> None:
    """Saved outputs get no edge, which would be a cycle; the engine adds it when it needs one."""
    recipe, saved = node._recipe, node._saved
    for slot, position in recipe.outputs:
        saved[slot] = None if results[position] is None else save(results[position], recipe.name, None)
    for interpreter in mode.interpreters:
        interpreter.recorded(node, results)
