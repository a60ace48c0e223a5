"""How ops run on all samples at once: by kind, or by how they read their dimensions.

A rule gets the op's arguments, with a `Batch` for each mapped tensor. Each of its results has the samples'
values one after the other, in any shape. An op with no rule runs as its composition, or else in a loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.plan import Plan
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import Indexing, indexing
from eagerflow._geometry.runs import Maps, Run
from eagerflow._ops.create.filled import arange
from eagerflow._ops.linalg.matmul import linear, matmul
from eagerflow._ops.shape.joins import stack


class Batch:
    """A mapped operand. `values` are those of `size` samples of a spec, in any shape."""

    __slots__ = ("dtype", "ndim", "shape", "size", "spec", "values")

    def __init__(self, values: Tensor, size: int, spec: Spec) -> None:
        self.values, self.size, self.spec = values, size, spec
        self.shape, self.ndim, self.dtype = spec.shape, spec.ndim, spec.dtype

    def shaped(self, shape: Ints) -> Tensor:
        return self.values if self.values.shape == shape else self.values.reshape(shape)

    @property
    def whole(self) -> Tensor:
        return self.shaped((self.size, *self.shape))

    def aligned(self, ndim: int) -> Tensor:
        """Ready to broadcast against samples of so many dimensions."""
        return self.shaped((self.size, *(1,) * (ndim - self.ndim), *self.shape))


def is_batch(value: Any) -> bool:
    return type(value) is Batch


def aligned(value: Any, ndim: int) -> Any:
    return value.aligned(ndim) if type(value) is Batch else value


class Mapped:
    """One call of an op. Calling it binds that op."""

    __slots__ = ("op", "plan", "randomness", "size")

    def __init__(self, op: KernelOp, plan: Plan, size: int, randomness: str) -> None:
        self.op, self.plan, self.size, self.randomness = op, plan, size, randomness

    def __call__(self, *arguments: Any) -> Any:
        return bind(self.op, list(arguments))

    def whole(self, value: Any) -> Any:
        """A tensor behind a dimension of samples, mapped or not. Anything else is itself."""
        if type(value) is Batch:
            return value.whole
        return value.expand(self.size, *value.shape) if isinstance(value, Tensor) else value

    def folded(self, value: Any) -> Any:
        """The same, with that dimension and the next as one. A layout grows likewise."""
        if not isinstance(value, (Batch, Tensor, Spec)):
            return value
        shape = (self.size * value.shape[0], *value.shape[1:])
        if isinstance(value, Spec):
            return value.like(shape)
        return (
            value.shaped(shape) if isinstance(value, Batch) else self.whole(value).reshape(shape).contiguous()
        )

    def numbers(self, ndim: int, device: Any) -> Tensor:
        """Each sample's number, aligned."""
        return arange(self.size, device=device).view(self.size, *(1,) * ndim)


class Rule(NamedTuple):
    apply: Callable[..., Any]
    condition: Callable[..., Any] | None

    def serves(self, operands: Sequence[Any]) -> bool:
        return self.condition is None or bool(self.condition(*operands))


_RULES: dict[Any, Rule] = {}
# Their compositions have shapes that depend on values.
LOOPED = {"embedding_bag"}


def rule(*keys: str | Kind, when: Callable[..., Any] | None = None) -> Callable[[Any], Any]:
    """Declare the rule of kinds, and of ops by their names. `when` gets the arguments, and may decline."""

    def register(function: Any) -> Any:
        for key in keys:
            for each in key.split() if isinstance(key, str) else (key,):
                _RULES[each] = Rule(function, when)
        return function

    return register


def rule_for(op: KernelOp) -> Rule | None:
    return _RULES.get(op.name) or _RULES.get(op.kind)


def _behind_samples(dim: int) -> int:
    return dim if dim < 0 else dim + 1


# By kind


@rule(Kind.POINTWISE)
def _pointwise(call: Mapped, *operands: Any) -> Any:
    spec = call.plan.spec
    tensors: list[Any] = [each for each in operands if isinstance(each, (Batch, Tensor))]
    first = tensors[0]
    prepare = call.op.prepare
    mixed = len({each.dtype for each in tensors}) > 1
    if (
        prepare and mixed and any(type(each) is Batch and not each.ndim for each in tensors)
    ):  # it would now count for more
        operands = tuple(
            aligned(each, spec.ndim).to(own.dtype) if isinstance(each, (Batch, Tensor)) else each
            for each, own in zip(operands, prepare(call.plan.arguments, spec))
        )
        return call(*operands)
    if all(
        type(e) is Batch and (e.shape, e.values.shape) == (spec.shape, first.values.shape) for e in tensors
    ):
        return call(*[each.values if type(each) is Batch else each for each in operands])
    return call(*[aligned(each, spec.ndim) for each in operands])


@rule("copy fill")
def _copy(call: Mapped, input: Batch, layout: Spec) -> Any:
    spec = layout.plain
    return copy(input.aligned(spec.ndim), spec.window((call.size, *spec.shape), (spec.numel, *spec.strides)))


@rule(Kind.REDUCTION)
def _reduction(call: Mapped, input: Batch, dims: Ints, keepdim: bool, *options: Any) -> Any:
    if len(dims) >= input.ndim:  # in one dimension, as positions count it
        return call(input.shaped((call.size, input.spec.numel)), (1,), keepdim, *options)
    return call(input.whole, tuple(map(_behind_samples, dims)), keepdim, *options)


@rule(Kind.RANDOM)
def _random(call: Mapped, *arguments: Any) -> Any:
    spec = call.plan.spec
    if call.randomness == "same":
        samples = [
            [each.whole[at] if is_batch(each) else each for each in arguments] for at in range(call.size)
        ]
        return stack([call(*each) for each in samples])
    shape = (call.size, *spec.shape)

    def for_all(value: Any) -> Any:
        if isinstance(value, Spec):
            return value.like(shape)
        return aligned(value, spec.ndim).expand(shape) if isinstance(value, (Batch, Tensor)) else value

    return call(*map(for_all, arguments))


# By how they read their dimensions


@rule("softmax log_softmax softmax_backward log_softmax_backward softmax_backward_from_input cross")
@rule("cumsum cumprod logcumsumexp running_best sort argsort pick fft rfft irfft")
def _along_a_dim(call: Mapped, *arguments: Any) -> Any:
    place = call.op.parameters.index("dim")
    operands = [call.whole(each) for each in arguments]
    if operands[0].ndim == 1:
        operands = [each.unsqueeze(1) if isinstance(each, Tensor) else each for each in operands]
    operands[place] = _behind_samples(arguments[place])
    return call(*operands)


@rule("flip")
def _flip(call: Mapped, input: Batch, dims: Ints) -> Any:
    return call(input.whole, tuple(map(_behind_samples, dims)) if input.ndim else ())


@rule("cat stack")
def _join(call: Mapped, dim: int, *tensors: Any) -> Any:
    ndim = max(each.ndim for each in tensors)
    skipped = [each for each in tensors if each.ndim < ndim]  # `cat` takes an empty vector among any others
    parts = [call.whole(each) for each in tensors if each.ndim == ndim]
    return (
        call(_behind_samples(dim), *parts).to(call.plan.spec.dtype)
        if skipped
        else call(_behind_samples(dim), *parts)
    )


@rule("remap", when=lambda input, fill, maps: not is_batch(fill))
def _remap(call: Mapped, input: Batch, fill: Tensor | None, maps: Maps) -> Any:
    return call(input.whole, fill, ((Run(call.size, 0, 1),), *maps))


@rule("remap_backward")
def _remap_backward(call: Mapped, grad: Batch, like: Spec, maps: Maps) -> Any:
    return call(grad.whole, like.like((call.size, *like.shape)), ((Run(call.size, 0, 1),), *maps))


@rule("check_bounds")
def _check_bounds(call: Mapped, index: Batch, *limits: Any) -> Any:
    return call(index.values, *limits) if call.size else None


@rule("triangle invert cholesky cholesky_inverse lu lu_unpack qr geqrf eigh eig svd slogdet pseudoinverse")
@rule("matrix_exp")
def _on_last_dims(call: Mapped, *arguments: Any) -> Any:
    return call(*map(call.whole, arguments))


@rule("solve solve_triangular cholesky_solve least_squares")
@rule("distances", when=lambda first, second, p: second is not None)
def _on_two_matrices(call: Mapped, first: Any, second: Any, *options: Any) -> Any:
    ndim = max(first.ndim, second.ndim)
    return call(aligned(first, ndim), aligned(second, ndim), *options)


@rule("swap_rows")
def _swap_rows(call: Mapped, values: Any, pivots: Any, undo: bool) -> Any:
    ndim = max(values.ndim, pivots.ndim + 1)
    return call(aligned(values, ndim), aligned(pivots, ndim - 1), undo)


@rule("searchsorted")
def _searchsorted(call: Mapped, sequence: Any, input: Any, right: bool) -> Any:
    if sequence.ndim > 1:
        return call(call.whole(sequence), call.whole(input), right)
    rows = call.whole(input).reshape(call.size, math.prod(input.shape))
    return call(sequence.whole if is_batch(sequence) else sequence, rows, right)


@rule("multinomial")
def _multinomial(call: Mapped, weights: Any, bits: Any, *options: Any) -> Any:
    rows = call.size * math.prod(weights.shape[:-1])
    return call(
        *[call.whole(each).reshape(rows, each.shape[-1]).contiguous() for each in (weights, bits)], *options
    )


# Products


def _matrices(call: Mapped, value: Any, shape: Ints, ndim: int = 2) -> Tensor:
    """An operand whose samples take this shape, aligned if it is mapped."""
    if type(value) is Batch:
        return value.shaped((call.size, *(1,) * (ndim - len(shape)), *shape))
    return value if value.shape == shape else value.reshape(shape)


@rule("matmul scaled_matmul")
def _matmul(call: Mapped, input: Any, other: Any, *alpha: Any) -> Any:
    if not alpha and not is_batch(other) and other.ndim <= 2:
        return matmul(input.whole, other)
    if not alpha and not is_batch(input) and input.ndim == 2 and other.ndim == 1:
        return linear(other.whole, input, None)
    ndim = max(input.ndim, other.ndim, 2)
    left = _matrices(call, input, (1, *input.shape) if input.ndim == 1 else input.shape, ndim)
    right = _matrices(call, other, (*other.shape, 1) if other.ndim == 1 else other.shape, ndim)
    return call(left, right, *alpha)


@rule("linear")
def _linear(call: Mapped, input: Any, weight: Any, bias: Any) -> Any:
    shape = call.plan.spec.shape
    if not is_batch(weight):
        if not is_batch(bias):
            return linear(input.whole, weight, bias)
        product = linear(aligned(input, input.ndim), weight, None)
    else:
        rows, columns, inner = math.prod(input.shape[:-1]), math.prod(weight.shape[:-1]), input.shape[-1]
        if rows == 1 and not is_batch(input):
            product = linear(input.reshape(inner), weight.shaped((call.size * columns, inner)), None)
        else:
            product = matmul(
                _matrices(call, input, (rows, inner)), _matrices(call, weight, (columns, inner)).mT
            )
        product = product.view(call.size, *shape)
    return product if bias is None else product.add(aligned(bias, len(shape)))


@rule("linear_backward_weight")
def _summed_outer(call: Mapped, left: Any, right: Any) -> Any:
    rows = math.prod(left.shape[:-1])
    if rows == 1:
        return _matrices(call, left, (left.shape[-1], 1)) * _matrices(call, right, (1, right.shape[-1]))
    left, right = (_matrices(call, each, (rows, each.shape[-1])) for each in (left, right))
    return matmul(left.mT, right)


@rule("sparse_product", when=lambda values, dense, *groups: not any(map(is_batch, (values, *groups))))
def _sparse_product(call: Mapped, values: Tensor, dense: Batch, *groups: Any) -> Any:
    rows, columns = call.plan.spec.shape
    side_by_side = dense.whole.transpose(0, 1).reshape(dense.shape[0], call.size * columns)
    return call(values, side_by_side, *groups).view(rows, call.size, columns).transpose(0, 1)


# Indexing


def _with_numbers(call: Mapped, indices: Sequence[Any], device: Any) -> list[Tensor]:
    ndim = max(each.ndim for each in indices)
    return [call.numbers(ndim, device), *[aligned(each, ndim) for each in indices]]


@rule("index")
def _index(call: Mapped, input: Any, start: int, *indices: Any) -> Any:
    if not any(map(is_batch, indices)):
        return call(input.whole, start + 1, *indices)
    if is_batch(input):
        taken = call(input.whole.movedim(0, start), start, *_with_numbers(call, indices, input.spec.device))
    else:
        ndim = max(each.ndim for each in indices)
        taken = call(input, start, *[aligned(each, ndim) for each in indices])
    return taken.movedim(start, 0) if start else taken


@rule("index_put")
def _index_put(call: Mapped, input: Any, values: Any, start: int, accumulate: bool, *indices: Any) -> Any:
    whole, ndim = call.whole(input), input.ndim - len(indices) + max(each.ndim for each in indices)
    if not any(map(is_batch, indices)):
        return call(whole, aligned(values, ndim), start + 1, accumulate, *indices)
    values = values.aligned(ndim) if is_batch(values) else values[(None,) * (ndim + 1 - values.ndim)]
    indices = tuple(_with_numbers(call, indices, whole.device))
    return call(whole.movedim(0, start), values.movedim(0, start), start, accumulate, *indices).movedim(
        start, 0
    )


@rule("gather", when=lambda input, dim, index, how: not (how.slices and is_batch(index)))
def _gather(call: Mapped, input: Any, dim: int, index: Any, how: Indexing) -> Any:
    return call(call.whole(input), dim + 1, index if how.slices else call.whole(index), how)


@rule("scatter scatter_reduce")
def _scatter(call: Mapped, input: Any, dim: int, index: Any, values: Any, fold: str, how: Indexing) -> Any:
    shape = (call.size, *how.shape(input.shape, dim, index.shape))
    if is_batch(values) or values.ndim:
        values = aligned(values, len(shape) - 1).expand(shape)
    if not how.slices:
        index = call.whole(index)
    elif is_batch(index):
        index = index.shaped((call.size, *(1,) * dim, *index.shape, *(1,) * (input.ndim - dim - 1)))
        index, how = index.expand(shape), indexing(how.name, how.error, False, how.wraps, how.checked)
    return call(call.whole(input), dim + 1, index, values, fold, how)
