"""Calling an op: find the plan, record a node, pick the output's buffer, run the kernel."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

import numpy as np

from eagerflow._core.dispatch.backends import log_event, quiet
from eagerflow._core.dispatch.op import CONSTANT, OPERAND, OPTIONAL, Op, Plan, Recipe
from eagerflow._core.dispatch.precision import AUTOCAST, autocast
from eagerflow._core.memory.derived import Held
from eagerflow._core.memory.exchange import copy_of_array
from eagerflow._core.memory.gate import admit_write, finish_write, refuse_protected, save
from eagerflow._core.memory.pool import allocate
from eagerflow._core.memory.reuse import GONE, SOLE, move, owns_memory, restriction
from eagerflow._core.mode import InPlace, local
from eagerflow._core.tape import Edges, OpNode, next_order
from eagerflow._core.values.device import CPU
from eagerflow._core.values.spec import NUMBER_SPECS
from eagerflow._core.values.storage import Storage
from eagerflow._core.values.tensor import Tensor, new, wrap

OPERAND_TYPES = (Tensor, int, float, complex, np.generic, np.ndarray)


def as_operand(name: str, parameter: str, value: Any) -> Any:
    """A tensor, or a plain Python number."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return copy_of_array(value)
    if isinstance(value, np.generic):
        value = value.item()
    for kind in NUMBER_SPECS:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(
        f"{name}: argument '{parameter}' must be a Tensor or a number, not {type(value).__name__}"
    )


def unpack(op: Op, arguments: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...], Edges | None]:
    """What the kernel gets, the call's signature, and its edges if there is something to record."""
    values, signature, kinds = list(arguments), list(arguments), op.kinds
    edges: Any = None
    for position in op.operands if op.variadic is None else op.operands_among(len(values)):
        value = values[position]
        if isinstance(value, Tensor):
            values[position], signature[position] = value._memory.contents
            edge = value._node if value._base is None else value._history()
            if edge is not None:
                if edges is None:
                    edges = [None] * len(values)
                edges[position] = edge
        else:
            kind = kinds[position] if position < len(kinds) else kinds[-1]
            if kind == OPERAND and type(value) in NUMBER_SPECS:
                signature[position] = NUMBER_SPECS[type(value)]
            elif kind != OPTIONAL or value is not None:
                raise _UnusualArgument(position)
    return values, tuple(signature), tuple(edges) if edges is not None and local.mode.grad_enabled else None


class _UnusualArgument(Exception):
    """Raised with the position of an argument that must be converted or refused."""


def unpack_any(op: Op, arguments: list[Any]) -> tuple[list[Any], tuple[Any, ...], Edges | None]:
    """`unpack`, after converting NumPy operands in `arguments`."""
    while True:
        try:
            return unpack(op, arguments)
        except _UnusualArgument as unusual:
            position = unusual.args[0]
        parameter, value = op.parameter(position), arguments[position]
        if op.kind(position) != OPERAND:
            raise TypeError(f"{op.name}: argument '{parameter}' must be a Tensor, not {type(value).__name__}")
        arguments[position] = as_operand(op.name, parameter, value)


def record(recipe: Recipe, plan: Plan, arguments: Sequence[Any], edges: Edges) -> OpNode:
    node = new(OpNode)
    node._spec = plan.plain
    node._edges = edges
    node._order = next_order()
    node._hooks = None
    node._recipe = recipe
    saved = node._saved = recipe.template.copy() if recipe.inputs or recipe.outputs else recipe.template
    for slot, position in recipe.inputs:
        value = arguments[position]
        saved[slot] = save(value, recipe.name, edges[position]) if isinstance(value, Tensor) else value
    return node


def save_outputs(node: OpNode, results: Sequence[Any]) -> None:
    """Saved outputs get no edge, which would be a cycle; the engine adds it when it needs one."""
    saved = node._saved
    for slot, position in node._recipe.outputs:
        result = results[position]
        saved[slot] = None if result is None else save(result, node._recipe.name, None)


def call(op: Op, arguments: list[Any]) -> Any:
    """The general path. A tensor that only `arguments` holds may be overwritten."""
    mode = local.mode
    if mode.autocast is not None and op.name in AUTOCAST:
        arguments[:] = [autocast(each, mode.autocast, AUTOCAST[op.name]) for each in arguments]
    written = op.writes(arguments) if op.writes else ()
    replaced = None if mode.watcher is None else _show(mode.watcher, arguments, written)
    if written:
        _admit_writes(op.name, [arguments[position] for position in written])
    values, signature, edges = unpack_any(op, arguments)
    plan = op.plans.get(signature) or op.plan(signature)
    node = None
    if edges is not None and plan.differentiable:
        recipe = op.recipe(plan, tuple([edge is not None for edge in edges]))
        if recipe is None or plan.run is None:
            return _compose(op, arguments, replaced)
        node = record(recipe, plan, arguments, edges)
    elif plan.run is None:
        return _compose(op, arguments, replaced)
    reused = None
    if mode.reuse:
        for position in plan.reusable:
            if getrefcount(arguments[position]) == SOLE and owns_memory(arguments[position]):
                reused = position
                if node is not None:
                    node._decision = "reused"
                break
    for position in plan.held:
        if values[position] is not None:
            values[position] = Held(values[position], arguments[position]._memory)
    if plan.spec is not None:
        values.append(plan.allocate() if reused is None else values[reused])
    elif plan.outputs:
        values.append(None)
    for spec in plan.further:
        values.append(spec and allocate(spec))
    start = 0.0 if mode.events is None else time.perf_counter()
    try:
        quiet().run(plan.run, *values)
    finally:
        for position in written:
            if arguments[position]._memory.storage.ties is not None:
                finish_write(arguments[position]._memory, values[position], signature[position])
    if mode.events is not None:
        _log_call(op, plan, arguments, reused, start)
    results: Any = [plan.spec and wrap(values[len(arguments)], plan.spec, plan.plain, node)]
    for position, spec in enumerate(plan.further, len(arguments) + 1):
        results.append(spec and wrap(values[position], spec, spec.plain, None))
    if node is not None:
        if node._recipe.outputs:
            save_outputs(node, results)
        if mode.anomaly is not None:
            mode.anomaly(node, results[:1])
    if mode.watcher is not None:
        mode.watcher.made(results, node)
    return results[0] if plan.single or not plan.outputs else tuple(results)


def _show(watcher: Any, arguments: list[Any], written: Sequence[int]) -> dict[int, Any]:
    """Let the watcher replace arguments, and return those that it did."""
    seen = watcher.before(arguments, written)
    replaced = {at: each for at, each in enumerate(arguments) if each is not seen[at]}
    arguments[:] = seen
    return replaced


def _compose(op: Op, arguments: list[Any], replaced: dict[int, Any] | None) -> Any:
    for position, original in replaced.items() if replaced else ():  # the inner calls are watched themselves
        arguments[position] = original
    return op.composed(*arguments)  # type: ignore[misc]


def _admit_writes(name: str, targets: list[Tensor]) -> None:
    refuse_protected(name, targets)
    for target in targets:
        if type(target._memory) is not Storage or target._memory.ties is not None:
            check_distinct_elements(name, target)
    for target in targets:
        admit_write(target._memory, name)


def check_distinct_elements(name: str, target: Tensor) -> None:
    """Refuse a target that no kernel can write."""
    spec, storage = target._memory.spec, target._memory.storage
    if spec.overlapping and any(
        size > 1 and not step for size, step in zip(spec.shape, spec.strides, strict=True)
    ):
        raise RuntimeError(
            f"{name}: more than one element of the written-to tensor refers to a single memory location "
            "(it is expanded); clone() it first"
        )
    if storage.ties is not None and spec.device is CPU and not storage.contents[0].flags.writeable:
        raise RuntimeError(
            f"{name}: the tensor is read-only, like the NumPy array or quantized weight behind it; "
            "clone() it first"
        )


def _log_call(op: Op, plan: Plan, arguments: list[Any], reused: int | None, start: float) -> None:
    nbytes = sum(spec.nbytes for spec in plan.outputs[reused is not None :] if spec is not None)
    inplace = InPlace.NONE
    if op.writes:
        inplace, reason = InPlace.NON_RESTRICTING, "explicit write"
    elif reused is not None:
        inplace, reason = (
            InPlace.NON_RESTRICTING,
            f"{op.parameter(reused)} is a temporary that nothing else reads",
        )
    elif plan.reusable:
        reason = "; ".join(restriction(op.parameter(at), arguments[at]) for at in plan.reusable)
    elif op.inplace is InPlace.NONE:
        reason = f"{op.name} always writes a new buffer"
    else:
        reason = "no input has the output's shape, dtype and layout"
    tensors = [spec for at, spec in enumerate(plan.arguments) if op.kind(at) != CONSTANT]
    log_event(op.name, plan.backend, tensors, start, inplace, reason, nbytes)


def unary_path(op: Op, general: Callable[..., Any]) -> Callable[..., Any]:
    """`call` for an elementwise op of one tensor, with nothing to spare: tiny ops spend their time here."""
    plans, wanted = op.plans, (True,)

    def unary(input: Any, *, out: Any = None) -> Any:
        mode = local.mode
        if out is None and not mode.watched and isinstance(input, Tensor):
            array, spec = input._memory.contents
            plan = plans.get((spec,))
            if plan is not None:
                node = None
                if mode.grad_enabled:
                    edge = input._node if input._base is None else input._history()
                    if edge is not None and (recipe := plan.recipes.get(wanted) or op.recipe(plan, wanted)):
                        node = record(recipe, plan, (input,), (edge,))
                if plan.reusable and getrefcount(input) == SOLE and owns_memory(input):
                    buffer = array
                    if node is not None:
                        node._decision = "reused"
                else:
                    buffer = plan.allocate()
                quiet().run(plan.run, array, buffer)
                result = wrap(buffer, plan.spec, plan.plain, node)
                if node is not None and node._recipe.outputs:
                    save_outputs(node, (result,))
                return result
        return general(move(input, input := GONE), out=out)

    return unary


def binary_path(op: Op, general: Callable[..., Any], operator: bool = False) -> Callable[..., Any]:
    """The same for two operands. As an operator it reuses neither, and declines unknown types."""
    plans, number_spec = op.plans, NUMBER_SPECS.get

    def binary(input: Any, other: Any, *, out: Any = None) -> Any:
        left_spec: Any
        right_spec: Any
        if isinstance(input, Tensor):
            left, left_spec = input._memory.contents
            left_edge = input._node if input._base is None else input._history()
        else:
            left, left_spec, left_edge = input, number_spec(type(input)), None
        if isinstance(other, Tensor):
            right, right_spec = other._memory.contents
            right_edge = other._node if other._base is None else other._history()
        else:
            right, right_spec, right_edge = other, number_spec(type(other)), None
        mode = local.mode
        plan = plans.get((left_spec, right_spec))
        if plan is None or out is not None or mode.watched:
            if not operator:
                return general(move(input, input := GONE), move(other, other := GONE), out=out)
            known = isinstance(input, OPERAND_TYPES) and isinstance(other, OPERAND_TYPES)
            return general(input, other) if known else NotImplemented
        node = None
        if mode.grad_enabled and (left_edge is not None or right_edge is not None):
            wanted = left_edge is not None, right_edge is not None
            if recipe := plan.recipes.get(wanted) or op.recipe(plan, wanted):
                node = record(recipe, plan, (input, other), (left_edge, right_edge))
        if operator:
            buffer = plan.allocate()
        elif getrefcount(input) == SOLE and 0 in plan.reusable and owns_memory(input):
            buffer = left
            if node is not None:
                node._decision = "reused"
        elif getrefcount(other) == SOLE and 1 in plan.reusable and owns_memory(other):
            buffer = right
            if node is not None:
                node._decision = "reused"
        else:
            buffer = plan.allocate()
        quiet().run(plan.run, left, right, buffer)
        result = wrap(buffer, plan.spec, plan.plain, node)
        if node is not None and node._recipe.outputs:
            save_outputs(node, (result,))
        return result

    return binary
