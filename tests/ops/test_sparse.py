"""The little that sparse tensors can do, beside PyTorch."""

import pytest
import torch

import eagerflow as ef

INDICES = [[2, 0, 2, 1], [1, 3, 1, 0]]


def results(T):
    values = T.tensor([1.0, 2, 3, 4], requires_grad=True)
    dense = T.arange(8.0).view(4, 2).requires_grad_()
    matrix = T.sparse_coo_tensor(T.tensor(INDICES), values, (3, 4))
    merged, total = matrix.coalesce(), T.ones(3, 4)
    total -= matrix
    found = [matrix.to_dense(), merged.indices(), merged.values(), T.sparse.mm(merged, dense), total]
    found += [T.ones(4, 3) + matrix.t(), T.sparse_coo_tensor([[1, 1]], [[1, 2], [3, 4]]).to_dense()]
    sum(each.square().sum() for each in found).backward()
    return [each.tolist() for each in (*found, values.grad, dense.grad)]


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_values_and_gradients_are_pytorchs():
    assert results(ef) == results(torch)


def test_all_else_raises():
    matrix = ef.sparse_coo_tensor(INDICES, [1.0, 2, 3, 4])
    for call in (lambda: ef.relu(matrix), lambda: matrix.sum(), lambda: ef.ones(3, 4) * matrix):
        with pytest.raises((NotImplementedError, AttributeError), match="to_dense"):
            call()
    for indices, size in ((INDICES, (3, 3)), (INDICES, (3,)), ([[0, 1, 2, -1]], (4,)), ([[0]], (4,))):
        with pytest.raises(RuntimeError, match="sparse_coo_tensor"):
            ef.sparse_coo_tensor(indices, [1.0, 2, 3, 4], size)
