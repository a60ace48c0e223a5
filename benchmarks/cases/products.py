"""Cases for products, distances and linear algebra."""

from typing import Any

from cases.table import M, N, T, c, cases, d, definite, f, group, h, leaf, rare, sized, usual

BATCH, SIDE = (sized(100, 6),) * 3, sized(N // 2, 8)  # of products, and of a matrix to factor


def squares() -> tuple[Any, Any]:
    return f(N, N), f(N, N)


def all_pairs() -> tuple[Any, Any]:
    return f(400, 1, 200), f(1, 400, 200)


group("products")
cases(
    "matmul linalg.matmul",
    squares,
    lambda: (f(512, 512), f(200, 512, 4)),
    lambda: (d(256, 256), d(200, 256, 4)),
    lambda: (h(512, 512), h(200, 512, 4)),
    lambda: (f(200, 4, 512), f(1, 512, 512)),
    lambda: (f(4, 1, 256, 256), f(4, 100, 256, 2)),
    lambda: (f(20, 1, 2, 10 * N), f(20, 10 * N, 2)),
    lambda: (f(10 * N), f(9, 10 * N, 9)),
    lambda: (f(512, 512).expand(200, -1, -1), f(200, 512, 4)),
)
cases("mm", squares, lambda: (f(2, M), f(M, 2)), lambda: (f(N, 1), f(1, N)))
cases(
    "bmm",
    lambda: (f(*BATCH), f(*BATCH)),
    lambda: (f(512, 512).expand(200, -1, -1), f(200, 512, 4)),
    lambda: (f(200, 4, 512), f(512, 512).expand(200, -1, -1)),
)
cases(
    "F.grouped_mm",
    lambda: (f(*BATCH), f(*BATCH)),
    lambda: (f(200, 4, 512), f(512, 512).expand(200, -1, -1)),
)
cases("mv", lambda: (f(N, N), f(N)), lambda: (f(2, M), f(M)))
cases("dot vdot", lambda: (f(M), f(M)), lambda: (h(M), h(M)))
cases("ger outer", lambda: (f(N), f(N)), lambda: (f(M), f(2)))
cases("addmm", lambda: (f(N, N), *squares()), lambda: (f(2, 2), f(2, M), f(M, 2)))
cases("addmv", lambda: (f(N), f(N, N), f(N)), lambda: (f(2), f(2, M), f(M)))
cases("addr", lambda: (f(N, N), f(N), f(N)), lambda: (f(1), f(M), f(2)))
cases(
    "baddbmm",
    lambda: (f(*BATCH), f(*BATCH), f(*BATCH)),
    lambda: (f(1), f(512, 512).expand(200, -1, -1), f(200, 512, 4)),
    lambda: (h(1), h(512, 512).expand(200, -1, -1), h(200, 512, 4)),
)
cases(
    "addbmm",
    lambda: (f(*BATCH[1:]), f(*BATCH), f(*BATCH)),
    lambda: (f(1), f(N, 300, 2), f(N, 2, 300)),
)
cases("inner", squares, lambda: (f(20, 20, N), f(20, N)))
cases("tensordot", lambda: (*squares(), 1), lambda: (f(30, 200, 200), f(200, 200, 30)))
cases(
    "einsum",
    lambda: ("ij,jk->ik", *squares()),
    lambda: ("ij,bjk->bik", f(512, 512), f(200, 512, 4)),
    lambda: ("bij,bjk->bik", f(1, 512, 512), f(200, 512, 4)),
    lambda: ("bij,bjk->bik", f(512, 512).expand(200, -1, -1), f(200, 512, 4)),
    lambda: ("bi,ij,bj->b", f(10 * N, 100), f(100, 100), f(10 * N, 100)),
    lambda: ("bi,oij,bj->bo", f(2 * N, 100), f(100, 100, 100), f(2 * N, 100)),
    lambda: ("i,j->", f(M), f(M)),
)
cases("kron", lambda: (f(*sized((30, 30), (3, 4))), f(*sized((30, 30), (4, 3)))), lambda: (f(N, 1), f(1, N)))
cases("cross linalg.cross", lambda: (f(M // 3, 3), f(M // 3, 3)), lambda: (f(500, 1, 3), f(1, 500, 3)))
cases("linalg.vecdot pairwise_distance", squares, all_pairs)
cases("cosine_similarity", squares, lambda: (*all_pairs(), 2))
cases(
    "cdist",
    squares,
    lambda: (f(400, 200), f(400, 200), 1),
    lambda: (f(25, 50 * N), f(25, 50 * N)),
    lambda: (f(1, N, 500), f(100, 2, 500)),
)
cases("pdist", lambda: (f(N, 2),), lambda: (f(500, 200),))
cases(
    "bilinear",
    lambda: (f(N, BATCH[0]), f(N, BATCH[0]), f(2, *BATCH[1:])),
    lambda: (f(2 * N, 100), f(2 * N, 100), f(100, 100, 100), f(100)),
)
cases("corrcoef cov", lambda: (f(N, N),), lambda: (f(2, M),))
cases("linalg.multi_dot", lambda: ([*squares(), f(N, N)],), lambda: ([f(M, 1), f(1, M), f(M, 1)],))

group("linalg")
MATRICES = (
    lambda: (definite(SIDE),),
    usual(lambda: (definite(sized(3 * N, 5), 5),)),
    lambda: (definite(20 * N, 3),),
)
TALL = lambda: (f(3 * N, 20),), lambda: (f(20, 3 * N),)
cases("cholesky cholesky_inverse det inverse logdet matrix_exp slogdet", *MATRICES)
cases("cholesky cholesky_ex det eigh eigvalsh inv inv_ex matrix_exp slogdet", *MATRICES, prefix="linalg.")
cases("linalg.det", rare(lambda: (T.zeros(300, 300, requires_grad=True),)))
cases("geqrf linalg.eig linalg.eigvals", lambda: (c(SIDE // 2, SIDE // 2),), lambda: (c(20 * N, 3, 3),))
cases("lu pinverse qr svd svd_lowrank pca_lowrank", *MATRICES, *TALL)
cases(
    "cond diagonal lu lu_factor lu_factor_ex matrix_norm matrix_rank norm pinv qr svdvals vector_norm",
    *MATRICES,
    *TALL,
    prefix="linalg.",
)
cases("linalg.svd", *MATRICES, lambda: (f(3 * N, 20), False))
cases("linalg.matrix_norm", lambda: (f(3 * N, sized(20, 4)), "nuc"))
cases("matrix_power linalg.matrix_power", lambda: (definite(SIDE), 3), lambda: (f(20 * N, 3, 3), 1023))
SYSTEMS = lambda: (definite(SIDE), f(SIDE, SIDE)), lambda: (definite(300), f(200, 300, 1))
cases("linalg.lstsq linalg.solve linalg.solve_ex", *SYSTEMS)
cases("linalg.lstsq", lambda: (f(3 * N, sized(20, 4)), f(3 * N, 1)))
cases("linalg.solve_triangular", *SYSTEMS, call=lambda function, *system: function(*system, upper=True))
cases("cholesky_solve", *SYSTEMS, call=lambda function, matrix, values: function(values, matrix))
cases("triangular_solve", *SYSTEMS, call=lambda function, matrix, values: function(values, matrix))


def factored(*shape: int) -> tuple[Any, Any]:
    packed, pivots = T.linalg.lu_factor(c(*shape) + T.eye(*shape[-2:]) * shape[-1])
    return leaf(packed), pivots


FACTORED = lambda: (*factored(SIDE, SIDE), f(SIDE, SIDE)), lambda: (*factored(300, 300), f(200, 300, 1))
cases("linalg.ldl_factor linalg.ldl_factor_ex", lambda: (definite(SIDE).detach(),))
cases("linalg.ldl_solve", lambda: (*T.linalg.ldl_factor(definite(SIDE).detach()), c(SIDE, SIDE)))
cases("linalg.lu_solve", *FACTORED)
cases("lu_solve", *FACTORED, call=lambda function, packed, pivots, values: function(values, packed, pivots))
cases("lu_unpack", lambda: factored(SIDE, SIDE), lambda: factored(20, 3 * N))
cases(
    "orgqr linalg.householder_product",
    lambda: T.geqrf(c(SIDE, SIDE)),
    lambda: (f(200, 200), f(200)),
    lambda: (f(20 * N, 20), f(20)),
)
cases(
    "ormqr",
    lambda: (*T.geqrf(c(SIDE, SIDE)), f(SIDE, SIDE)),
    lambda: (f(200, 200), f(200), f(200, 200)),
    lambda: (f(N, 100), f(100), f(N, 300)),
)
cases("linalg.tensorinv", lambda: (definite(SIDE), 1), lambda: (definite(400).view(20, 20, 400),))
cases(
    "linalg.tensorsolve",
    lambda: (definite(SIDE), f(SIDE)),
    lambda: (definite(400).view(20, 20, 400), f(20, 20)),
)
cases("linalg.vander", lambda: (f(N),), lambda: (f(M // 2), {"N": 2}))
