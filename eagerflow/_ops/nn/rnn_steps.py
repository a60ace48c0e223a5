"""Recurrences written with ordinary ops: for any dtype, and differentiable any number of times.

A step takes its gates' input terms and recurrent terms, and the state. It returns the new state and a
pullback, from that state's gradient to the gradients of both terms and what reaches the old state directly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.linalg.matmul import linear, matmul
from eagerflow._ops.pointwise.activation import (
    relu,
    relu_backward,
    sigmoid,
    sigmoid_backward,
    tanh,
    tanh_backward,
)
from eagerflow._ops.shape.joins import _stack, cat

State: TypeAlias = Sequence[Tensor]
Pullback: TypeAlias = Callable[..., tuple[Tensor, Tensor, Sequence[Any]]]
Step: TypeAlias = Callable[..., tuple[State, Pullback]]


def _elman_step(
    activation: Callable[..., Tensor],
    slope: Callable[..., Tensor],
    terms: Tensor,
    recurrent: Tensor,
    _: Tensor,
) -> tuple[State, Pullback]:
    h = activation(terms + recurrent)

    def pullback(dh: Tensor) -> tuple[Tensor, Tensor, Sequence[Any]]:
        dterms = slope(dh, h)
        return dterms, dterms, (0,)

    return (h,), pullback


tanh_step = partial(_elman_step, tanh, tanh_backward)
relu_step = partial(_elman_step, relu, relu_backward)


def gru_step(terms: Tensor, recurrent: Tensor, h: Tensor) -> tuple[State, Pullback]:
    sizes = 2 * h.shape[1], h.shape[1]
    (gate_terms, term), (gate_recurrent, to_reset) = terms.split(sizes, 1), recurrent.split(sizes, 1)
    gates = sigmoid(gate_terms + gate_recurrent)
    reset, update = gates.chunk(2, 1)
    candidate = tanh(term + reset * to_reset)

    def pullback(dh: Tensor) -> tuple[Tensor, Tensor, Sequence[Any]]:
        dcandidate = tanh_backward(dh * (1 - update), candidate)
        dgates = sigmoid_backward(cat((dcandidate * to_reset, dh * (h - candidate)), 1), gates)
        return cat((dgates, dcandidate), 1), cat((dgates, dcandidate * reset), 1), (dh * update,)

    return (candidate + update * (h - candidate),), pullback


def lstm_step(terms: Tensor, recurrent: Tensor, _: Tensor, c: Tensor) -> tuple[State, Pullback]:
    admit, forget, candidate, emit = (terms + recurrent).chunk(4, 1)
    admit, forget, candidate, emit = sigmoid(admit), sigmoid(forget), tanh(candidate), sigmoid(emit)
    new_c = forget * c + admit * candidate
    squashed = tanh(new_c)

    def pullback(dh: Tensor, dc: Tensor) -> tuple[Tensor, Tensor, Sequence[Any]]:
        dc = dc + tanh_backward(dh * emit, squashed)
        parts = (
            sigmoid_backward(dc * candidate, admit),
            sigmoid_backward(dc * c, forget),
            tanh_backward(dc * admit, candidate),
            sigmoid_backward(dh * squashed, emit),
        )
        dterms = cat(parts, 1)
        return dterms, dterms, (0, dc * forget)

    return (emit * squashed, new_c), pullback


def or_zeros(gradients: Sequence[Tensor | None], values: Sequence[Tensor]) -> list[Tensor]:
    """One gradient for each of the values."""
    return [value.new_zeros(value.shape) if each is None else each for each, value in zip(gradients, values)]


def _running(state: State, size: int) -> State:
    """The part of a state that belongs to the `size` longest sequences."""
    return state if size == len(state[0]) else [each[:size] for each in state]


def _updated(state: State, running: State) -> State:
    size = len(running[0])
    return running if size == len(state[0]) else [cat((new, old[size:])) for new, old in zip(running, state)]


class Unrolled:
    """A recurrence, run over `terms`, which is padded, packed or one step."""

    def __init__(
        self,
        step: Step,
        terms: Tensor,
        weight_hh: Tensor,
        bias_hh: Tensor | None,
        state: State,
        batch_sizes: Tensor | None,
        reverse: bool,
        weight_hr: Tensor | None = None,
    ) -> None:
        steps = len(terms) if terms.ndim == 3 else 1
        self.sizes: list[int] = [len(state[0])] * steps if batch_sizes is None else batch_sizes.tolist()
        self.step, self.weight_hh, self.bias_hh, self.weight_hr = step, weight_hh, bias_hh, weight_hr
        self.state, self.order = state, slice(None, None, -1 if reverse else 1)
        self.padded = terms.ndim == 3
        self.terms = self._by_step(terms)

    def _by_step(self, rows: Tensor) -> Sequence[Tensor]:
        return (rows.unbind() if self.padded else rows.split(self.sizes))[self.order]

    def _joined(self, steps: Sequence[Tensor]) -> Tensor:
        return _stack(0, *steps) if self.padded else cat(steps)

    def _advance(self) -> Iterator[tuple[Tensor, Tensor, Pullback]]:
        """Each step's old h, new h and pullback."""
        ragged = self.sizes[0] != self.sizes[-1]
        for terms in self.terms:
            old = _running(self.state, len(terms)) if ragged else self.state
            (h, *rest), pullback = self.step(terms, linear(old[0], self.weight_hh, self.bias_hh), *old)
            if self.weight_hr is not None:
                h = linear(h, self.weight_hr, None)
            self.state = _updated(self.state, (h, *rest)) if ragged else (h, *rest)
            yield old[0], h, pullback

    def forward(self) -> tuple[Tensor, State]:
        """The h of every row, in the shape of `terms`, and the last state."""
        outputs = [h for _, h, _ in self._advance()]
        return self._joined(outputs[self.order]), self.state

    def backward(self, grad: Tensor, dstate: State) -> tuple[Tensor, Tensor, Tensor, State]:
        """For each row the gradients of both terms and the old h; and the first state's gradient."""
        assert self.weight_hr is None
        rows = []
        for doutput, (old_h, _, pullback) in reversed(list(zip(self._by_step(grad), self._advance()))):
            dh, *rest = _running(dstate, len(doutput))
            dterms, drecurrent, (direct, *rest) = pullback(dh + doutput, *rest)
            dstate = _updated(dstate, (matmul(drecurrent, self.weight_hh) + direct, *rest))
            rows.append((dterms, drecurrent, old_h))
        dterms, drecurrent, old_h = map(self._joined, zip(*rows[::-1][self.order]))
        return dterms, drecurrent, old_h, dstate
