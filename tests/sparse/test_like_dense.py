"""In every layout, a function gives what it gives on the dense tensor, and so do two orders of gradient."""

import pytest

import eagerflow as ef
from tests.sparse.forms import LAYOUTS, matrix, noise, values_for

F = ef.nn.functional


def dense(value):
    return value.to_dense()


def either(sparse_form, dense_form):
    return lambda a, x: (dense_form if a.layout is ef.strided else sparse_form)(a, x)


def other(a):
    """Another tensor of the same shape, and of another pattern, which is the same throughout a batch."""
    made = noise(ef, *a.shape, seed=5) * (noise(ef, *a.shape[-2 - a.extra :], seed=6) > 0)
    return made if a.layout is ef.strided else made.to_sparse(a.ndim - a.dense_dim())


def written(a, x):
    b = a.clone()
    assert b.mul_(x).add_(a, alpha=2).neg_().sin_().div_(3) is b
    return b


def softmax_of_specified(name, dim):
    def on_dense(a, x):
        filled = getattr(a.masked_fill(a == 0, -1e30), name)(dim)
        return filled.where(a != 0, 0)

    return either(lambda a, x: getattr(ef.sparse, name)(a, dim), on_dense)


# Each takes a tensor, and a dense one of its shape.
ANY_FORM = {
    "to_dense": lambda a, x: a,
    "unary": lambda a, x: a.sin().square().log1p() + F.relu(a) - ef.special.erf(a),
    "scaled": lambda a, x: 2 * a / 3 * x.flatten()[0] / x.flatten()[1] - (-a) ** 2,
    "times dense": lambda a, x: x * a * x[0] + a * x.sum(-1, keepdim=True),
    "broadcast": lambda a, x: a * ef.stack([x, 2 * x]),
    "times sparse": lambda a, x: a * other(a) + a * a,
    "plus sparse": lambda a, x: ef.add(a, other(a), alpha=2) - a * x,
    "plus dense": lambda a, x: (x - a) * (a + x[0]) + x.clone().sub_(a, alpha=3),
    "written": written,
    "layouts": either(
        lambda a, x: a.to_sparse_csc().to_sparse().to_sparse_bsr((2, 2)) if a.sparse_dim() == 2 else a,
        lambda a, x: a,
    ),
    "cast": lambda a, x: (a.to(ef.complex128) * (2 + 1j)).conj().imag,
    "transpose": lambda a, x: a.transpose(-1 - a.extra, -2 - a.extra),
    "select": lambda a, x: ef.cat([dense(a.select(dim, 1)).flatten() for dim in range(a.ndim)]),
    "index_select": lambda a, x: ef.cat(
        [dense(a.index_select(dim, ef.tensor([1, 0, 1]))).flatten() for dim in range(a.ndim)]
    ),
    "narrow_copy": lambda a, x: ef.cat([dense(a.narrow_copy(dim, 1, 1)).flatten() for dim in range(a.ndim)]),
    "unsqueeze": lambda a, x: ef.cat([dense(a.unsqueeze(dim)).flatten() for dim in range(a.ndim + 1)]),
    "cat": lambda a, x: ef.cat([dense(ef.cat([a, other(a), a], dim)).flatten() for dim in range(a.ndim)]),
    "stack": lambda a, x: ef.cat(
        [dense(each([a, a * x])).flatten() for each in (ef.stack, ef.hstack, ef.vstack, ef.dstack)]
    ),
    "subscript": lambda a, x: ef.cat(
        [dense(each).flatten() for each in (a[1], a[:, 1::2], a[None, ..., -1], a[[1, 1]], a[0, 1], *a)]
    ),
    "sum": lambda a, x: ef.cat(
        [dense(a.sum(dim, keep)).flatten() for dim in (None, 0, -1, (0, 1)) for keep in (False, True)]
    ),
    "sparse.sum": lambda a, x: ef.cat(
        [
            dense((ef.sum if a.layout is ef.strided else ef.sparse.sum)(a, dim)).flatten()
            for dim in (None, 0, -1, (0, 1))
        ]
    ),
    "softmax": softmax_of_specified("softmax", 1),
    "log_softmax": softmax_of_specified("log_softmax", -1),
    "norm": lambda a, x: a.norm() + ef.norm(a, 1) + ef.linalg.vector_norm(a, float("inf")),
}
MATRICES = {
    "matmul": lambda a, x: a @ x.mT,
    "on the right": lambda a, x: x.mT @ a + a.mT @ x,
    "vectors": lambda a, x: dense(a @ x.flatten()[:6]).sum() * dense(x.flatten()[:4] @ a),
    "broadcast": lambda a, x: a @ ef.stack([x.mT, 2 * x.mT]),
    "sparse": lambda a, x: (a * x) @ a.mT,
    "linear": lambda a, x: F.linear(a, x.flatten()[:12].view(2, 6), x.flatten()[:2]),
    "complex": lambda a, x: ef.view_as_real((a.to(ef.complex128) * (1 + 2j)) @ (x.mT * (2 - 1j))),
    "sampled": either(
        lambda a, x: ef.sparse.sampled_addmm(assembled_once(a), x, x.mT @ x, beta=2, alpha=3),
        lambda a, x: 2 * a + 3 * (x @ x.mT @ x) * (a != 0),
    ),
}
ONE_MATRIX = {
    "addmm": lambda a, x: ef.addmm(x[:, :4], a, x.T, beta=2, alpha=3) + ef.addmv(x[:, 0], a, x[0]),
    "sparse.mm": either(
        lambda a, x: ef.sparse.addmm(x[:, :4], a, x.T) * ef.sparse.mm(x, a.t()),
        lambda a, x: (x[:, :4] + a @ x.T) * (x @ a.T),
    ),
    "sparse results": either(
        lambda a, x: ef.hspmm(a := a.to_sparse(), x.T) + ef.sspaddmm(a[:, :4], a, x.T, beta=2) + a.smm(x.T),
        lambda a, x: 3 * a @ x.T + 2 * a[:, :4],
    ),
    "weight": lambda a, x: F.linear(x, a),
}


def assembled_once(a):
    return a.to_sparse().coalesce() if a.layout is ef.sparse_csr else a


def check(function, form, batch=(), trailing=()):
    found = []
    for convert in (dense, lambda a: a):
        values = values_for(ef, form, batch, trailing).requires_grad_()
        a = convert(matrix(ef, form, values, batch, trailing))
        a.extra, x = len(trailing), noise(ef, *a.shape, seed=1).requires_grad_()
        result = dense(function(a, x))
        weights = noise(ef, *result.shape, seed=2).requires_grad_()
        first = ef.autograd.grad(result, (values, x), weights, create_graph=True, materialize_grads=True)
        total = sum(each.square().sum() for each in first)
        found.append([result, first, ef.autograd.grad(total, (values, x, weights), materialize_grads=True)])
    ef.testing.assert_close(found[1], found[0])


@pytest.mark.parametrize("form", LAYOUTS)
@pytest.mark.parametrize("name", ANY_FORM)
def test_functions_of_any_form(name, form):
    for batch, trailing in (((), ()), ((2,), ()), ((), (3,))):
        check(ANY_FORM[name], form, batch, trailing)


@pytest.mark.parametrize("form", LAYOUTS)
@pytest.mark.parametrize("name", MATRICES)
def test_products_of_batches(name, form):
    check(MATRICES[name], form)
    check(MATRICES[name], form, (2,))


@pytest.mark.parametrize("form", LAYOUTS)
@pytest.mark.parametrize("name", ONE_MATRIX)
def test_products_of_one_matrix(name, form):
    check(ONE_MATRIX[name], form)
