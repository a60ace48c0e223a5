"""torch_geometric's convolution is the dense formula on every form of graph, and its models learn."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric import nn
from torch_geometric.loader import DataLoader

from tests.libraries.sweep.torch_geometric import FORMS, GCN, WIDTH, fit, graph, graphs


@pytest.mark.parametrize("form", FORMS)
def test_the_convolution_is_the_normalized_adjacency_matrix(form):
    data, layer = graph(), nn.GCNConv(WIDTH, 5)
    links = np.eye(data.num_nodes)
    links[tuple(data.edge_index.numpy())] = 1
    scale = links.sum(1) ** -0.5
    expected = (scale[:, None] * links * scale) @ data.x.numpy() @ layer.lin.weight.detach().numpy().T
    np.testing.assert_allclose(layer(data.x, FORMS[form](data)).detach(), expected, atol=1e-5)


@pytest.mark.parametrize(
    "make", [lambda: GCN(0.3), *(lambda kind=kind: kind(WIDTH, 16, 2, 3) for kind in (nn.GAT, nn.GraphSAGE))]
)
@pytest.mark.parametrize("form", ["list", "csr"])
def test_nodes_are_classified_by_their_neighbours(form, make):
    torch.manual_seed(0)
    data, model = graph(300, 1500), make()
    edges = FORMS[form](data)
    fit(model, lambda: F.cross_entropy(model(data.x, edges)[:150], data.y[:150]), 40)
    assert (model.eval()(data.x, edges).argmax(1) == data.y)[150:].float().mean() > 0.85


def test_workers_batch_graphs_for_pooling():
    model, members = nn.GIN(WIDTH, 12, 2), graphs()
    pooled = [
        nn.global_add_pool(model(batch.x, batch.edge_index), batch.batch)
        for batch in DataLoader(members, batch_size=4, num_workers=1)
    ]
    alone = [model(each.x, each.edge_index).sum(0) for each in members]
    torch.testing.assert_close(torch.cat(pooled), torch.stack(alone), rtol=1e-4, atol=1e-4)
