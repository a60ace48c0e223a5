"""Looking rows or elements up in a dense tensor whose gradient holds just those."""

from __future__ import annotations

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace, forgo_shortcut
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn.embedding import _embedding
from eagerflow._ops.shape.joins import stack
from eagerflow.sparse._entries import Term, Terms, assembled, recorded
from eagerflow.sparse._pattern import COO, Pattern, private, unravelled


@op(InPlace.NONE, Kind.LINEAR, moves=True, kernel="embedding")
def sparse_embedding(input: Spec, weight: Spec, padding_idx: int | None, scale_grad_by_freq: bool) -> Spec:
    return _embedding.op.declaration(input, weight, padding_idx, scale_grad_by_freq)


@sparse_embedding.gradient("weight")
def _(
    grad: Tensor, input: Tensor, weight_spec: Spec, padding_idx: int | None, scale_grad_by_freq: bool
) -> Terms:
    indices, rows = input.flatten().long(), grad.reshape(input.numel(), weight_spec.shape[1])
    if padding_idx is not None:
        used = (indices != padding_idx).nonzero()[:, 0]
        indices, rows = indices[used], rows[used]
    if scale_grad_by_freq:
        _, inverse, counts = indices.unique(return_inverse=True, return_counts=True)
        rows = rows / counts[inverse].unsqueeze(1)
    pattern = Pattern(COO, weight_spec.shape[:1], [private(indices).unsqueeze(0)])
    return Terms(weight_spec, [Term.of(assembled(pattern, rows))])


def sparse_gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    forgo_shortcut()
    shape = input.shape

    def backward(gradient: Tensor, index: Tensor) -> list[list[Term]]:
        coordinates = unravelled(arange(index.numel(), device=index.device), index.shape or (1,))
        coordinates[dim] = index.flatten().long()
        return [[Term.of(assembled(Pattern(COO, shape, [stack(coordinates)]), gradient.flatten()))]]

    return recorded("gather", input.detach().gather(dim, index), [input], backward, index)
