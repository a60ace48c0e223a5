"""A whole stack of recurrent layers as one op, for devices whose library runs it so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values.device import CPU
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.recurrent import Stack
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.linalg.matmul import check_factor_dtypes, linear, linear_backward_weight, matmul
from eagerflow._ops.nn.rnn import RECURRENCES, Cell
from eagerflow._ops.nn.rnn_steps import State, Unrolled, or_zeros
from eagerflow._ops.shape.joins import cat


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("output", "h", "c", "reserve"),
    differentiable=("output", "h", "c"),
    autocast=Cast.LOWER,
    multiply_adds=lambda output, input, h0, c0, stack, *rest: stack.multiply_adds,
)
def _rnn_stack(
    input: Spec, h0: Spec, c0: Spec | None, stack: Stack, training: bool, *weights: Spec
) -> tuple[Spec | None, ...]:
    """The last layer's output and the last state. A kernel may add a `reserve` for its gradient."""
    check_factor_dtypes(stack.cell, input, h0, c0, *weights)
    if (found := [each.shape for each in weights]) != stack.weight_shapes:
        raise RuntimeError(f"{stack.cell}: expected weights of shapes {stack.weight_shapes}, got {found}")
    output = input.like((*input.shape[:-1], stack.directions * stack.hidden))
    return output, h0.like(), c0 and c0.like(), None


@_rnn_stack.composition
def _(*arguments: Any) -> None:
    """Where no kernel takes the stack, the layer runs one direction at a time."""


def _multiply_adds_backward(dinput: Spec, *arguments: Any) -> int:
    stack, for_weights = arguments[8:10]
    return stack.multiply_adds * (1 + for_weights)


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("dinput", "dh0", "dc0", "dweights"),
    multiply_adds=_multiply_adds_backward,
)
def _rnn_stack_backward(
    doutput: Spec,
    dh: Spec,
    dc: Spec | None,
    output: Spec,
    reserve: Spec,
    input: Spec,
    h0: Spec,
    c0: Spec | None,
    stack: Stack,
    for_weights: bool,
    *weights: Spec,
) -> tuple[Spec | None, ...]:
    """The weights' gradients come flat, one after another."""
    dweights = input.like((sum(each.numel for each in weights),)) if for_weights else None
    return input.like(), h0.like(), c0 and c0.like(), dweights


@_rnn_stack.gradient("input", "h0", "c0", "weights")
def _(
    grad: Sequence[Tensor | None],
    output: Tensor,
    reserve: Tensor,
    input: Tensor,
    h0: Tensor,
    c0: Any,
    stack: Stack,
    wanted: Sequence[bool],
    *weights: Tensor,
) -> Sequence[Tensor | None]:
    doutput, dh, dc = (*or_zeros(grad, (output, h0, c0)[: 1 + stack.states]), None)[:3]
    *others, flat = _rnn_stack_backward(
        doutput, dh, dc, output, reserve, input, h0, c0, stack, any(wanted[3:]), *weights
    )
    if flat is None:
        return [*others, *(None for _ in weights)]
    parts = flat.split([each.numel() for each in weights])
    return [*others, *(part.view(weight.shape) for part, weight in zip(parts, weights))]


@_rnn_stack_backward.composition
def _(doutput: Tensor, dh: Any, dc: Any, output: Tensor, reserve: Any, input: Tensor, *rest: Any) -> Any:
    h0, c0, stack, for_weights, *weights = rest
    step = next(each.cell.step for each in RECURRENCES.values() if each.cell.name == stack.cell)
    count, sizes, first = len(h0), tensor(stack.batch_sizes, device=CPU), (h0, c0)[: stack.states]
    biases = weights[2 * count :] or [None] * (2 * count)
    layers = [range(at, at + stack.directions) for at in range(0, count, stack.directions)]

    def unrolled(at: int, rows: Tensor) -> Unrolled:
        terms, state = linear(rows, weights[2 * at], biases[2 * at]), [each[at] for each in first]
        return Unrolled(
            step, terms, weights[2 * at + 1], biases[2 * at + 1], state, sizes, at % stack.directions > 0
        )

    inputs = [input.flatten(0, -2)]
    for layer in layers[:-1]:
        inputs.append(cat([unrolled(at, inputs[-1]).forward()[0] for at in layer], 1))
    drows, dlast = doutput.flatten(0, -2), (dh, dc)[: stack.states]
    dfirst: list[Any] = [None] * count
    dweights: list[Any] = [None] * (4 * count)
    for layer, rows in zip(layers[::-1], inputs[::-1]):
        shares = []
        for at, own in zip(layer, drows.split(stack.hidden, 1)):
            *dterms, old_h, dfirst[at] = unrolled(at, rows).backward(own, [each[at] for each in dlast])
            shares.append(matmul(dterms[0], weights[2 * at]))
            for place, (dterm, factor) in enumerate(zip(dterms, (rows, old_h)), 2 * at):
                dweights[place] = linear_backward_weight(dterm, factor).flatten()
                dweights[2 * count + place] = dterm.sum(0)
        drows = sum(shares[1:], shares[0])
    dh0, dc0 = [*(cat(parts).view(h0.shape) for parts in zip(*dfirst)), None][:2]
    return drows.reshape(input.shape), dh0, dc0, cat(dweights[: len(weights)]) if for_weights else None


def run_stack(
    cell: Cell,
    input: Tensor,
    state: State,
    weights: Sequence[Sequence[Any]],
    directions: int,
    batch_sizes: Any,
) -> tuple[Tensor, State] | None:
    """The last layer's output and the last state, or None if no kernel takes these layers at once.

    `weights` are those of `Recurrence`, for each layer and direction.
    """
    bias = weights[0][2] is not None
    expected = [True, True, bias, bias, False]
    if not input.numel() or any([each is not None for each in group] != expected for group in weights):
        return None
    flat = [each for start in (0, 2)[: 1 + bias] for group in weights for each in group[start : start + 2]]
    sizes = (input.shape[1],) * len(input) if batch_sizes is None else tuple(batch_sizes.tolist())
    shape = input.shape[-1], state[0].shape[-1], len(weights) // directions, directions
    stack, (h0, c0) = Stack(cell.name, cell.gates, cell.states, *shape, bias, sizes), (*state, None)[:2]
    result = _rnn_stack(input, h0, c0, stack, local.mode.grad_enabled, *flat)
    return result and (result[0], result[1 : 1 + cell.states])
