"""Cases for sparse tensors: matrices with twenty entries in the average row."""

from typing import Any

from cases.table import N, T, c, cases, f, group, i, idiom, leaf, usual

SIDE, WIDTH = 10 * N, 32
ENTRIES = 20 * SIDE


def unsorted() -> Any:
    return T.sparse_coo_tensor(i(SIDE, 2, ENTRIES), c(ENTRIES), (SIDE, SIDE))


def coo() -> Any:
    return unsorted().coalesce()


def csr() -> Any:
    return coo().to_sparse_csr()


def mostly_zeros() -> Any:
    return leaf((c(N, N) - 51 / 64).relu())  # exact in bfloat16, to which PyTorch would round it


def by_rows() -> tuple[Any, ...]:
    matrix = csr()
    return matrix.crow_indices(), matrix.col_indices(), leaf(matrix.values().clone()), (SIDE, SIDE)


def by_blocks() -> tuple[Any, ...]:
    matrix = mostly_zeros().detach().to_sparse_bsr((2, 2))
    return matrix.crow_indices(), matrix.col_indices(), leaf(matrix.values().clone()), (N, N)


def on_new_indices(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Nothing that an earlier call learned about the indices serves this one."""
    fresh = (
        each.clone() if T.is_tensor(each) and not each.is_floating_point() else each for each in arguments
    )
    return function(*fresh, **keywords)


def of_new_matrix(function: Any, indices: Any, values: Any, *arguments: Any) -> Any:
    return function(T.sparse_coo_tensor(indices.clone(), values, (SIDE, SIDE)), *arguments)


def train_rows(table: Any, optimizer: Any, rows: Any) -> Any:
    optimizer.zero_grad()
    (loss := table(rows).square().mean()).backward()
    optimizer.step()
    return loss.detach()


def embedding_with(optimizer: str) -> tuple[Any, ...]:
    table = T.nn.Embedding.from_pretrained(c(SIDE, WIDTH), freeze=False, sparse=True)
    return table, getattr(T.optim, optimizer)(table.parameters()), i(SIDE, N)


group("sparse")
cases("sparse_coo_tensor", lambda: (i(SIDE, 2, ENTRIES), f(ENTRIES), (SIDE, SIDE)), call=on_new_indices)
cases("sparse_csr_tensor sparse_csc_tensor", by_rows, call=on_new_indices)
cases("sparse_bsr_tensor sparse_bsc_tensor", by_blocks, call=on_new_indices)
cases("sparse_compressed_tensor", lambda: (*by_rows(), {"layout": T.sparse_csr}), call=on_new_indices)
cases("to_sparse to_sparse_coo to_sparse_csr to_sparse_csc", lambda: (mostly_zeros(),), prefix="Tensor.")
cases("to_sparse_bsr to_sparse_bsc", lambda: (mostly_zeros(), (2, 2)), prefix="Tensor.")
cases("Tensor.coalesce Tensor.to_sparse_csr", lambda: (i(SIDE, 2, ENTRIES), f(ENTRIES)), call=of_new_matrix)
cases("Tensor.to_dense", lambda: (leaf(mostly_zeros().detach().to_sparse()),))
cases("Tensor.sparse_mask", lambda: (f(N, N), mostly_zeros().detach().to_sparse()))
cases(
    "sparse.mm",
    lambda: (csr(), f(SIDE, WIDTH)),
    usual(lambda: (coo(), f(SIDE, WIDTH))),
    usual(lambda: (leaf(csr()), f(SIDE, WIDTH), "mean")),
    usual(lambda: (csr(), f(SIDE, WIDTH), "amax")),
    usual(lambda: (csr(), f(SIDE, 1))),
)
cases("sparse.mm", lambda: (i(SIDE, 2, ENTRIES), c(ENTRIES), f(SIDE, WIDTH)), call=of_new_matrix)
cases("spmm dsmm hspmm hsmm smm", lambda: (coo(), c(SIDE, WIDTH)))
cases("sparse.addmm", lambda: (f(SIDE, WIDTH), coo(), f(SIDE, WIDTH)))
cases("sspaddmm", lambda: (c(SIDE, WIDTH).to_sparse(), coo(), c(SIDE, WIDTH)))
cases("sparse.sampled_addmm", lambda: (csr(), f(SIDE, WIDTH), f(WIDTH, SIDE)))
cases("sparse.sum sparse.softmax sparse.log_softmax", lambda: (leaf(coo()), 1))
cases("native_norm", lambda: (coo(),))
idiom("sparse + sparse", T.add, lambda: (coo(), coo()))
idiom("sparse * sparse", T.mul, lambda: (coo(), coo()))
idiom("sparse @ sparse", T.mm, lambda: (csr(), csr()))
for name in ("SGD", "Adagrad", "SparseAdam"):
    idiom(f"sparse Embedding and {name}", train_rows, lambda name=name: embedding_with(name))
