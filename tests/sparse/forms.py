"""Sparse tensors of every form, made from their indices and values in either library."""

import numpy as np

LAYOUTS = ("coo", "uncoalesced", "csr", "unsorted", "csc", "bsr", "bsc")
STARTS, OTHERS = [0, 2, 2, 5, 6], [1, 4, 0, 1, 5, 3]


def noise(T, *shape, seed=0):
    return T.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape))


def values_for(T, form, batch=(), dense=(), seed=0):
    stored = (*batch, 3, 2, 3) if form in ("bsr", "bsc") else (*batch, 6)
    if form in ("coo", "uncoalesced"):
        stored = (int(np.prod(stored)),)
    return noise(T, *stored, *dense, seed=seed)


def matrix(T, form, values=None, batch=(), dense=(), seed=0):
    """Of 4 by 6, with an empty row and an empty column."""
    values = values_for(T, form, batch, dense, seed) if values is None else values
    size = (*batch, 4, 6, *dense)
    if form in ("coo", "uncoalesced"):
        own = [[0, 0, 2, 2, 2, 3], OTHERS] if form == "coo" else [[2, 0, 3, 2, 0, 2], [5, 4, 3, 1, 4, 0]]
        columns = [(*at, *pair) for at in np.ndindex(*batch) for pair in zip(*own)]
        made = T.sparse_coo_tensor(T.tensor(columns).T, values, size)
        return made.coalesce() if form == "coo" else made
    starts, others = {
        "csr": (STARTS, OTHERS),
        "unsorted": (STARTS, [4, 1, 5, 0, 5, 3]),
        "csc": ([0, 1, 3, 3, 4, 5, 6], [2, 0, 2, 3, 0, 2]),
        "bsr": ([0, 1, 3], [1, 0, 1]),
        "bsc": ([0, 2, 3], [0, 1, 1]),
    }[form]
    starts, others = (T.tensor(each).repeat(*batch, 1) for each in (starts, others))
    layout = getattr(T, f"sparse_{form.replace('unsorted', 'csr')}")
    return T.sparse_compressed_tensor(starts, others, values, size, layout=layout)


def parts(tensor):
    """All that a sparse tensor is, as plain data."""
    layout, tensor = str(tensor.layout).rpartition("_")[2], tensor.detach()
    if layout == "coo":
        stored = tensor._indices(), tensor._values()
    elif layout.endswith("r"):
        stored = tensor.crow_indices(), tensor.col_indices(), tensor.values()
    else:
        stored = tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    facts = [(str(each.dtype).rpartition(".")[2], each.tolist()) for each in stored]
    return layout, tuple(tensor.shape), facts, layout == "coo" and tensor.is_coalesced()
