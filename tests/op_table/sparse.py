"""Sparse products. Where PyTorch lacks a dtype, a layout or a gradient, a dense formula stands in."""

import numpy as np

from tests.op_table import FLOATS, Row, indices

PLACES = np.array([[2, 0, 3, 2, 0, 2, 4], [5, 4, 3, 1, 2, 0, 4]])
WIDTHS = (19, 1, 8, 70)
NATIVE = {"sparse_product": "native", "sampled_product": "native", "group_entries": "native"}


def is_ours(T):
    return hasattr(T, "coalesce")


def matrix(T, values):
    return T.sparse_coo_tensor(T.tensor(PLACES), values, (6, 6), check_invariants=True)


def terms(T, values, dense):
    return values.unsqueeze(1) * dense[T.tensor(PLACES[1])]


def product(T, values, dense):
    if is_ours(T):
        return T.sparse.mm(matrix(T, values), dense)
    return T.zeros_like(dense).index_add(0, T.tensor(PLACES[0]), terms(T, values, dense))


def extreme(fold):
    def reduced(T, values, dense):
        if is_ours(T):
            return T.sparse.mm(matrix(T, values).to_sparse_csr(), dense, fold)
        rows = T.tensor(PLACES[0]).unsqueeze(1).expand(-1, dense.shape[1])
        return T.zeros_like(dense).scatter_reduce(0, rows, terms(T, values, dense), fold, include_self=False)

    return reduced


def sampled(T, left, right):
    rows, columns = T.tensor(PLACES[:, np.lexsort(PLACES[::-1])])
    if is_ours(T):
        return T.sparse.sampled_addmm(matrix(T, left.new_zeros(7)).to_sparse_csr(), left, right.T).values()
    return (left[rows] * right[columns]).sum(1)


def embedding(T, input, weight):
    return T.nn.functional.embedding(input, weight.clone() * 1, padding_idx=2, sparse=is_ours(T))


PRODUCTS = [((7,), (6, width)) for width in WIDTHS]
ROWS = [
    Row("sparse_product", product, PRODUCTS, (*FLOATS, "float16", "int64"), tolerance=4, backends=NATIVE),
    Row("sparse_amax", extreme("amax"), PRODUCTS, special=False, backends={"extreme_terms": "native"}),
    Row("sparse_amin", extreme("amin"), PRODUCTS, special=False),
    Row("sampled_product", sampled, [((6, width), (6, width)) for width in WIDTHS]),
    Row("sparse_embedding", embedding, [(indices(7, 4, 6), (7, 19))]),
]
