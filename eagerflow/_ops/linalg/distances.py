"""Distances between all pairs of rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.mode import InPlace
from eagerflow._core.values.dtype import bfloat16
from eagerflow._core.values.spec import Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating
from eagerflow._ops.create.filled import triu_indices
from eagerflow._ops.linalg.matmul import multiplies_narrow, scaled_matmul
from eagerflow._ops.linalg.solve import check_matrices
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.statistics import ready_for_power
from eagerflow._ops.shape.blocks import in_blocks, over_pairs

_LONGEST_DIRECT = 64  # rows whose differences cost less than a product and the passes after it


@op(InPlace.NONE, Kind.OPAQUE)
def distances(first: Spec, second: Spec | None, p: float) -> Spec:
    """From each row of `first` to each of `second`, or else to each later row of its own, in one line."""
    rows = first.shape[-2]
    if second is None:
        return first.like((rows * (rows - 1) // 2,))
    return first.like(
        (*broadcast_shape("cdist", first.shape[:-2], second.shape[:-2]), rows, second.shape[-2])
    )


@distances.composition
def _(first: Tensor, second: Tensor | None, p: float) -> Tensor:
    if second is not None:
        return over_pairs(first.unsqueeze(-2), second.unsqueeze(-3), _cdist, p if first.shape[-1] else 1)
    pairs = triu_indices(len(first), len(first), 1, device=first.device)
    count = pairs.shape[1]
    return in_blocks(
        _pdist, (first, pairs), (p,), cuts=(None, 1), dim=0, temporary=count * first.shape[1], result=count
    )


def _cdist(first: Tensor, second: Tensor, p: float) -> Tensor:
    return (first - second).norm(p, -1)


def _pdist(input: Tensor, pairs: Tensor, p: float) -> Tensor:
    differences = input[pairs[0]] - input[pairs[1]]
    return differences.norm(p, 1) if differences.numel() else differences.sum(1)


@op(InPlace.NONE, Kind.OPAQUE)
def _distances_backward(first: Spec, second: Spec | None, grad: Spec, found: Spec, p: float) -> Spec:
    """The gradient of `first`, for a `p` of 1 or 2."""
    return first.like((*grad.shape[:-2], *first.shape[-2:]))


@_distances_backward.composition
def _(first: Tensor, second: Tensor | None, grad: Tensor, found: Tensor, p: float) -> Tensor:
    def pulls(differences: Tensor) -> Tensor:
        if p == 1:
            return differences.sign() * grad.unsqueeze(-1)
        weights = select_where(found == 0, 0.0, grad / select_where(found == 0, 1.0, found))
        return differences * weights.unsqueeze(-1)

    if second is not None:
        return pulls(first.unsqueeze(-2) - second.unsqueeze(-3)).sum(-2)
    earlier, later = triu_indices(len(first), len(first), 1, device=first.device)
    each = pulls(first[earlier] - first[later])
    return first.new_zeros(first.shape).index_add(0, earlier, each).index_add(0, later, -each)


distances.gradients(
    first=lambda grad, first, second, output, p: _distances_backward(first, second, grad, output, p),
    second=lambda grad, first, second, output, p: _distances_backward(second, first, grad.mT, output.mT, p),
)


@public(method=False)
@autocasting(Cast.FLOAT32)
def cdist(
    x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """The p-norm distance between each row of `x1` and each row of `x2`.

    For `p=2` and more than 25 long rows it uses a matrix product, unless `compute_mode` says otherwise.
    """
    narrow = (
        isinstance(x1, Tensor)
        and isinstance(x2, Tensor)
        and x1.dtype is bfloat16
        and x2.ndim > 1
        and multiplies_narrow(x1, x2.mT)
    )
    return _checked_cdist(x1, x2, p, compute_mode, partial(scaled_matmul, x1, x2.mT, 2.0) if narrow else None)


@rounds_once
def _checked_cdist(
    x1: Tensor, x2: Tensor, p: float, compute_mode: str, doubled_product: Callable[[], Tensor] | None
) -> Tensor:
    """`doubled_product` is a quicker way to `2 * x1 @ x2.mT` in float32."""
    check_matrices("cdist", x1, x2)
    require_floating("cdist", x1.dtype)
    if x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise RuntimeError(
            f"cdist: expected rows of one length and p >= 0, got {x1.shape[-1]}, {x2.shape[-1]} and p={p}"
        )
    short = x1.is_cpu and x1.shape[-1] <= _LONGEST_DIRECT
    modes = {
        "use_mm_for_euclid_dist_if_necessary": max(x1.shape[-2], x2.shape[-2]) > 25 and not short,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in modes:
        raise ValueError(f"cdist: compute_mode must be one of {list(modes)}, got {compute_mode!r}")
    if p == 2 and modes[compute_mode]:
        dtype, (x1, x2) = x1.dtype, ready_for_power(2, x1, x2)
        doubled = doubled_product() if doubled_product and x1.dtype is dtype else (x1 * 2) @ x2.mT
        squares = x1.square().sum(-1, True) + x2.square().sum(-1).unsqueeze(-2) - doubled
        touching = squares <= 0  # where the root's slope is infinite
        return select_where(touching, 0.0, select_where(touching, 1.0, squares).sqrt()).to(dtype)
    if x2.shape[-2] < 16 and x1.shape[-2] > 64:  # vectors run along the second set
        return distances(x2, x1, float(p)).mT.contiguous()
    return distances(x1, x2, float(p))
