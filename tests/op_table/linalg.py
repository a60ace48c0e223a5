import numpy as np

from tests.op_table import Row, indices

SQUARE = [((5, 5),), ((2, 3, 3),), ((1, 1),), ((0, 0),), ((0, 2, 2),)]
ANY = [*SQUARE, ((2, 5, 3),), ((3, 5),), ((0, 3),), ((3, 0),)]
SYSTEMS = [((5, 5), (5, 3)), ((2, 1, 3, 3), (4, 3, 2)), ((0, 0), (0, 2)), ((3, 3), (3, 0))]


def regular(T, a):
    return a / 4 + T.eye(*a.shape[-2:], dtype=a.dtype) * T.arange(2, 2 + a.shape[-1])


def positive(T, a):
    return regular(T, a) @ regular(T, a).mT


def row(name, function, samples):
    return Row(name, function, samples, special=False, tolerance=20)


def singular_vectors(T, a):
    left, values, right = T.linalg.svd(regular(T, a), full_matrices=False)
    return left.square(), values, right.square()


def eigenpairs(T, a):
    values, vectors = T.linalg.eig(a)
    return (
        values.abs().sort().values,
        (vectors * values[..., None, :]).abs().sum(-1),
        T.linalg.eigvals(a).sum(-1).real,
    )


def triangular_solutions(T, a, b):
    solve, a = T.linalg.solve_triangular, regular(T, a)
    flags = [(upper, unit) for upper in (False, True) for unit in (False, True)]
    solved = [solve(a, b, upper=upper, unitriangular=unit) for upper, unit in flags]
    return *solved, solve(a, b.mT, upper=True, left=False)


def reflections(T, a, b):
    vectors, scales = T.geqrf(a.detach())
    return T.ormqr(vectors, scales, b), T.orgqr(vectors, scales)


def indefinite(T, a, b):
    packed, pivots = T.linalg.ldl_factor((a + a.mT).detach())
    return packed, pivots, T.linalg.ldl_solve(packed, pivots, b.detach())


def folded(reduce):
    return lambda T, a, index, b: tuple(
        a.scatter_reduce(1, index, b, reduce, include_self=own) for own in (True, False)
    )


ROWS = [
    row("solve", lambda T, a, b: T.linalg.solve(regular(T, a), b), [*SYSTEMS, ((2, 3, 3), (2, 3))]),
    row("solve_triangular", triangular_solutions, SYSTEMS),
    row("cholesky_solve", lambda T, a, b: T.cholesky_solve(b, regular(T, a).tril()), SYSTEMS),
    row("cholesky_inverse", lambda T, a: T.cholesky_inverse(regular(T, a).tril()), SQUARE),
    row(
        "lu_solve", lambda T, a, b: T.linalg.lu_solve(*T.linalg.lu_factor(regular(T, a).flip(-2)), b), SYSTEMS
    ),
    row(
        "lstsq",
        lambda T, a, b: T.linalg.lstsq(regular(T, a), b).solution,
        [((5, 3), (5, 2)), ((2, 3, 3), (2, 3, 1))],
    ),
    Row("ldl", indefinite, [((6, 6), (6, 3)), ((2, 5, 5), (2, 5, 1))], order=0, special=False, tolerance=200),
    row("ormqr", reflections, [((5, 3), (5, 2)), ((2, 3, 3), (2, 3, 4))]),
    Row(
        "cdist",
        lambda T, a, b: (T.cdist(a, b), T.cdist(a, b, 1)),
        [((2, 4, 3), (5, 3))],
        order=1,
        special=False,
    ),
    row("inv", lambda T, a: T.linalg.inv(regular(T, a)), SQUARE),
    row("cholesky", lambda T, a: T.linalg.cholesky(positive(T, a)), SQUARE),
    row("det", lambda T, a: (regular(T, a).det(), T.linalg.slogdet(-regular(T, a))[1]), SQUARE),
    row("lu", lambda T, a: tuple(T.linalg.lu(regular(T, a).flip(-2))), ANY),
    row("qr", lambda T, a: tuple(T.linalg.qr(regular(T, a))), ANY),
    Row("geqrf", lambda T, a: tuple(T.geqrf(a.detach())), ANY, order=0, special=False, tolerance=20),
    row("eigh", lambda T, a: tuple(each.square() for each in T.linalg.eigh(positive(T, a))), SQUARE),
    Row("eig", eigenpairs, SQUARE, special=False, tolerance=20),
    row("svd", singular_vectors, ANY),
    row("pinv", lambda T, a: T.linalg.pinv(regular(T, a)), ANY),
    row("matrix_exp", lambda T, a: T.matrix_exp(a), SQUARE),
    *(
        Row(f"scatter_reduce_{reduce}", folded(reduce), samples, special=reduce != "prod")
        for reduce in ("prod", "amax", "amin", "mean")
        for samples in [[((3, 4), indices(4, 2, 5), (2, 5)), ((2, 1), np.zeros((2, 3), np.int64), (2, 3))]]
    ),
]
ROWS += [
    Row(
        "cdist_in_blocks",
        lambda T, x, y: T.cdist(x, y, 3.0),
        [((130, 128), (130, 128))],
        ("float64",),
        order=1,
    )
]
