"""What op_db and the op table leave out: failures, degenerate input, and einsum's planning."""

import math
import random

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import linalg
from eagerflow.autograd import gradcheck, gradgradcheck


def doubles(values):
    return ef.tensor(values, dtype=ef.float64, requires_grad=True)


def test_a_singular_matrix_is_named_and_spares_the_rest_of_its_batch():
    batch = ef.tensor([[[2.0, 0], [0, 4]], [[1, 2], [2, 4]]])
    with pytest.raises(linalg.LinAlgError, match=r"batch element 1.*singular"):
        linalg.solve(batch, ef.ones(2))
    inverse, info = linalg.inv_ex(batch)
    assert info.tolist() == [0, 2] and inverse[0].tolist() == [[0.5, 0], [0, 0.25]]
    lower, info = linalg.cholesky_ex(batch)
    assert info.tolist() == [0, 2] and lower[0, 1, 1] == 2
    assert linalg.cond(batch, 1).tolist() == [2, math.inf]
    assert linalg.matrix_rank(batch).tolist() == [2, 1]


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_non_finite_input_ends(bad):
    matrix = ef.eye(3)
    matrix[1, 0] = bad
    for name in ("svd", "svdvals", "eigh", "eigvalsh", "pinv", "matrix_rank", "cond", "cholesky"):
        with pytest.raises(linalg.LinAlgError):
            getattr(linalg, name)(matrix)
    for result in (linalg.matrix_exp(matrix), linalg.qr(matrix).R, linalg.lu(matrix).U):
        assert not result.isfinite().all()


@pytest.mark.parametrize("dtype", [ef.int64, ef.float16])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(NotImplementedError, match="float32, float64 or complex"):
        linalg.inv(ef.eye(2).to(dtype))


def test_bad_pivots_are_refused():
    with pytest.raises(RuntimeError, match="pivots"):
        linalg.lu_solve(ef.eye(2), ef.tensor([1, 3], dtype=ef.int32), ef.ones(2, 1))


def test_gradients_at_degenerate_matrices():
    mixed = doubles([[[1, 2, 3], [2, 4, 6], [0, 1, 5]], np.eye(3).tolist()])
    assert gradcheck(linalg.det, (mixed,)) and gradgradcheck(linalg.det, (mixed,))
    identity = doubles(np.eye(3))
    assert gradcheck(linalg.pinv, (identity,))
    (linalg.eigvalsh(identity).sum() + linalg.matrix_norm(identity, "nuc")).backward()
    assert ef.allclose(identity.grad, 2 * identity)


def test_matrix_exp_scales_each_matrix_by_itself():
    angles = ef.tensor([1e-3, 1.0, 300.0], dtype=ef.float64)
    turned = linalg.matrix_exp(angles[:, None, None] * ef.tensor([[0, -1], [1, 0]]))
    assert ef.allclose(turned[:, 1, 0], angles.sin(), rtol=1e-11, atol=0)


def test_einsum_agrees_with_numpy_on_random_equations():
    draw, values = random.Random(0), np.random.default_rng(0)
    for _ in range(400):
        sizes = {letter: draw.choice([0, 1, 2, 2, 3, 3, 3, 4]) for letter in "abcdE"}
        terms = ["".join(draw.choices("abcdE", k=draw.randint(0, 3))) for _ in range(draw.randint(1, 4))]
        leading = [draw.choice([(), (2,), (1,), (3, 1)]) for _ in terms]
        arrays = [values.normal(size=(*a, *map(sizes.get, term))) for a, term in zip(leading, terms)]
        used = sorted(set("".join(terms)))
        output = "->" + "".join(draw.sample(used, draw.randint(0, len(used)))) + "..."
        equation = ",".join("..." + term for term in terms) + draw.choice(["", output])
        expected, got = np.einsum(equation, *arrays), ef.einsum(equation, *map(ef.tensor, arrays))
        assert got.shape == expected.shape, equation
        np.testing.assert_allclose(got.numpy(), expected, atol=1e-10, err_msg=equation)


def test_einsum_contracts_the_small_pair_first_and_by_matmul():
    a, b, v = ef.ones(40, 50), ef.ones(50, 60), ef.ones(60)
    with ef.profiler.profile() as profile:
        result = ef.einsum(a, [0, 1], b, [1, 2], v, [2], [0])
    products = [event.input_shapes for event in profile.events() if event.name == "matmul"]
    assert products == [[[50, 60], [60, 1]], [[40, 50], [50, 1]]] and result.tolist() == [3000] * 40


@pytest.mark.parametrize(
    "equation", ["ij,jk", "ij,ij->k", "ij,ij->ii", "i,ij", "ii,ij", "ij", "i.j,ij", "ij,i1"]
)
def test_einsum_refuses(equation):
    with pytest.raises(RuntimeError, match="einsum"):
        ef.einsum(equation, ef.ones(2, 3), ef.ones(2, 3))


def test_a_product_scatter_is_differentiable_at_zeros():
    index = ef.tensor([0, 0, 1, 1, 2, 2, 3, 3])
    arguments = doubles([2, 0, 0, 3]), doubles([0, 3, 0, 5, 0, 0, 2, 7])

    def product(input, values):
        return input.scatter_reduce(0, index, values, "prod")

    assert gradcheck(product, arguments) and gradgradcheck(product, arguments)


def test_as_strided_scatter_has_the_true_gradient():
    arguments = doubles([1, 2, 3, 4, 5]), doubles([6, 7])
    assert gradcheck(lambda a, b: a.as_strided_scatter(b, (2,), (2,), 1), arguments)


def test_resize_keeps_the_storage_and_its_elements():
    values = ef.arange(6)
    assert values.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert values.resize_(8)[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert ef.zeros(5, 2).fill_diagonal_(1, wrap=True).tolist() == [[1, 0], [0, 1], [0, 0], [1, 0], [0, 1]]
