"""Graph convolutions of two layers, on sparse matrices and on lists of edges. Each is a `Job`."""

import warnings
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from workloads import ADAM, Job, floats, ints


def as_matrix(T: ModuleType, edges: Any, weights: Any, nodes: int, layout: str) -> Callable[[Any], Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch says that its sparse tensors are in beta
        matrix = T.sparse_coo_tensor(edges, weights, (nodes, nodes)).coalesce()
        return partial(T.sparse.mm, matrix.to_sparse_csr() if layout == "csr" else matrix)


def as_list(T: ModuleType, edges: Any, weights: Any, nodes: int) -> Callable[[Any], Any]:
    """A message for each edge, as torch_geometric passes them."""

    def spread(x: Any) -> Any:
        messages = weights.view(-1, 1) * x.index_select(0, edges[1])
        return x.new_zeros(x.shape).scatter_add_(0, edges[0].view(-1, 1).expand_as(messages), messages)

    return spread


def gcn(form: str, nodes: int, count: int, widths: tuple[int, int, int], T: ModuleType) -> Job:
    edges = ints(T, nodes, 2, count)
    weights = T.tensor(np.random.default_rng(3).random(count, np.float32) * (2 * nodes / count))
    spread = (
        as_list(T, edges, weights, nodes) if form == "list" else as_matrix(T, edges, weights, nodes, form)
    )
    layers = T.nn.ModuleList(T.nn.Linear(*pair) for pair in (widths[:2], widths[1:]))

    def loss(layers: Any, x: Any, y: Any) -> Any:
        return T.nn.functional.cross_entropy(spread(layers[1](spread(layers[0](x)).relu())), y)

    return Job(layers, (floats(T, nodes, widths[0]), ints(T, widths[2], nodes, seed=4)), loss, ADAM)


GRAPHS: dict[str, Callable[[ModuleType], Job]] = {
    "gcn_cora": partial(gcn, "coo", 2708, 13_264, (1433, 16, 7)),  # the sizes of that data set
    **{f"gcn_{form}": partial(gcn, form, 50_000, 500_000, (64, 64, 16)) for form in ("coo", "csr", "list")},
    "gcn_million": partial(gcn, "csr", 1_000_000, 10_000_000, (16, 32, 8)),
}
