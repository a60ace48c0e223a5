"""The passes that every graph gets, however it is run, since they decide its rounding."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.plan import Plan
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import COPY
from eagerflow._core.launch import Native
from eagerflow._core.memory.derived import Prepared
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import NUMBER_SPECS
from eagerflow._graph.steps import CONSTANT, WHOLE, ZERO, Step, count_uses, new_step
from eagerflow._ops.nn.epilogues import batch_norm_factors, finished_conv1d, finished_conv2d, finished_linear

_FINISHED = {
    "linear": finished_linear.op,
    "conv1d": finished_conv1d.op,
    "conv2d": finished_conv2d.op,
}
_FEW_ROWS = 12
_FACTORS, _REAL = batch_norm_factors.op, NUMBER_SPECS[float]


def optimized(steps: list[Step], values: list[Any], live: list[int]) -> list[Step]:
    """The steps to run instead. `values` gets any new slots."""
    uses = count_uses(steps, live, len(values))
    return _with_packed_weights(_with_epilogues(_pruned(steps, uses), uses, values), live, values)


def _pruned(steps: list[Step], uses: list[int]) -> list[Step]:
    """Without those whose results nobody reads. A step with no result is a check, and stays."""
    kept = []
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        needed = not step.plan.outputs
        for slot in range(step.first, step.first + len(step.plan.outputs)):
            needed = needed or uses[slot] != 0
        if needed:
            kept.append(step)
        else:
            for slot in step.slots:
                if slot >= 0:
                    uses[slot] -= 1
    kept.reverse()
    return kept


def _with_epilogues(steps: list[Step], uses: list[int], values: list[Any]) -> list[Step]:
    """Each product takes in the steps that only finish its result, and runs in the place of the last."""
    readers: list[Any] = [None] * len(uses)  # of a slot that is read once, and whole
    for index in range(len(steps)):
        step = steps[index]
        for position in range(len(step.slots)):
            slot = step.slots[position]
            if slot >= 0 and uses[slot] == 1 and step.offsets[position] == -1:
                readers[slot] = index
    instead: list[Any] = [None] * len(steps)
    result: list[Step] = []
    for index in range(len(steps)):
        step = steps[index]
        if instead[index] is not None:
            result.extend(instead[index])
        elif step.op.name in _FINISHED:
            chain = _chain(step, steps, readers, instead)
            while chain:
                fused = _fused(step, [steps[each] for each in chain], values)
                if fused is not None:
                    for each in chain:
                        instead[each] = fused if each == chain[-1] else []
                    break
                chain.pop()
            else:
                result.append(step)
        else:
            result.append(step)
    return result


def _with_packed_weights(steps: list[Step], live: list[int], values: list[Any]) -> list[Step]:
    """The kernels that have epilogues also keep weights packed, which serves a bare product of many rows.

    It does not in training, where a product's input outlives the graph and its weight is soon written.
    """
    result, outliving = [], set(live)
    for step in steps:
        fused = None
        if step.op.name in _FINISHED and step.slots[0] not in outliving:
            weight = step.plan.arguments[1]
            if weight.ndim > 1 and step.plan.spec.numel > _FEW_ROWS * weight.shape[0]:
                fused = _fused(step, [], values)
        if fused is None:
            result.append(step)
        else:
            result += fused
    return result


def _chain(product: Step, steps: list[Step], readers: list[Any], taken: list[Any]) -> list[int]:
    """Where the steps are that follow a product: a batch norm, a combination and an activation, or fewer."""
    chain, last, stage = [], product, 0
    while readers[last.first] is not None and taken[readers[last.first]] is None:
        step = steps[readers[last.first]]
        following = _stage(step, last.first, product)
        if following <= stage:
            break
        chain.append(readers[last.first])
        last, stage = step, following
    return chain


def _stage(step: Step, slot: int, product: Step) -> int:
    """1 for a batch norm, 2 for a combination with another tensor, 3 for an activation, and else 0."""
    made, arguments = step.plan.spec, step.plan.arguments
    if made is None or made.dtype is not product.plan.spec.dtype or not made.laid_out_as(product.plan.spec):
        return 0
    if step.op.name == "batch_norm":
        return int(product.op.name != "linear" and step.slots[0] == slot and arguments[3] is not None)
    if step.op.kind is not Kind.POINTWISE or len(arguments) > 3:
        return 0
    if step.op.name in ("add", "mul"):
        other = arguments[step.slots[0] == slot]
        if not other.is_number:
            return 2 if other.dtype is made.dtype and other.laid_out_as(made) else 0
    for position in range(1, len(arguments)):
        if not arguments[position].is_number:
            return 0
    return 3


def _is_native(plan: Plan) -> bool:
    return type(plan.kernel) in (Native, Prepared)


def _fused(product: Step, chain: list[Step], values: list[Any]) -> list[Step] | None:
    """None where no kernel takes it."""
    if not product.plan.spec.dtype.is_floating_point:
        return None
    norm, combine, activation, before = None, "add", None, []
    other, numbers = _constant(None), [(_REAL, ZERO, WHOLE)] * 2
    last = product
    for step in chain:
        stage = _stage(step, last.first, product)
        if stage == 1:
            norm = step
        elif stage == 2:
            other, combine = _operand(step, step.slots[0] == last.first), step.op.name
        else:
            activation = step.op.name
            for position in range(1, len(step.slots)):
                numbers[position - 1] = _operand(step, position)
        last = step
    operands, bias, free = [_operand(product, 0), _operand(product, 1)], _operand(product, 2), len(values)
    if product.op.name == "linear":
        operands.append(bias)
    elif norm is not None:
        statistics = [_operand(norm, position) for position in (3, 4, 1, 2)]
        step = _step_of(_FACTORS, [*statistics, bias, _operand(norm, 5)], free)
        if not _is_native(step.plan):
            return None
        operands += [(step.plan.outputs[0], free, WHOLE), (step.plan.outputs[1], free + 1, WHOLE)]
        before.append(step)
    elif bias[0] is not None and bias[0].dtype is not float32:
        step = _step_of(COPY, [bias, _constant(bias[0].like(dtype=float32))], free)
        operands += [_constant(None), (step.plan.spec, free, WHOLE)]
        before.append(step)
    else:
        operands += [_constant(None), bias]
    operands += [other, *numbers]
    for position in range(3, len(product.slots)):
        operands.append(_operand(product, position))
    operands += [_constant(combine), _constant(activation), _constant(last.plan.spec)]
    step = _step_of(_FINISHED[product.op.name], operands, last.first)
    if not _is_native(step.plan) or not step.plan.spec.laid_out_as(last.plan.spec):
        return None
    step.fuses = [product, *chain]
    if before:
        values += [None, None]
    return [*before, step]


def _operand(step: Step, position: int) -> tuple[Any, int, int]:
    return step.plan.arguments[position], step.slots[position], step.offsets[position]


def _constant(constant: Any) -> tuple[Any, int, int]:
    return constant, CONSTANT, WHOLE


def _step_of(op: Any, operands: list[tuple[Any, int, int]], first: int) -> Step:
    signature, slots, offsets = [], [], []
    for operand in operands:
        signature.append(operand[0])
        slots.append(operand[1])
        offsets.append(operand[2])
    return new_step(op, op.plan(signature, None), tuple(slots), tuple(offsets), first)
