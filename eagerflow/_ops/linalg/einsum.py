"""`einsum`, as views, sums and matrix products. The steps are planned once for an equation and shapes."""

from __future__ import annotations

import itertools
import math
import operator
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import CACHE_SIZE, Ints
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.linalg.matmul import matmul
from eagerflow._ops.shape.blocks import in_blocks

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")

# A term has a label for each dimension: a letter's number, or a negative place in the ellipsis.
Steps: TypeAlias = list[Callable[[Tensor], Tensor]]


def _labels(term: str, ndim: int | None, widest: int = 0) -> Ints:
    """An operand's labels; with no `ndim`, the output's, whose ellipsis has `widest` dimensions."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise RuntimeError(f"einsum: expected letters and at most one '...' as subscripts, got {term!r}")
    before, dots, after = match.groups()
    spare = widest * bool(dots) if ndim is None else ndim - len(before + after)
    if spare < 0 or (spare and not dots):
        raise RuntimeError(f"einsum: the subscripts {term!r} do not fit an operand of {ndim} dimensions")
    return (*map(_LETTERS.index, before), *range(-spare, 0), *map(_LETTERS.index, after))


@lru_cache(CACHE_SIZE)
def _parsed(equation: str, ranks: Ints) -> tuple[tuple[Ints, ...], Ints]:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} has {inputs.count(',') + 1} operands, got {len(ranks)}")
    terms = tuple(map(_labels, inputs.split(","), ranks))
    used = sum(terms, ())
    if not arrow:
        return terms, tuple(sorted(each for each in set(used) if each < 0 or used.count(each) == 1))
    output = _labels(result, None, -min((0, *used)))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise RuntimeError(
            f"einsum: each output subscript of {equation!r} must appear once, and in an operand"
        )
    return terms, output


def _sizes(name: str, terms: Sequence[Ints], shapes: Sequence[Ints]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for number, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        for label, size in zip(term, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[term.index(label)] or (size != known and 1 not in (size, known)):
                raise RuntimeError(
                    f"{name}: operand {number} of shape {shape} has size {size} in a dimension that must "
                    f"match one of size {known}"
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _reduced(term: Ints, shape: Ints, needed: set[int]) -> tuple[list[int], Steps]:
    """An operand without its sizes of 1, its repeated labels, and the labels that nothing else needs."""
    labels = [label for label, size in zip(term, shape, strict=True) if size != 1]
    steps: Steps = [operator.methodcaller("squeeze")] if 1 in shape else []
    while repeated := [at for at, label in enumerate(labels) if label in labels[:at]]:
        label = labels[repeated[0]]
        steps.append(operator.methodcaller("diagonal", 0, labels.index(label), repeated[0]))
        labels.remove(label)
        labels.remove(label)
        labels.append(label)
    if summed := [at for at, label in enumerate(labels) if label not in needed]:
        steps.append(lambda each: each.sum(summed).to(each.dtype))
    return [label for label in labels if label in needed], steps


def _arranged(labels: list[int], order: Sequence[int], shape: Sequence[int], sizes: dict[int, int]) -> Steps:
    """Steps that bring those labels of `order` that the operand has into that order, and then to `shape`."""
    present = [label for label in order if label in labels]
    steps: Steps = []
    if present != labels:
        steps.append(operator.methodcaller("permute", [labels.index(label) for label in present]))
    if [sizes[label] for label in present] != list(shape):
        steps.append(operator.methodcaller("reshape", tuple(shape)))
    return steps


def _paired(left: list[int], right: list[int], needed: set[int], sizes: dict[int, int]) -> tuple[Any, ...]:
    """The labels of a product; the steps for each factor, the product's function, and the steps after it."""
    batch = [label for label in left if label in right and label in needed]
    summed = [label for label in left if label in right and label not in needed]
    rows, columns = (
        [each for each in own if each not in other] for own, other in ((left, right), (right, left))
    )
    labels = left + columns if not summed else batch + rows + columns

    def spread(own: list[int]) -> Steps:
        return _arranged(own, labels, [sizes[each] if each in own else 1 for each in labels], sizes)

    def matrices(own: list[int], *groups: list[int]) -> Steps:
        shape = [sizes[each] for each in batch] + [math.prod(map(sizes.__getitem__, each)) for each in groups]
        return _arranged(own, batch + groups[0] + groups[1], shape, sizes)

    if not summed:
        return labels, spread(left), spread(right), operator.mul, []
    after = [operator.methodcaller("view", tuple(sizes[each] for each in labels))]
    after = [] if len(rows) == len(columns) == 1 else after
    return labels, matrices(left, rows, summed), matrices(right, summed, columns), matmul, after


class _Cut(NamedTuple):
    """How a plan with a large intermediate result runs in blocks: the arguments of `in_blocks`."""

    settings: tuple[Any, ...]
    cuts: tuple[int | None, ...]
    dim: int
    temporary: int
    result: int


@dataclass(frozen=True)
class _Plan:
    evaluate: Callable[[_Plan, Sequence[Tensor]], Tensor]
    prepared: list[Steps]
    products: list[tuple[Any, ...]]
    last: Steps
    cut: _Cut | None


@lru_cache(CACHE_SIZE)
def _plan(name: str, terms: tuple[Ints, ...], output: Ints, shapes: tuple[Ints, ...]) -> _Plan:
    sizes = _sizes(name, terms, shapes)
    pending = [[label for label, size in zip(*each) if size != 1] for each in zip(terms, shapes)]

    def needed_beyond(*chosen: int) -> set[int]:
        return set(output).union(*(each for at, each in enumerate(pending) if at not in chosen))

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        """Greedy: factors that share a label, then the least growth in memory, then the least work."""
        left, right = (set(pending[at]) for at in pair)
        counted = (left | right) & needed_beyond(*pair), left, right, left | right
        result, first, second, work = (math.prod(map(sizes.__getitem__, each)) for each in counted)
        return not left & right, result - first - second, work

    prepared = [_reduced(*each, needed_beyond(at)) for at, each in enumerate(zip(terms, shapes))]
    given, pending, products = pending, [labels for labels, _ in prepared], []
    intermediates = []
    while len(pending) > 1:
        first, second = min(itertools.combinations(range(len(pending)), 2), key=cost)
        pending[first], *steps = _paired(pending[first], pending[second], needed_beyond(first, second), sizes)
        del pending[second]
        products.append((first, second, *steps))
        intermediates.append(pending[first])
    last = _arranged(pending[0], output, [sizes[label] for label in output], sizes)
    sums = sum(not set(kept) >= set(own) for (kept, _), own in zip(prepared, given))
    evaluate = _evaluate
    if sums + len(products) > 1:
        evaluate = _as_product if any(each[4] is matmul for each in products) else _as_sum
    if not sums + len(products) and not set(output) >= set(terms[0]):  # a sum of one term is no view either
        last.append(operator.methodcaller("clone"))
    cut = _cut(name, terms, output, sizes, intermediates[:-1])
    return _Plan(evaluate, [steps for _, steps in prepared], products, last, cut)


def _cut(
    name: str, terms: tuple[Ints, ...], output: Ints, sizes: dict[int, int], intermediates: list[list[int]]
) -> _Cut | None:
    """Along the longest dimension that the largest intermediate result shares with the output."""

    def elements(labels: Sequence[int]) -> int:
        return math.prod(map(sizes.__getitem__, labels))

    largest = max(intermediates, key=elements, default=[])
    shared = [each for each in largest if each in output and all(term.count(each) < 2 for term in terms)]
    if not shared:
        return None
    label = max(shared, key=sizes.__getitem__)
    cuts = tuple(term.index(label) if label in term else None for term in terms)
    return _Cut((name, terms, output), cuts, output.index(label), elements(largest), elements(output))


def _after(steps: Steps, value: Tensor) -> Tensor:
    for step in steps:
        value = step(value)
    return value


def contract(name: str, terms: tuple[Ints, ...], output: Ints, operands: Sequence[Tensor]) -> Tensor:
    """The product of labelled operands, summed over the labels that `output` lacks."""
    plan = _plan(name, terms, output, tuple([each._ef_memory.spec.shape for each in operands]))
    return plan.evaluate(plan, operands)


def _evaluate(plan: _Plan, operands: Sequence[Tensor]) -> Tensor:
    if plan.cut is None:
        return _at_once(plan, operands)
    return in_blocks(_block, operands, **plan.cut._asdict())


def _block(*arguments: Any) -> Tensor:
    *operands, name, terms, output = arguments
    return _at_once(
        _plan(name, terms, output, tuple([each._ef_memory.spec.shape for each in operands])), operands
    )


def _at_once(plan: _Plan, operands: Sequence[Tensor]) -> Tensor:
    values = list(map(_after, plan.prepared, operands))
    for first, second, left, right, multiply, after in plan.products:
        values[first] = _after(
            after, multiply(_after(left, values[first]), _after(right, values.pop(second)))
        )
    return _after(plan.last, values[0])


# For plans of several steps that compute. A single product keeps its operands as they are.
_as_product, _as_sum = rounds_once(_evaluate, autocast=Cast.LOWER), rounds_once(_evaluate)


def _subscripts(sublist: Sequence[Any]) -> str:
    if any(each is not Ellipsis and not 0 <= operator.index(each) < len(_LETTERS) for each in sublist):
        raise ValueError(f"einsum: expected subscripts from 0 to {len(_LETTERS) - 1} or ..., got {sublist}")
    return "".join("..." if each is Ellipsis else _LETTERS[each] for each in sublist)


@public(method=False)
def einsum(*arguments: Any) -> Tensor:
    """A sum of products in Einstein's notation: `einsum("ij,jk->ik", a, b)`.

    The other form is `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Sizes of 1 broadcast, and dtypes promote.

    Each letter names a dimension. Those that do not follow `->` are summed over, and `...` stands for any
    number of dimensions.

    >>> queries, keys = torch.ones(8, 5, 16), torch.ones(8, 7, 16)
    >>> torch.einsum("bqd,bkd->bqk", queries, keys).shape
    torch.Size([8, 5, 7])
    """
    if len(arguments) < 2:
        raise ValueError("einsum: expected an equation and operands, or operands that each have a sublist")
    if isinstance(arguments[0], str):
        equation, operands = arguments[0], arguments[1:]
        if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
            operands = tuple(operands[0])
    else:
        equation, operands = ",".join(map(_subscripts, arguments[1::2])), arguments[:-1:2]
        equation += "->" + _subscripts(arguments[-1]) if len(arguments) % 2 else ""
    for each in operands:
        require_tensor("einsum", each, "operands")
    terms, output = _parsed(equation, tuple([each.ndim for each in operands]))
    if any(each.dtype is not operands[0].dtype for each in operands):
        dtype = reduce(dtypes.promote_types, [each.dtype for each in operands])
        operands = tuple([each.to(dtype) for each in operands])
    if len(operands) == 1 and not operands[0].dtype._inexact and set(terms[0]) != set(output):
        operands = (operands[0].long(),)  # as in `sum`
    if len(operands) > 2 and (dtype := operands[0].dtype) in dtypes.FLOAT8:  # or each step would overflow
        return contract("einsum", terms, output, tuple([each.float() for each in operands])).to(dtype)
    result = contract("einsum", terms, output, operands)
    return result.view(result.shape) if result is operands[0] else result
