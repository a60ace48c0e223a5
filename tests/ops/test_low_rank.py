import numpy as np
import pytest

import eagerflow as ef


def of_rank_three(*shape):
    rng = np.random.default_rng(0)
    return ef.tensor(rng.standard_normal((*shape[:-1], 3)) @ rng.standard_normal((3, shape[-1])))


@pytest.mark.parametrize(("shape", "q", "rank"), [((9, 7), 3, 3), ((2, 5, 8), 4, 4), ((4, 9), None, 4)])
def test_a_matrix_of_low_rank_is_recovered(shape, q, rank):
    ef.manual_seed(0)
    matrix = of_rank_three(*shape)
    left, values, right = ef.svd_lowrank(matrix + 5, q, M=ef.full(shape[-1:], 5.0))
    assert (left.shape, right.shape) == ((*shape[:-1], rank), (*shape[:-2], shape[-1], rank))
    ef.testing.assert_close(left * values.unsqueeze(-2) @ right.mT, matrix)
    ef.testing.assert_close(values, ef.linalg.svdvals(matrix)[..., :rank])


def test_principal_values_and_their_gradient():
    ef.manual_seed(0)
    rows = (of_rank_three(20, 6) + 7).requires_grad_()
    sketched, exact = ef.pca_lowrank(rows, 3)[1], ef.linalg.svdvals(rows - rows.mean(0))[:3]
    ef.testing.assert_close(sketched, exact)
    ef.testing.assert_close(ef.autograd.grad(sketched[0], rows), ef.autograd.grad(exact[0], rows))
    with pytest.raises(ValueError, match="expected q from 0 to 6, got 7"):
        ef.pca_lowrank(rows, 7)
