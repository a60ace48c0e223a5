"""Forward mode: each op also computes its outputs' tangents, from what it declares for backward.

| An op that is | has the tangent |
| pointwise | of its gradient's formula, since the Jacobian is diagonal |
| a reduction | of the same reduction's sum, weighted by its slopes |
| linear | of itself, on the tangents |
| anything else | of its composition, or else of the transpose of its gradient |
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.plan import OnComplex, Plan
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.mode import Mode, switched
from eagerflow._core.tape import Unsummed
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Storage
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interpreters.levels import Held, Level, held_in, lies_as, listed, shown
from eagerflow._ops.shape.aliases import multi_out

# Linear in all their tensors together.
_SUMS = {
    "cat", "index_put", "masked_scatter", "mean", "remap", "scatter", "select_where", "stack", "sum",
    "wide_sum",
}  # fmt: skip
# Linear in each of the first two, and the third is added.
_AFFINE = {"conv1d", "conv2d", "conv3d", "linear"}
# From a linear function, the specs of its arguments and vectors for its results, to those for its arguments.
Transpose = Callable[[Callable[..., Sequence[Any]], Sequence[Spec], Sequence[Tensor]], Sequence[Any]]


class _Call:
    """One op, which has been run on the primals. `tangents` are by the positions of its arguments."""

    def __init__(
        self, op: KernelOp, plan: Plan, primals: list[Any], outputs: list[Any], tangents: dict[int, Tensor]
    ) -> None:
        self.op, self.plan, self.primals, self.outputs, self.tangents = op, plan, primals, outputs, tangents

    def recipe(self, positions: Sequence[int]) -> Any:
        """It raises for an argument that has no derivative."""
        return self.plan.recipe(self.op, tuple([at in positions or None for at in range(len(self.primals))]))

    def gradients(self, grad: Any, positions: Sequence[int]) -> list[Any]:
        """What the op's gradient functions give for some arguments, before any broadcast is undone."""
        recipe = self.recipe(positions)
        found: dict[int, Any] = {}
        saved = recipe.template[:]
        for values, slots in ((self.primals, recipe.inputs), (self.outputs, recipe.outputs)):
            for slot, at in slots:
                saved[slot] = values[at]
        for rule in recipe.rules:
            result = rule.function(grad, *[saved[slot] for slot in rule.slots])
            found.update({rule.served: result} if type(rule.served) is int else zip(rule.served, result))
        return [_as_tensor(found[at]) for at in positions]

    def with_arguments(self, changes: dict[int, Any]) -> Any:
        return bind(self.op, [changes.get(at, each) for at, each in enumerate(self.primals)])

    def is_complex(self) -> bool:
        return any(each.dtype.is_complex for each in (self.outputs[0], *self.tangents.values()))

    def diagonal(self) -> Any:
        spec, terms = self.outputs[0]._ef_memory.spec, []
        for at, tangent in self.tangents.items():
            if tangent.dtype is not spec.dtype or tangent.shape != spec.shape:
                tangent = tangent.to(spec.dtype).expand(spec.shape)
            term = self.gradients(tangent.conj_physical(), [at])[0]
            if term is not None:
                terms.append(term.conj_physical())
        return _total(terms)

    def weighted_sum(self) -> Any:
        _, dims, keepdim, *_ = self.primals
        output, tangent = self.outputs[0], self.tangents[0]
        terms = self.gradients(output.new_ones(output.shape), [0])[0] * tangent
        return terms.sum(dims, keepdim) if dims else terms

    def multilinear(self) -> Any:
        return _total([self.with_arguments({at: tangent}) for at, tangent in self.tangents.items()])

    def of_sums(self) -> Any:
        served = {name for names, _, _ in self.op.rules for name in names}
        zeros = {
            at: each.new_zeros(()).expand(each.shape) if isinstance(each, Tensor) else type(each)(0)
            for at, each in enumerate(self.primals)
            if each is not None
            and at not in self.tangents
            and (self.op.parameter(at) in served or (isinstance(each, Tensor) and each.dtype._inexact))
        }
        return self.with_arguments(zeros | self.tangents)

    def affine(self) -> Any:
        bias, terms = self.tangents.get(2), []
        for at in self.tangents.keys() - {2}:
            terms.append(self.with_arguments({at: self.tangents[at], 2: bias}))
            bias = None
        if bias is not None and self.op.name != "linear":
            return bias.view(len(bias), *(1,) * (self.outputs[0].ndim - 2))
        return _total(terms) if terms else bias

    def transposed(self, transpose: Transpose) -> list[Any]:
        ports, positions = self.plan.ports, list(self.tangents)
        live = [
            at for at in ports or (0,) if self.outputs[at] is not None and self.outputs[at].dtype._inexact
        ]

        def pull(*grads: Tensor) -> list[Any]:
            by_output = dict(zip(live, grads))
            return self.gradients(tuple(map(by_output.get, ports)) if ports else grads[0], positions)

        specs = [self.outputs[at]._ef_memory.spec for at in live]
        found = dict(zip(live, transpose(pull, specs, list(self.tangents.values()))))
        return [found.get(at) for at in range(len(self.outputs))]


def _as_tensor(gradient: Any) -> Any:
    if type(gradient) is Unsummed:
        gradient = gradient.over(())
    return gradient if gradient is None or isinstance(gradient, Tensor) else gradient.whole()


def _total(terms: list[Tensor]) -> Tensor | None:
    total = terms.pop() if terms else None
    while terms:
        total = terms.pop().add(total)
    return total


def _rule_for(op: KernelOp) -> Callable[[_Call], Any] | None:
    if not op.rules:
        return None
    if op.name in _SUMS:
        return _Call.of_sums
    if op.name in _AFFINE:
        return _Call.affine
    if op.kind in (Kind.LINEAR, Kind.CREATION):
        return _Call.multilinear
    return {Kind.POINTWISE: _Call.diagonal, Kind.REDUCTION: _Call.weighted_sum}.get(op.kind)


class Duals(Level):
    """One direction of differentiation. Its tensors that outlive it become plain ones."""

    name = "jvp"
    shares_tape = True

    def __init__(self, transpose: Transpose) -> None:
        super().__init__()
        self.transpose = transpose
        self.live: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.adopted: weakref.WeakSet[Storage] = weakref.WeakSet()

    @contextmanager
    def entered(self) -> Iterator[None]:
        try:
            with super().entered():
                yield
        finally:
            for storage in list(self.live):
                if type(held_in(storage)) is Held and held_in(storage).level is self:
                    self._release(storage)

    def _release(self, storage: Storage) -> None:
        whole = held_in(storage).whole
        if storage not in self.adopted:
            with switched(grad_enabled=False):
                whole = multi_out(whole, 1)[0]
        inner = whole._ef_memory.storage
        storage.contents, storage.ties = inner.contents, inner.ties
        if inner.ties is not None and inner.ties.branches is not None:
            inner.ties.branches.add(storage)
        if type(held_in(inner)) is Held:
            held_in(inner).level.note_move(inner, storage)

    def storage(self, spec: Spec, whole: Tensor, count: int | None, tangent: Tensor | None) -> Storage:
        storage = super().storage(spec, whole, count, tangent)
        self.live.add(storage)
        return storage

    def note_move(self, storage: Storage, inner: Storage) -> None:
        self.live.add(inner)

    def tangent(self, value: Any) -> Tensor | None:
        held = self.held(value)
        return None if held is None or held.tangent is None else shown(held.tangent, value._ef_memory)

    def adds_to(self, value: Any) -> bool:
        held = self.held(value)
        return held is not None and held.tangent is not None

    def dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """An own tensor on the memory of both, where their layouts allow."""
        result = self.lifted(primal)
        spec = result._ef_memory.spec
        held_in(result._ef_memory.storage).tangent = (
            tangent if lies_as(tangent, spec) else copy(tangent, spec)
        )
        return result

    def joined(self, primal: Tensor, tangent: Tensor | None, others: Sequence[Tensor] = ()) -> Tensor:
        """A new result. Its tangent gets memory of its own if it is that of one of the `others`."""
        if tangent is None:
            return primal
        spec = primal._ef_memory.spec
        if not lies_as(tangent, spec):
            tangent = copy(tangent, spec)
        elif any(tangent._ef_memory.storage is each._ef_memory.storage for each in others):
            tangent = multi_out(tangent, 1)[0]
        return on_memory(self.storage(spec, primal, None, tangent))

    # Ops

    def composes(self, op: KernelOp, arguments: list[Any]) -> bool:
        differentiable = op.differentiable or op.writes
        return bool(differentiable) and _rule_for(op) is None and any(map(self.adds_to, arguments))

    def compute(self, op: KernelOp, plan: Plan, arguments: list[Any]) -> list[Any]:
        primals = [self.lower(each) for each in arguments]
        outputs = listed(bind(op, primals[:]))
        if not plan.differentiable:
            return outputs
        tangents = {
            at: tangent for at, each in enumerate(arguments) if (tangent := self.tangent(each)) is not None
        }
        if not tangents:
            return outputs
        call, rule = _Call(op, plan, primals, outputs, tangents), _rule_for(op)
        call.recipe(list(tangents))
        if rule in (_Call.diagonal, _Call.weighted_sum) and call.is_complex():
            rule = rule if op.on_complex is OnComplex.HOLOMORPHIC and op.kind is Kind.POINTWISE else None
        found = call.transposed(self.transpose) if rule is None or plan.ports else [rule(call)]
        others = [*tangents.values(), *outputs[:1]]
        outputs[: len(found)] = [self.joined(*pair, others) for pair in zip(outputs, found)]
        return outputs

    def branches(self, input: Tensor, count: int) -> Sequence[Tensor]:
        primals, tangent = super().branches(input, count), self.tangent(input)
        return primals if tangent is None else list(map(self.joined, primals, multi_out(tangent, count)))

    # Writes

    def adopt(self, name: str, target: Tensor, mode: Mode) -> None:
        super().adopt(name, target, mode)
        self.live.add(target._ef_memory.storage)
        self.adopted.add(target._ef_memory.storage)

    def give_tangent(self, target: Tensor) -> Tensor:
        """An own tensor's tangent, which starts as zeros."""
        held = held_in(storage := target._ef_memory.storage)
        if held.tangent is None:
            held.tangent = copy(0, storage.spec)
        return shown(held.tangent, target._ef_memory)

    def write(self, name: str, target: Tensor, value: Any) -> None:
        tangent = self.tangent(value) if target.dtype._inexact else None
        super().write(name, target, value)
        if tangent is not None or self.adds_to(target):
            assign(self.give_tangent(target), 0 if tangent is None else tangent, name)
