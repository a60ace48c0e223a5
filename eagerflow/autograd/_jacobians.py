"""Whole Jacobians, from a product with a vector that is mapped over all unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.writes import copy
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.batch import Samples, over_samples
from eagerflow._ops.shape.joins import cat


def unit(like: Tensor) -> Tensor:
    """Ones."""
    return copy(1, like._ef_memory.spec.like())


def _units(like: Tensor, count: int, offset: int) -> Tensor:
    """`count` tensors of zeros, of which the n-th has a one at element `n + offset`, if it has such."""
    vectors = copy(0, like._ef_memory.spec.like((count, like.numel())))
    vectors.diagonal(offset).fill_(1)
    return vectors.view(count, *like.shape)


def for_each_vector(pull: Callable[..., Any], vectors: Any) -> Any:
    """`pull` for each slice of a tensor, or of several, along the first dimension."""
    vectors = [vectors] if vectors is None or isinstance(vectors, Tensor) else list(vectors)
    sizes = {len(each) if isinstance(each, Tensor) and each.ndim else None for each in vectors}
    if len(sizes) != 1 or (size := sizes.pop()) is None:
        raise RuntimeError("grad: is_grads_batched=True needs grad_outputs that share a first dimension")
    return over_samples(pull, vectors, [0] * len(vectors), size)


def rows(
    pull: Callable[[Tensor], Sequence[Tensor]], output: Tensor, chunk: int | None = None
) -> list[Tensor]:
    """One output's Jacobian for each input. `pull` takes a vector for that output."""
    size = output.numel()
    if size == 1:
        return [each.reshape(output.shape + each.shape) for each in pull(unit(output))]
    chunks = []
    for start in range(0, size or 1, chunk or size or 1):
        count = min(chunk or size, size - start)
        chunks.append(
            over_samples(lambda vector: tuple(pull(vector)), [_units(output, count, start)], [0], count)
        )
    wholes = chunks[0] if len(chunks) == 1 else [cat(parts) for parts in zip(*chunks)]
    return [each.reshape(output.shape + each.shape[1:]) for each in wholes]


def columns(
    push: Callable[..., Any], inputs: Sequence[Tensor], randomness: str = "error"
) -> tuple[list[list[Tensor]], list[Any]]:
    """For each output its Jacobian for each input, and the function's other results.

    `push` takes a tangent for each input. It gives the outputs' tangents or Nones, the outputs, the others.
    """
    sizes = [each.numel() for each in inputs]
    level = Samples(sum(sizes), randomness)
    vectors = [level.mapped(_units(each, level.size, -sum(sizes[:at]))) for at, each in enumerate(inputs)]
    with level.entered():
        tangents, outputs, others = push(*vectors)
    blocks = []
    for tangent, output in zip(tangents, outputs):
        whole = level.unmapped(copy(0, output._ef_memory.spec.like()) if tangent is None else tangent, -1)
        parts = whole.split(sizes, -1)
        blocks.append([part.reshape(output.shape + input.shape) for part, input in zip(parts, inputs)])
    return blocks, [level.lower(each)[0] if level.is_mapped(each) else level.lower(each) for each in others]
