"""Sparse gradients, through the optimizers and what else reads a gradient."""

import copy
import io

import pytest
import torch

import eagerflow as ef
from tests.sparse.forms import matrix, noise

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
BATCHES = [[1, 4, 1, 0], [2, 2, 7, 4], [0, 0, 0, 0], [7, 1, 5, 5]]
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.3}),
    ("Adagrad", {"maximize": True}),
    ("SparseAdam", {}),
    ("SparseAdam", {"betas": (0.5, 0.7), "eps": 0.1, "maximize": True}),
]


def table(T, kind="Embedding", dtype="float64", sparse=True):
    weight = noise(T, 9, 3).to(getattr(T, dtype))
    return getattr(T.nn, kind).from_pretrained(weight, freeze=False, padding_idx=0, sparse=sparse)


def train(T, layer, optimizer, batches=BATCHES):
    for number, batch in enumerate(batches):
        optimizer.zero_grad(set_to_none=number % 2 == 0)
        for rows in (batch, batch[1:]):
            layer(T.tensor([rows])).sin().sum().backward()
        assert layer.weight.grad.is_sparse == layer.sparse
        optimizer.step()
    return layer.weight.detach().numpy()


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_steps_are_pytorchs(name, options, dtype, kind):
    found = []
    for T in (ef, torch):
        layer = table(T, kind, dtype)
        found.append(train(T, layer, getattr(T.optim, name)(layer.parameters(), lr=0.1, **options)))
    ef.testing.assert_close(*found)


@pytest.mark.parametrize(("first", "second"), [(ef, torch), (torch, ef), (ef, ef)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[2:6])
def test_the_other_library_resumes(name, options, first, second):
    layers, file = [table(first), table(second)], io.BytesIO()
    before, after = (
        getattr(T.optim, name)(layer.parameters(), lr=0.1, **options)
        for T, layer in zip((first, second), layers)
    )
    train(first, layers[0], before)
    first.save([layers[0].state_dict(), before.state_dict()], file)
    for target, state in zip((layers[1], after), second.load(io.BytesIO(file.getvalue()))):
        target.load_state_dict(state)
    ef.testing.assert_close(train(second, layers[1], after), train(first, layers[0], before))


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_holds_memory_for_the_named_rows_alone(name):
    layer = ef.nn.Embedding(200_000, 16, sparse=True)
    optimizer = getattr(ef.optim, name)(layer.parameters())
    train(ef, layer, optimizer, BATCHES[:1])
    ef.reset_peak_memory_stats()
    train(ef, layer, optimizer)
    stats = ef.memory_stats()
    assert stats["peak_allocated_bytes"] - stats["allocated_bytes"] < layer.weight.nbytes / 20


@pytest.mark.parametrize("form", ["coo", "uncoalesced", "csr"])
def test_a_sparse_parameter_keeps_its_entries(form):
    ours = ef.nn.Parameter(matrix(ef, form))
    model = ef.nn.Parameter(ours.detach().to_dense())
    mask, x = model != 0, noise(ef, 6, 2)
    optimizer = ef.optim.SGD([ours, model], lr=0.1, momentum=0.9, weight_decay=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        (ef.sparse.mm(ours, x).sin().sum() + (model * mask @ x).sin().sum()).backward()
        optimizer.step()
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    ef.testing.assert_close(ours.to_dense(), model.detach())
    assert ours._nnz() == optimizer.state[ours]["momentum_buffer"]._nnz() == mask.sum()


def test_clipping_scaling_and_decay_see_the_sum_of_repeated_rows():
    found = []
    for sparse in (True, False):
        layer, scaler = table(ef, dtype="float32", sparse=sparse), ef.amp.GradScaler("cpu")
        optimizer = ef.optim.SGD(layer.parameters(), lr=0.1, weight_decay=0.1)
        scaler.scale(layer(ef.tensor(BATCHES)).square().sum()).backward()
        scaler.unscale_(optimizer)
        total = ef.nn.utils.get_total_norm([layer.weight.grad], 1)
        ef.nn.utils.clip_grad_value_(layer.parameters(), 2)
        norm = ef.nn.utils.clip_grad_norm_(layer.parameters(), 1)
        scaler.step(optimizer)
        found.append([total, norm, layer.weight.grad.to_dense(), layer.weight])
    ef.testing.assert_close(*found)


def test_lbfgs_takes_sparse_gradients():
    layer = table(ef)
    optimizer = ef.optim.LBFGS(layer.parameters())

    def closure():
        optimizer.zero_grad()
        (loss := layer(ef.tensor([1, 4, 1])).square().sum()).backward()
        return loss

    assert optimizer.step(closure) > 1 > 1e-6 > closure()


@pytest.mark.parametrize(
    ("name", "options", "sparse", "cause"),
    [
        ("Adam", {}, True, "use SparseAdam"),
        ("RMSprop", {}, True, "use SparseAdam"),
        ("Adafactor", {}, True, "dense gradients"),
        ("Adagrad", {"weight_decay": 0.1}, True, "weight_decay"),
        ("SparseAdam", {}, False, "give those parameters to Adam"),
    ],
)
def test_the_wrong_optimizer_says_so_and_changes_nothing(name, options, sparse, cause):
    layer = table(ef, sparse=sparse)
    with pytest.raises(RuntimeError, match=cause):
        train(ef, layer, getattr(ef.optim, name)(layer.parameters(), **options))
    assert layer.weight.equal(table(ef).weight)


def test_gather_with_a_sparse_gradient():
    found = []
    for T in (ef, torch):
        source = noise(T, 4, 6).requires_grad_()
        for _ in range(8):  # past the calls after which a shortcut could be taken
            source.gather(1, T.tensor([[5, 5], [0, 2]]), sparse_grad=True).sin().sum().backward()
        assert source.grad.is_sparse
        found.append(source.grad.to_dense().numpy())
    ef.testing.assert_close(*found)


def test_gradcheck():
    a, x = matrix(ef, "coo").requires_grad_(), noise(ef, 6, 2).requires_grad_()
    assert ef.autograd.gradcheck(ef.sparse.mm, (a, x), masked=True)
    assert ef.autograd.gradcheck(ef.mm, (a, x))
    assert ef.autograd.gradcheck(lambda x: ef.nn.functional.embedding(ef.tensor([1, 1]), x, sparse=True), x)
    assert ef.sparse.as_sparse_gradcheck(ef.autograd.gradgradcheck)(lambda a: a.sin(), a, masked=True)
    assert not ef.autograd.gradcheck(lambda a: a * a.detach(), a, masked=True, raise_exception=False)


@pytest.mark.parametrize("layout", [ef.sparse_coo, ef.sparse_csr])
@pytest.mark.parametrize("multiply", [ef.mm, ef.sparse.mm])
def test_learned_edges_of_a_large_graph_take_memory_by_their_number(multiply, layout):
    """A dense gradient of this matrix would have 40 GB."""
    nodes, edges = 100_000, 300_000
    ef.manual_seed(0)
    places, weights = ef.randint(nodes, (2, edges)), ef.rand(edges, requires_grad=True)
    features = ef.randn(nodes, 4, requires_grad=True)
    ef.reset_peak_memory_stats()
    before = ef.memory_stats()["allocated_bytes"]
    adjacency = ef.sparse_coo_tensor(places, weights, (nodes, nodes)).to_sparse(layout=layout)
    multiply((2 * adjacency).t(), features).sum().backward()
    assert ef.memory_stats()["peak_allocated_bytes"] - before < 250 * edges
    ef.testing.assert_close(weights.grad, 2 * features.detach().sum(1)[places[0]])


def through_transforms(make, multiply):
    """Functions of the values and a batch of dense factors, by whether they must work."""

    def mapped(values, batch):
        return ef.autograd.grad(ef.vmap(lambda x: multiply(make(values), x))(batch).sin().sum(), values)

    def curvature(values, batch):
        slope = ef.func.grad(lambda x: multiply(make(values.detach()), x).sin().sum())
        return ef.func.jvp(slope, (batch[0],), (batch[1],))

    return {
        "mapped factor": mapped,
        "curvature": curvature,
        "tangent of the factor": lambda v, batch: ef.func.jvp(
            lambda x: multiply(make(v), x), (batch[0],), (batch[1],)
        ),
        "tangent of the values": lambda v, batch: ef.func.jvp(
            lambda v: multiply(make(v), batch[0]), (v,), (v,)
        ),
        "mapped values": lambda v, batch: ef.autograd.grad(
            ef.vmap(lambda v: multiply(make(v), batch[0]))(ef.stack([v, 2 * v])).sin().sum(), v
        ),
    }


@pytest.mark.parametrize("name", through_transforms(None, None))
@pytest.mark.parametrize("multiply", [ef.mm, ef.sparse.mm])
def test_a_transform_gives_the_derivative_or_refuses(name, multiply):
    def make(values):
        return matrix(ef, "uncoalesced", values)

    def make_dense(values):
        return values.new_zeros(4, 6).index_put(tuple(matrix(ef, "uncoalesced")._indices()), values, True)

    arguments = noise(ef, 6).requires_grad_(), noise(ef, 2, 6, 3)
    call = through_transforms(make, multiply)[name]
    if name == "curvature" or (multiply is ef.sparse.mm and "factor" in name):
        ef.testing.assert_close(call(*arguments), through_transforms(make_dense, ef.mm)[name](*arguments))
    else:
        with pytest.raises(NotImplementedError, match="sparse tensor's values"):
            call(*arguments)
