"""Linear algebra on batches of matrices, in float32, float64 and the complex dtypes."""

from eagerflow._backends.linalg_errors import LinAlgError
from eagerflow._core.dispatch.api import _with_keywords
from eagerflow._core.dispatch.api import expose_namespace as _expose_namespace
from eagerflow._ops.linalg.factorize import det, eig, eigh, eigvals, eigvalsh, pinv, qr, slogdet, svd, svdvals
from eagerflow._ops.linalg.indefinite import ldl_factor, ldl_factor_ex, ldl_solve
from eagerflow._ops.linalg.matmul import matmul
from eagerflow._ops.linalg.products import matrix_exp, matrix_power
from eagerflow._ops.linalg.solve import (
    cholesky,
    cholesky_ex,
    inv,
    inv_ex,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
    solve,
    solve_ex,
    solve_triangular,
)
from eagerflow.linalg._derived import (
    cross,
    diagonal,
    householder_product,
    lstsq,
    matrix_rank,
    multi_dot,
    tensorinv,
    tensorsolve,
    vander,
    vecdot,
)
from eagerflow.linalg._norms import cond, matrix_norm, norm, vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]  # fmt: skip

for _name in set(__all__) - {"LinAlgError", "diagonal", "matmul"}:
    globals()[_name] = _with_keywords(globals()[_name], _name, out=True, creates=False)

_expose_namespace(globals())
