"""Attention for a block of queries at a time: cuBLAS's products, and one kernel between them.

Factors stay in their own dtype, so half precision can use tensor cores. Scores and sums are float32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from eagerflow._backends.cuda import vendor
from eagerflow._backends.cuda.compiler import FLOATS, launcher, row_threads
from eagerflow._backends.cuda.cublas import Matrices, Operands, cublas, product
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Kernel, copier, copy_kernel
from eagerflow._core.memory.pool import allocate
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.dtype import float16, float32
from eagerflow._core.values.spec import Spec, broadcast_strides

_FEWEST_SCORES = 1 << 20  # of a block; beyond that it has as many as the operands have elements
_FLOAT16_LIFT = 2.0**14


class _Staged:
    """A (batch, heads, length, features) tensor as one matrix for each head of keys.

    Its rows are the positions, and within a position the heads that share those keys.
    """

    def __init__(self, spec: Spec, groups: int, dtype: DType) -> None:
        (batch, heads, length, self.features), strides = spec.shape, spec.strides
        self.given = spec.window(
            (batch, heads // groups, length, groups, self.features),
            (strides[0], strides[1] * groups, strides[2], strides[1], strides[3]),
        )
        self.spec, self.groups = self.given.like(dtype=dtype), groups
        self.in_place = dtype is spec.dtype and self.given.contiguous
        self.step, self.bytes_a_position = (
            length * groups * self.features,
            groups * self.features * dtype.itemsize,
        )

    def matrices(self, positions: int) -> Matrices:
        return Matrices(positions * self.groups, self.features, False, self.features, self.step)

    def at(self, array: Any, position: int) -> int:
        return pointer(array) + position * self.bytes_a_position

    def reader(self) -> Callable[[Any], Any]:
        return (lambda array: array) if self.in_place else copier(self.given, self.spec)

    def buffer(self, out: Any) -> Any:
        return out if self.in_place else allocate(self.spec)

    def writer(self) -> Callable[[Any, Any], None]:
        if self.in_place:
            return lambda buffer, out: None
        copy = copy_kernel(self.spec, self.given)[1]
        return lambda buffer, out: copy(buffer, self.given, out)


class _Block(NamedTuple):
    """So many `queries` from the `first`, against the keys that they may see."""

    first: int
    queries: int
    scores: Matrices
    keys: Matrices
    values: Matrices


class _Problem:
    def __init__(
        self, query: Spec, key: Spec, value: Spec, bias: Spec | None, causal: bool, scale: float, gain: float
    ) -> None:
        if query.dtype not in FLOATS:
            raise vendor.Unsupported
        (batch, heads, self.length, _), key_heads, self.width = query.shape, *key.shape[1:3]
        self.dtype, self.causal, self.groups, self.count = (
            query.dtype,
            causal,
            heads // key_heads,
            batch * key_heads,
        )
        self.operands, self.query = Operands(), _Staged(query, self.groups, query.dtype)
        self.keys = self.operands.batch("key", key, key.shape[:2])
        self.values = self.operands.batch("value", value, key.shape[:2])
        most = max(2 * query.numel + key.numel + value.numel, _FEWEST_SCORES)
        self.step = min(max(most // (batch * heads * self.width), 1), self.length)
        self.most = batch * heads * self.step * self.width
        self.lift = _FLOAT16_LIFT if query.dtype is float16 else 1.0
        strides = broadcast_strides(bias, (*query.shape[:3], self.width)) if bias else (0, 0, 0, 0)
        self._types = f"<{FLOATS[query.dtype]}, {FLOATS[bias.dtype if bias else float32]}>"
        self._constants = (
            key_heads,
            self.groups,
            self.length,
            self.width,
            causal,
            *strides,
            float(scale),
            float(gain),
            self.lift,
        )

    def blocks(self, whole_first: bool = False) -> Iterator[_Block]:
        """From the last, which sees the most keys; with `whole_first` it is given all."""
        for number, first in enumerate(reversed(range(0, self.length, self.step))):
            count = min(self.step, self.length - first)
            cut = self.causal and (number or not whole_first)
            rows, width = count * self.groups, min(first + count, self.width) if cut else self.width
            scores = Matrices(rows, width, False, width, rows * width)
            yield _Block(
                first, count, scores, self.keys._replace(rows=width), self.values._replace(rows=width)
            )

    def product(self, left: Matrices, right: Matrices, result: Matrices, into: DType, **how: Any) -> Any:
        return product(left, right, self.dtype, self.count, into=into, step=result.step, **how)

    def row_kernel(self, name: str, arrays: int) -> Callable[..., None]:
        """`launch(block, *arrays)`."""
        launch = launcher("attention", name + self._types, f"{arrays}Q3q", self._constants)

        def on_rows(block: _Block, *arrays: Any) -> None:
            rows, width = block.scores.rows, block.scores.columns
            launch(self.count * rows, row_threads(width), *map(pointer, arrays), block.first, rows, width)

        return on_rows

    def scratch(self) -> tuple[Any, Any]:
        """For a block in float32, and for the factor that is made of it."""
        wide = workspace(self.most * float32.itemsize)
        return wide, wide if self.dtype is float32 else workspace(self.most * self.dtype.itemsize)


@vendor.planner(cublas, "attention")
def _forward(query: Spec, key: Spec, value: Spec, bias: Spec | None, kept: Spec | None, *rest: Any) -> Kernel:
    causal, scale, gain, _, output, _ = rest
    problem = _Problem(query, key, value, bias, causal, scale, gain)
    queries, outputs = problem.query, _Staged(output, problem.groups, output.dtype)
    read, write, weigh = queries.reader(), outputs.writer(), problem.row_kernel("AttentionWeights", 5)
    steps = [
        (
            each,
            problem.product(queries.matrices(each.queries), each.keys.T, each.scores, float32),
            problem.product(
                each.scores,
                each.values,
                outputs.matrices(each.queries),
                output.dtype,
                factor=gain / problem.lift,
            ),
        )
        for each in problem.blocks()
    ]

    def run(query: Any, key: Any, value: Any, bias: Any, kept: Any, *rest: Any) -> None:
        (out, statistics), query = rest[-2:], read(query)
        (scores, weights), result = problem.scratch(), outputs.buffer(out)
        for block, score, mix in steps:
            score(queries.at(query, block.first), pointer(key), pointer(scores))
            weigh(block, weights, scores, bias, kept, statistics)
            mix(pointer(weights), pointer(value), outputs.at(result, block.first))
        write(result, out)

    return Kernel(run, problem.operands.copies)


@vendor.planner(cublas, "attention_backward")
def _backward(grad: Spec, query: Spec, key: Spec, value: Spec, bias: Spec | None, *rest: Any) -> Kernel:
    _, _, statistics, causal, scale, gain, *gradients = rest
    problem = _Problem(query, key, value, bias, causal, scale, gain)
    queries, grads = problem.query, _Staged(grad, problem.groups, query.dtype)
    summed = query.dtype if problem.step == problem.length else float32
    targets = [
        _Staged(gradients[0], problem.groups, query.dtype),
        *(_Staged(each, 1, summed) for each in gradients[1:]),
    ]
    read_query, read_grad, writers = queries.reader(), grads.reader(), [each.writer() for each in targets]
    differentiate = problem.row_kernel("AttentionSlopes", 7)

    def products(number: int, block: _Block) -> list[Any]:
        rows, grad_rows, scores, width = (
            queries.matrices(block.queries),
            grads.matrices(block.queries),
            block.scores,
            block.scores.columns,
        )
        return [
            problem.product(rows, block.keys.T, scores, float32),
            problem.product(grad_rows, block.values.T, scores, float32),
            problem.product(scores, block.keys, rows, query.dtype, factor=scale),
            problem.product(scores.T, rows, targets[1].matrices(width), summed, factor=scale, add=number > 0),
            problem.product(
                scores.T,
                grad_rows,
                targets[2].matrices(width),
                summed,
                factor=gain / problem.lift,
                add=number > 0,
            ),
        ]

    steps: list[Any] = [
        (each, *products(number, each)) for number, each in enumerate(problem.blocks(whole_first=True))
    ]

    def run(
        grad: Any, query: Any, key: Any, value: Any, bias: Any, kept: Any, _: Any, statistics: Any, *rest: Any
    ) -> None:
        query, grad = read_query(query), read_grad(grad)
        (scores, weights), (of_weights, slopes) = problem.scratch(), problem.scratch()
        results = [target.buffer(out) for target, out in zip(targets, rest[-3:])]
        for block, score, unmix, for_query, for_key, for_value in steps:
            rows, grad_rows = queries.at(query, block.first), grads.at(grad, block.first)
            score(rows, pointer(key), pointer(scores))
            unmix(grad_rows, pointer(value), pointer(of_weights))
            differentiate(block, weights, slopes, scores, of_weights, bias, kept, statistics)
            for_query(pointer(slopes), pointer(key), targets[0].at(results[0], block.first))
            for_key(pointer(slopes), rows, pointer(results[1]))
            for_value(pointer(weights), grad_rows, pointer(results[2]))
        for write, result, out in zip(writers, results, rest[-3:]):
            write(result, out)

    return Kernel(run, problem.operands.copies | {"statistics": statistics.like()})
