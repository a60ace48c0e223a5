"""The named tuples that functions return, for annotations and `isinstance`."""

from eagerflow._ops.linalg import factorize as _factorize
from eagerflow._ops.linalg import solve as _solve
from eagerflow._ops.pointwise.floats import Decomposed as frexp
from eagerflow._ops.reduce.binning import Histogram as histogram
from eagerflow._ops.reduce.quantiles import Extremes as aminmax
from eagerflow._ops.reduce.sort import RANKED as _RANKED
from eagerflow.linalg._derived import LeastSquares as linalg_lstsq

__all__ = [
    "aminmax", "cummax", "cummin", "frexp", "geqrf", "histogram", "kthvalue", "linalg_cholesky_ex",
    "linalg_eig", "linalg_eigh", "linalg_inv_ex", "linalg_lstsq", "linalg_lu", "linalg_lu_factor",
    "linalg_lu_factor_ex", "linalg_qr", "linalg_slogdet", "linalg_solve_ex", "linalg_svd", "lu_unpack", "max",
    "median", "min", "mode", "nanmedian", "qr", "slogdet", "sort", "svd", "topk", "triangular_solve",
]  # fmt: skip

cummax, cummin, kthvalue, max, median, min, mode, nanmedian, sort, topk = _RANKED.values()
linalg_eig = linalg_eigh = _factorize.Eigen
linalg_qr = qr = _factorize.QR
linalg_slogdet = slogdet = _factorize.SignedLog
linalg_lu = lu_unpack = _solve.PLU
geqrf, linalg_svd, svd = _factorize.Reflectors, _factorize.SVD, _factorize.UntransposedSVD
linalg_cholesky_ex, linalg_inv_ex, linalg_solve_ex = _solve.Cholesky, _solve.Inverted, _solve.Solved
linalg_lu_factor, linalg_lu_factor_ex = _solve.PackedLU, _solve.CheckedLU
triangular_solve = _solve.TriangularSolved
