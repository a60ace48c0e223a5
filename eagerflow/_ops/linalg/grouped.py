"""Matrix products in groups of uneven size, as in a mixture of experts."""

from __future__ import annotations

from itertools import pairwise

from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.linalg.matmul import check_factor_dtypes
from eagerflow._ops.shape.joins import cat, stack


def _bounds(offs: Tensor | None, length: int, groups: int | None) -> list[tuple[int, int]]:
    if offs is None:
        raise RuntimeError("grouped_mm: a 2-d operand needs offs, the end of each of its groups")
    require_tensor("grouped_mm", offs, "offs")
    if offs.ndim != 1 or offs.dtype not in (dtypes.int32, dtypes.int64) or not len(offs):
        raise RuntimeError(
            f"grouped_mm: offs must be a vector of int32, got {offs.dtype} of shape {tuple(offs.shape)}"
        )
    if groups not in (None, len(offs)):
        raise RuntimeError(
            f"grouped_mm: expected an end in offs for each of {groups} groups, got {len(offs)}"
        )
    bounds = list(pairwise([0, *([length] * len(offs) if offs.is_meta else offs.tolist())]))
    if any(not start <= end <= length for start, end in bounds):
        raise RuntimeError(f"grouped_mm: offs must rise from 0 to at most {length}, got {offs.tolist()}")
    return bounds


@autocasting()
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A product for each group. A 3-d operand has a matrix for each; a 2-d one is cut where `offs` end.

    `(M, K)` by `(G, K, N)` cuts the rows, and `(G, M, K)` by `(K, N)` the columns; both give `(M, N)`, with
    zeros after the last group. Two 2-d operands are cut along `K` and give `(G, M, N)`, as two 3-d ones do.
    `bias` broadcasts to each group's result. The product is computed in `out_dtype`, if that is wider.
    """
    require_tensor("grouped_mm", mat_a, "mat_a")
    require_tensor("grouped_mm", mat_b, "mat_b")
    check_factor_dtypes("grouped_mm", mat_a._ef_memory.spec, mat_b._ef_memory.spec)
    shapes, ranks = f"{tuple(mat_a.shape)} and {tuple(mat_b.shape)}", (mat_a.ndim, mat_b.ndim)
    if not {2, 3}.issuperset(ranks) or mat_a.shape[-1] != mat_b.shape[-2]:
        raise RuntimeError(f"grouped_mm: expected 2-d or 3-d operands of one inner size, got {shapes}")
    if ranks == (3, 3) and (offs is not None or len(mat_a) != len(mat_b)):
        raise RuntimeError(f"grouped_mm: two 3-d operands need as many groups and no offs, got {shapes}")
    dtype = mat_a.dtype if out_dtype is None else dtypes.as_dtype(out_dtype)
    working = dtypes.promote_types(mat_a.dtype, dtype)

    def product(a: Tensor, b: Tensor) -> Tensor:
        result = a.to(working) @ b.to(working)
        return (result if bias is None else result + bias.expand_as(result)).to(dtype)

    if ranks == (3, 3):
        return product(mat_a, mat_b)
    if ranks == (2, 2):
        return stack([product(mat_a[:, i:j], mat_b[i:j]) for i, j in _bounds(offs, len(mat_b), None)])
    dim = ranks.index(2)
    cut, matrices = (mat_b, mat_a) if dim else (mat_a, mat_b)
    bounds = _bounds(offs, cut.shape[dim], len(matrices))
    # Empty groups cost nothing; if all are, one of them ties the result to the operands.
    filled = [(group, i, j) for group, (i, j) in enumerate(bounds) if i < j] or [(0, 0, 0)]
    parts = [
        product(matrices[group], cut[:, i:j]) if dim else product(cut[i:j], matrices[group])
        for group, i, j in filled
    ]
    if rest := cut.shape[dim] - bounds[-1][1]:
        parts.append(parts[0].new_zeros((mat_a.shape[-2], rest) if dim else (rest, mat_b.shape[-1])))
    return cat(parts, dim)
