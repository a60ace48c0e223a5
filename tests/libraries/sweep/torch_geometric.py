"""torch_geometric: layers on edge lists and sparse matrices, pooling, loaders, transforms and training."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch_geometric import nn, transforms, utils
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader

from tests.libraries.sweep import case, noise, same_weights

WIDTH = 8


def graph(nodes=30, edges=90, seed=0):
    """Undirected, with three classes whose members are mostly linked to each other."""
    random = np.random.default_rng(seed)
    sources = random.integers(0, nodes, edges)
    targets = (sources + 3 * random.integers(1, nodes // 3, edges) + (random.random(edges) < 0.1)) % nodes
    links = utils.to_undirected(utils.remove_self_loops(torch.tensor(np.stack([sources, targets])))[0])
    labels = torch.arange(nodes) % 3
    return Data(
        x=noise(nodes, WIDTH, seed=seed) + F.one_hot(labels, WIDTH),
        edge_index=links,
        edge_attr=noise(links.shape[1], 4, seed=seed + 1),
        pos=noise(nodes, 3, seed=seed + 2),
        y=labels,
    )


def graphs(count=6):
    made = [graph(9 + 3 * seed, 20 + seed, seed) for seed in range(count)]
    return [each.update({"y": torch.tensor([seed % 3])}) for seed, each in enumerate(made)]


def perceptron(inputs=WIDTH, outputs=6):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 12), torch.nn.Tanh(), torch.nn.Linear(12, outputs))


def with_gradients(module, x, *arguments, **keywords):
    x = x.clone().requires_grad_()
    result = same_weights(module)(x, *arguments, **keywords)
    first = result[0] if isinstance(result, tuple) else result
    (first * noise(*first.shape, seed=9)).sum().backward()
    gradients = [each.grad.flatten() for each in module.parameters() if each.grad is not None]
    return result, torch.cat([x.grad.flatten(), *gradients])


def fit(model, loss, steps=20):
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.02, weight_decay=5e-4), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    return losses


class GCN(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.second, self.dropout = nn.GCNConv(WIDTH, 16), nn.GCNConv(16, 3), dropout

    def forward(self, x, edges):
        x = F.dropout(self.first(x, edges).relu(), self.dropout, self.training)
        return F.log_softmax(self.second(x, edges), dim=1)


FORMS = {
    "list": lambda data: data.edge_index,
    "coo": lambda data: utils.to_torch_coo_tensor(data.edge_index, size=data.num_nodes),
    "csr": lambda data: utils.to_torch_csr_tensor(data.edge_index, size=data.num_nodes),
    "EdgeIndex": lambda data: pyg.EdgeIndex(data.edge_index, sparse_size=data.size()).sort_by("col").values,
}


@case(over=FORMS)
def gcn(form):
    data, model = graph(), same_weights(GCN())
    edges = FORMS[form](data)
    losses = fit(model, lambda: F.nll_loss(model(data.x, edges)[:20], data.y[:20]))
    return losses, model.eval()(data.x, edges), model.state_dict()


DEGREES = torch.tensor([1, 2, 4, 8, 4, 2])
# These take a sparse matrix too.
LAYERS = {
    "GCN": lambda: nn.GCNConv(WIDTH, 6, improved=True),
    "GAT": lambda: nn.GATConv(WIDTH, 3, heads=2),
    "GATv2": lambda: nn.GATv2Conv(WIDTH, 3, heads=2, concat=False),
    "SAGE": lambda: nn.SAGEConv(WIDTH, 6, normalize=True),
    "SAGE max": lambda: nn.SAGEConv(WIDTH, 6, aggr="max", project=False),
    "GIN": lambda: nn.GINConv(perceptron(), train_eps=True),
    "Graph": lambda: nn.GraphConv(WIDTH, 6),
    "Transformer": lambda: nn.TransformerConv(WIDTH, 3, heads=2, beta=True),
    "SG": lambda: nn.SGConv(WIDTH, 6, K=2),
    "TAG": lambda: nn.TAGConv(WIDTH, 6),
    "APPNP": lambda: nn.APPNP(3, 0.1),
    "LG": nn.LGConv,
    "GatedGraph": lambda: nn.GatedGraphConv(WIDTH, 2),
    "Edge": lambda: nn.EdgeConv(perceptron(2 * WIDTH)),
    "PNA": lambda: nn.PNAConv(WIDTH, 6, ["mean", "min", "std"], ["identity", "amplification"], DEGREES),
    "GEN": lambda: nn.GENConv(WIDTH, 6, learn_t=True),
}
ON_LISTS = {
    "ARMA": lambda: nn.ARMAConv(WIDTH, 6, 2, 2),
    "Cheb": lambda: nn.ChebConv(WIDTH, 6, 3),
    "FiLM": lambda: nn.FiLMConv(WIDTH, 6),
    "GPS": lambda: nn.GPSConv(WIDTH, nn.GINConv(perceptron(WIDTH, WIDTH)), heads=2),
    "GraphUNet": lambda: nn.GraphUNet(WIDTH, 12, 6, 2, act=torch.tanh),
    "GraphSAGE": lambda: nn.GraphSAGE(WIDTH, 12, 3, 6, norm="layer_norm", jk="lstm"),
    "lazy": lambda: nn.Sequential("x, edges", [(nn.SAGEConv(-1, 6), "x, edges -> x"), nn.Linear(-1, 2)]),
}
WITH_ATTRIBUTES = {
    "GINE": lambda: nn.GINEConv(perceptron(), edge_dim=4),
    "NN": lambda: nn.NNConv(WIDTH, 2, perceptron(4, 2 * WIDTH)),
    "CG": lambda: nn.CGConv(WIDTH, 4, batch_norm=True),
    "GAT": lambda: nn.GATConv(WIDTH, 3, edge_dim=4),
    "GMM": lambda: nn.GMMConv(WIDTH, 6, 4, 2),
}


@case(over=LAYERS | ON_LISTS)
def layer(name):
    data, module = graph(), (LAYERS | ON_LISTS)[name]()
    copy.deepcopy(module)
    module.eval()(data.x, data.edge_index)
    return with_gradients(module.train(), data.x, data.edge_index)


@case(over=LAYERS)
def layer_on_csr(name):
    return with_gradients(LAYERS[name](), graph().x, FORMS["csr"](graph()))


@case(over=WITH_ATTRIBUTES)
def layer_with_attributes(name):
    data = graph()
    return with_gradients(WITH_ATTRIBUTES[name](), data.x, data.edge_index, data.edge_attr)


@case(over=["RGCNConv", "FastRGCNConv", "RGATConv"])
def relations(name):
    data = graph()
    return with_gradients(
        getattr(nn, name)(WIDTH, 6, 3, num_bases=2), data.x, data.edge_index, data.edge_index[0] % 3
    )


AGGREGATIONS = {
    **{
        name: lambda name=name: nn.resolver.aggregation_resolver(name)
        for name in ("sum", "mean", "max", "std")
    },
    "softmax": lambda: nn.aggr.SoftmaxAggregation(learn=True),
    "attention": lambda: nn.aggr.AttentionalAggregation(perceptron(WIDTH, 1)),
    "set2set": lambda: nn.aggr.Set2Set(WIDTH, 2),
}


@case(over=AGGREGATIONS)
def aggregation(name):
    batch = Batch.from_data_list(graphs())
    by_index = with_gradients(AGGREGATIONS[name](), batch.x, batch.batch)
    return by_index, with_gradients(AGGREGATIONS[name](), batch.x, batch.batch, batch.ptr)


@case(over=["TopKPooling", "SAGPooling"])
def pooling(name):
    batch = Batch.from_data_list(graphs())
    return with_gradients(getattr(nn, name)(WIDTH, 0.5), batch.x, batch.edge_index, batch=batch.batch)


@case
def pooling_by_sparse_products():
    """Scores tie, so the clusters are compared in the order of their nodes."""
    data = graph()
    x, links, weights, _, kept = same_weights(nn.ASAPooling(WIDTH, 0.5))(
        data.x, data.edge_index, data.edge_attr[:, 0]
    )
    return x[kept.argsort()], utils.to_dense_adj(kept[links], edge_attr=weights)


@case
def global_and_dense_pooling():
    batch = Batch.from_data_list(graphs())
    x, mask = utils.to_dense_batch(batch.x, batch.batch)
    adjacency, clusters = utils.to_dense_adj(batch.edge_index, batch.batch), noise(*mask.shape, 4)
    pools = nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool
    return (
        [each(batch.x, batch.batch) for each in pools],
        [each(x, adjacency, clusters, mask) for each in (nn.dense_diff_pool, nn.dense_mincut_pool)],
        nn.max_pool(torch.arange(batch.num_nodes) // 3, batch).to_dict(),
    )


@case(over=["GraphNorm", "InstanceNorm", "LayerNorm"])
def norm(name):
    batch = Batch.from_data_list(graphs())
    return with_gradients(getattr(nn, name)(WIDTH), batch.x, batch.batch)


class Stored(InMemoryDataset):
    processed_file_names = ("graphs.pt",)

    def __init__(self, root):
        super().__init__(root, log=False)
        self.load(self.processed_paths[0])

    def process(self):
        self.save(graphs(), self.processed_paths[0])


@case(over=[0, 1])
def graph_classification(workers):
    """eagerflow reads the data set that PyTorch stored."""
    model, results = same_weights(nn.GIN(WIDTH, 12, 2, 3)), []
    for batch in DataLoader(Stored("stored"), batch_size=4, num_workers=workers):

        def loss(batch=batch):
            return F.cross_entropy(
                nn.global_mean_pool(model(batch.x, batch.edge_index), batch.batch), batch.y
            )

        results += fit(model, loss, 5), batch.to_dict(), batch[1].to_dict(), repr(batch)
    return results


@case
def batches_of_sparse_matrices():
    data = [transforms.ToSparseTensor(layout=torch.sparse_csr)(each) for each in graphs()]
    batch = next(iter(DataLoader(data, batch_size=3)))
    return batch.adj_t, same_weights(GCN())(batch.x, batch.adj_t)


@case(over=["to_hetero", "HGTConv", "HANConv"])
def heterogeneous(name):
    data, links = HeteroData(), graph().edge_index
    data["user"].x, data["item"].x = graph().x, graph(seed=1).x
    data["user", "buys", "item"].edge_index, data["user", "knows", "user"].edge_index = links[:, ::2], links
    data = transforms.ToUndirected()(data)
    if name == "to_hetero":
        model = nn.to_hetero(nn.GraphSAGE(-1, 12, 2, 4), data.metadata())
    else:
        model = getattr(nn, name)(WIDTH, 4, metadata=data.metadata(), heads=2)
    model(data.x_dict, data.edge_index_dict)
    return same_weights(model)(data.x_dict, data.edge_index_dict)


TRANSFORMS = {
    **{
        name: {}
        for name in ["AddSelfLoops", "GCNNorm", "LineGraph", "LocalDegreeProfile", "NormalizeFeatures"]
    },
    **{name: {} for name in ["Cartesian", "LargestConnectedComponents", "ToDense", "TwoHop", "VirtualNode"]},
    "AddRandomWalkPE": {"walk_length": 3},
    "GDC": {"sparsification_kwargs": {"method": "threshold", "eps": 0.03}},
    "OneHotDegree": {"max_degree": 20},
    "SIGN": {"K": 2},
}


@case(over=TRANSFORMS)
def transform(name):
    data = graph()
    del data.edge_attr
    return getattr(transforms, name)(**TRANSFORMS[name])(data).to_dict()


@case
def utilities():
    data = graph()
    links, weights = data.edge_index, data.edge_attr[:, 0]
    matrix = utils.to_torch_csr_tensor(links, weights)
    return (
        (utils.degree(links[0]), utils.softmax(weights, links[1]), utils.homophily(links, data.y)),
        (utils.k_hop_subgraph(0, 1, links, relabel_nodes=True), utils.subgraph([0, 3, 6, 9], links)),
        (utils.to_edge_index(matrix), utils.dense_to_sparse(matrix.to_dense())),
        (utils.add_self_loops(matrix)[0], utils.get_laplacian(links, normalization="sym")),
        [utils.spmm(matrix, data.x, each) for each in ("sum", "mean", "min", "max")],
        utils.from_scipy_sparse_matrix(utils.to_scipy_sparse_matrix(links)),
    )


@case
def edge_index():
    data = graph()
    edges = pyg.EdgeIndex(data.edge_index, sparse_size=(30, 30), sort_order="row").fill_cache_()
    moved = edges.clone()
    moved += 2
    torch.save(edges, "edges.pt")
    found = [edges.int(), edges.flip(0), edges[:, 2:7], edges[..., edges[0] > 20], edges[:, [4, 1]], *edges]
    found += torch.cat([edges, moved], dim=1), edges.narrow(1, -3, 2), edges[1].sort().values
    found += copy.deepcopy(edges), torch.load("edges.pt", weights_only=False)
    products = edges @ data.x, edges.matmul(data.x, reduce="max"), torch.sparse.mm(edges, data.x, "mean")
    return (
        list(map(repr, found)),
        products,
        edges.get_csc()[0][0],
        data.x[edges[0]],
        edges.sum(1),
        edges.to_dense(),
    )


@case
def hash_tensor():
    table = pyg.HashTensor(torch.tensor([1000, 2, 0]), noise(3, 4))
    keys = torch.tensor([0, 1000])
    return (
        table[keys],
        table[2],
        table[keys, 1:],
        table[:, 1][keys],
        table.index_select(0, keys),
        table * 2,
        repr(table),
    )


@case
def link_prediction():
    data, model = graph(), same_weights(nn.GAE(nn.GCN(WIDTH, 12, 2, 4)))
    absent = torch.stack([torch.arange(29), torch.arange(1, 30)])
    losses = fit(
        model, lambda: model.recon_loss(model.encode(data.x, data.edge_index), data.edge_index, absent), 8
    )
    return losses, model.test(model.encode(data.x, data.edge_index), data.edge_index, absent)


@case
def random_splits_and_explanations():
    """They draw other numbers, so only their sizes are compared."""
    data, model = transforms.RandomNodeSplit(num_val=5, num_test=6)(graph()), GCN()
    parts = transforms.RandomLinkSplit(is_undirected=True)(graph())
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "log_probs"}
    explainer = pyg.explain.Explainer(
        model, pyg.explain.GNNExplainer(epochs=3), "model", task, "attributes", "object"
    )
    explanation = explainer(data.x, data.edge_index, index=1)
    nodes = sum(each.num_nodes for each in pyg.loader.RandomNodeLoader(data, 3))
    return (
        data.train_mask.sum(),
        list(map(repr, parts)),
        repr(explanation),
        nodes,
        nn.summary(model, data.x, data.edge_index),
    )
