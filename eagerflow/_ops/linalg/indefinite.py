"""LDL factors of symmetric matrices that need not be definite. `eagerflow.linalg` loads this file."""

from __future__ import annotations

from collections import namedtuple

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.linalg.solve import check_matrices, solution_spec

PackedLDL = namedtuple("PackedLDL", "LD pivots")
CheckedLDL = namedtuple("CheckedLDL", "LD pivots info")


@op(InPlace.NONE, Kind.OPAQUE, on_complex=OnComplex.AS_WRITTEN)
def _ldl_factor(input: Spec, hermitian: bool, check: bool) -> tuple[Spec, Spec, Spec]:
    return (
        input.like(),
        input.like(input.shape[:-1], dtypes.int32),
        input.like(input.shape[:-2], dtypes.int32),
    )


@op(InPlace.NONE, Kind.OPAQUE, on_complex=OnComplex.AS_WRITTEN)
def _ldl_solve(packed: Spec, pivots: Spec, values: Spec, hermitian: bool) -> Spec:
    return solution_spec("ldl_solve", packed, values)


@autocasting(Cast.FLOAT32)
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> CheckedLDL:
    """`ldl_factor`, and for each matrix 0, or the first pivot that is zero."""
    check_matrices("ldl_factor", input, square=True)
    return CheckedLDL(*_ldl_factor(input, bool(hermitian), bool(check_errors)))


@autocasting(Cast.FLOAT32)
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> PackedLDL:
    """L and D of the lower triangle in one matrix, and the pivots, as LAPACK's `sytrf` gives them.

    It needs SciPy, and is not differentiable.
    """
    return PackedLDL(*ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


@autocasting(Cast.FLOAT32)
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve` given the results of `ldl_factor`. Not differentiable."""
    check_matrices("ldl_solve", LD, B, square=True)
    require_tensor("ldl_solve", pivots, "pivots")
    if pivots.dtype._category != dtypes.INTEGER or pivots.shape != LD.shape[:-1]:
        raise RuntimeError(
            f"ldl_solve: expected integer pivots of shape {tuple(LD.shape[:-1])}, got {pivots.dtype} "
            f"{tuple(pivots.shape)}; see ldl_factor()"
        )
    return _ldl_solve(LD, pivots, B, bool(hermitian))
