"""From a sparse tensor to its dense entries and back, on the tape. All else is written with those two steps.

The gradient of a sparse tensor travels as `Terms`, which are formed only if somebody looks at them. So the
dense gradient of a product is computed just at the entries when it only passes on to them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.memory.gate import save
from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interpreters.levels import held_by
from eagerflow._ops.create.filled import arange
from eagerflow._ops.reduce.binning import searchsorted
from eagerflow._ops.shape.joins import cat, stack
from eagerflow.autograd._engine import FREED, CustomNode, Pass
from eagerflow.autograd._regions import Partial, Scattered
from eagerflow.sparse._pattern import COO, Pattern, compressed, kept, unravelled
from eagerflow.sparse._tensor import Parts, is_sparse, pattern_of, rule


class Term(NamedTuple):
    """A gradient as the entries of any pattern, and as a tensor, dense or sparse."""

    at: Callable[[Pattern], Tensor]
    formed: Callable[[], Tensor]

    @classmethod
    def of(cls, tensor: Tensor) -> Term:
        return cls(lambda pattern: sampled(tensor, pattern), lambda: tensor)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Term:
        """By a linear function of each element."""
        return Term(lambda pattern: function(self.at(pattern)), lambda: function(self.formed()))


class Terms(Scattered):
    """A sum of terms. As a sparse tensor it takes the layout and block of its `owner`'s pattern."""

    __slots__ = ("owner", "terms")

    def __init__(self, frame: Spec, terms: Sequence[Term], owner: Pattern | None = None) -> None:
        self.frame = self.window = frame.like()
        self.terms, self.owner = list(terms), owner

    def takes_apart(self, other: Any) -> bool:
        return type(other) is Terms

    def plus(self, other: Any) -> Partial:
        if type(other) is not Terms:
            return super().plus(other)
        self.terms += other.terms
        return self

    def at(self, pattern: Pattern) -> Tensor:
        first, *others = (term.at(pattern) for term in self.terms)
        return sum(others, first)

    def _formed(self) -> list[Tensor]:
        formed, frame = (term.formed() for term in self.terms), self.frame
        return [
            (each if frame.dtype.is_complex else each.real).to(frame.device, frame.dtype) for each in formed
        ]

    def add_to(self, total: Tensor) -> None:
        for each in self._formed():
            total.add_(each)

    def shown(self) -> Tensor:
        formed = self._formed()
        if not all(map(is_sparse, formed)):
            return sum(formed[1:], formed[0])
        total = joined(formed)
        return total if self.owner is None else in_layout(total, self.owner.layout, self.owner.block)


@rule("as_gradient")
def _as_terms(gradient: Tensor) -> Terms:
    return Terms(gradient._ef_memory.spec, [Term.of(gradient)])


class _Step(CustomNode):
    __slots__ = ("_label", "frames", "gives_sparse", "rule", "saved")
    frames: list[tuple[Spec, Pattern | None]]
    gives_sparse: bool
    rule: Callable[..., Any]
    saved: list[Tensor] | None

    def _backward(self, gradient: Any, run: Pass) -> Sequence[Any]:
        if (saved := self.saved) is None:
            raise RuntimeError(FREED.format(self._label))
        if saved and not run.retain:
            self.saved = None
        if not self.gives_sparse or type(gradient) is not Terms:
            gradient = gradient.whole() if isinstance(gradient, Partial) else gradient
            gradient = _as_terms(gradient) if self.gives_sparse else gradient
        return [
            Terms(spec, each, owner) if type(each) is list else each
            for each, (spec, owner) in zip(self.rule(gradient, *saved), self.frames)
        ]


def is_tracked(*tensors: Any) -> bool:
    return any(map(is_differentiated, tensors))


def recorded(
    name: str, result: Tensor, inputs: Sequence[Tensor], backward: Callable[..., Any], *saved: Tensor
) -> Tensor:
    """`result`, whatever its history, as one step from `inputs`.

    `backward(gradient, *saved)` gets `Terms` if the result is sparse. It gives a tensor or a list of terms
    for each input.
    """
    if not is_tracked(*inputs) or not result.dtype._inexact:
        return result
    if any(held_by(each) is not None for each in (result, *inputs)):
        raise NotImplementedError(
            f"{name}: a transform of torch.func cannot differentiate a sparse tensor's values; "
            "detach() them, or use dense tensors"
        )
    step = _Step(result._ef_memory.spec, tuple(each._ef_history() for each in inputs))
    step._label, step.rule, step.gives_sparse = name, backward, is_sparse(result)
    step.frames = [(each._ef_memory.spec, pattern_of(each) if is_sparse(each) else None) for each in inputs]
    step.saved = [save(each, name, each._ef_history()) for each in saved]
    return on_memory(result._ef_memory, step)


def passing(name: str, result: Tensor, input: Tensor) -> Tensor:
    """For a result that equals its input, and so hands its whole gradient back."""
    if is_sparse(input):
        return recorded(name, result, [input], lambda gradient: [gradient.terms])
    return recorded(name, result, [input], lambda gradient: [gradient.whole()])


def dense_shape(tensor: Tensor) -> Ints:
    return tensor.shape[len(pattern_of(tensor).shape) :]


def entries_of(tensor: Any) -> Tensor:
    """The values, with one dimension for all that the pattern stores. Their gradient is sparse."""
    pattern, values = tensor._ef_memory.pattern, tensor._ef_memory.values
    values = values.detach() if len(pattern.stored) == 1 else values.flatten(0, len(pattern.stored) - 1)

    def backward(gradient: Tensor) -> list[list[Term]]:
        def formed() -> Tensor:
            if pattern.layout is not COO and not pattern.repeats():
                return assembled(pattern, gradient)
            if (merge := pattern.merge()) is None:
                return assembled(pattern if pattern.coalesced else pattern.as_coo(True), gradient)
            return assembled(merge.pattern, gradient[merge.picks])

        return [[Term(lambda other: gradient if other is pattern else sampled(formed(), other), formed)]]

    return recorded("values", values, [tensor], backward)


def assembled(pattern: Pattern, entries: Tensor) -> Tensor:
    """A sparse tensor on the memory of its entries."""
    values = entries.detach()
    if len(pattern.stored) > 1:
        values = values.view(*pattern.stored, *values.shape[1:])
    result = on_memory(Parts(pattern, values))
    return recorded("sparse_tensor", result, [entries], lambda gradient: [gradient.at(pattern)])


def summed_into(entries: Tensor, slots: Tensor, count: int) -> Tensor:
    return entries.new_zeros(count, *entries.shape[1:]).index_add_(0, slots, entries)


def merged(pattern: Pattern, entries: Tensor) -> tuple[Pattern, Tensor]:
    """As coalesced coordinates."""
    if (merge := pattern.merge()) is None:
        return pattern if pattern.coalesced else pattern.as_coo(True), entries
    if merge.pattern.count == pattern.count:
        return merge.pattern, entries.index_select(0, merge.picks)
    return merge.pattern, summed_into(entries, merge.slots, merge.pattern.count)


def arranged(pattern: Pattern, entries: Tensor, layout: Layout, block: Ints = ()) -> Tensor:
    """A sparse tensor of any layout. A compressed one has each coordinate once."""
    if layout is COO:
        return assembled(pattern if pattern.layout is COO else pattern.as_coo(pattern.is_ordered()), entries)
    target, slots = compressed(pattern, layout, block)
    return assembled(target, entries if slots is None else summed_into(entries, slots, target.count))


def in_layout(tensor: Tensor, layout: Layout, block: Ints = ()) -> Tensor:
    pattern = pattern_of(tensor)
    if (pattern.layout, pattern.block) == (layout, block):
        return tensor
    entries = entries_of(tensor.detach())
    if layout is COO:
        pattern, entries = merged(pattern, entries)
    return passing(f"to_{layout.name}", arranged(pattern, entries, layout, block), tensor)


def distinct(tensor: Tensor) -> tuple[Pattern, Tensor]:
    """A pattern of the same layout that has each coordinate once, and its entries."""
    pattern, entries = pattern_of(tensor), entries_of(tensor)
    if pattern.layout is COO:
        return merged(pattern, entries)
    if pattern.repeats():
        tensor = arranged(pattern, entries, pattern.layout, pattern.block)
        return pattern_of(tensor), entries_of(tensor)
    return pattern, entries


@kept
def _deeper(pattern: Pattern, sizes: Ints) -> Pattern:
    """With an entry for each element of the first dense dimensions."""
    outer, count = pattern.coordinates(), math.prod(sizes)
    inner = stack(unravelled(arange(count, device=outer.device), sizes)).repeat(1, pattern.count)
    coordinates = cat([outer.repeat_interleave(count, 1), inner])
    return Pattern(COO, (*pattern.shape, *sizes), [coordinates], coalesced=pattern.coalesced)


def deepened(pattern: Pattern, entries: Tensor, depth: int) -> tuple[Pattern, Tensor]:
    """With at least so many sparse dimensions."""
    if (extra := depth - len(pattern.shape)) <= 0:
        return pattern, entries
    return _deeper(pattern, tuple(entries.shape[1 : 1 + extra])), entries.flatten(0, extra)


def located(source: Pattern, wanted: Pattern) -> tuple[Tensor, Tensor]:
    """For each wanted entry, where an ordered pattern has its coordinate, and whether it has."""
    known, places = source.places(), wanted.places()
    slots = searchsorted(known, places)
    return slots, cat([known, known.new_full((1,), -1)])[slots] == places


def sampled(tensor: Tensor, pattern: Pattern) -> Tensor:
    """The elements of a dense or sparse tensor at the entries of a pattern."""
    if not is_sparse(tensor):
        if not pattern.shape:
            return tensor.expand(pattern.count, *tensor.shape).clone()
        return tensor[tuple(pattern.coordinates())]
    own, entries, depth = pattern_of(tensor), entries_of(tensor), len(pattern.shape)
    if own is pattern and not own.repeats():
        return entries
    if len(own.shape) > depth:
        found = sampled(tensor, _deeper(pattern, own.shape[depth:]))
        return found.view(pattern.count, *tensor.shape[depth:])
    own, entries = merged(*deepened(own, entries, depth))
    slots, present = located(own, pattern)
    return cat([entries, entries.new_zeros(1, *entries.shape[1:])])[slots.where(present, own.count)]


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """The sum of sparse tensors of one shape. Unless they have one pattern, it is uncoalesced COO."""
    if len(tensors) == 1:
        return tensors[0]
    first = pattern_of(tensors[0])
    if all(pattern_of(each) is first for each in tensors):
        return assembled(first, sum(map(entries_of, tensors[1:]), entries_of(tensors[0])))
    depth = max(len(pattern_of(each).shape) for each in tensors)
    patterns, entries = zip(*(deepened(pattern_of(each), entries_of(each), depth) for each in tensors))
    coordinates = cat([each.coordinates() for each in patterns], 1)
    return assembled(Pattern(COO, patterns[0].shape, [coordinates]), cat(entries))


def add_into(total: Tensor, pattern: Pattern, entries: Tensor) -> Tensor:
    """Add entries to a dense tensor, in place."""
    if len(pattern.shape) == 1:
        return total.index_add_(0, pattern.coordinates()[0], entries)
    if not pattern.shape:
        return total.add_(entries.sum(0).to(entries.dtype))
    return total.index_put_(tuple(pattern.coordinates()), entries, accumulate=True)
