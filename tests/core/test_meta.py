"""The meta device. `tests/conformance/meta.py` runs every op and layer on it."""

import copy
import io
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import nn

HUGE = 2**20  # its square in float32 is four terabytes


def meta(*shape, **options):
    return ef.empty(shape, device="meta", **options)


@pytest.fixture
def no_memory_and_no_draws():
    state = ef.get_rng_state()
    before = ef.memory_stats()["allocations"]
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20 and ef.memory_stats()["allocations"] == before
    assert ef.equal(state, ef.get_rng_state())


N = 2**34
VAST = {
    "arange": (lambda: ef.arange(N, device="meta"), (N,)),
    "linspace": (lambda: ef.linspace(0, 1, N, device="meta") + ef.logspace(0, 1, N, device="meta"), (N,)),
    "windows": (lambda: ef.hann_window(N, device="meta") + ef.fft.fftfreq(N, device="meta"), (N,)),
    "eye": (lambda: ef.eye(HUGE, device="meta").tril().triu(), (HUGE, HUGE)),
    "triangle": (lambda: ef.tril_indices(HUGE, HUGE, device="meta"), (2, HUGE * (HUGE + 1) // 2)),
    "random": (lambda: ef.randperm(N, device="meta") + ef.randint(3**30, (N,), device="meta"), (N,)),
    "samplers": (lambda: ef.poisson(ef.normal(meta(N), meta(N))).bernoulli().exponential_(), (N,)),
    "sort": (lambda: meta(N).sort().values.cumsum(0).flip(0).roll(1)[meta(N, dtype=ef.long)], (N,)),
    "repeat": (lambda: meta(N).repeat_interleave(2).repeat(2), (4 * N,)),
    "cdist": (lambda: ef.cdist(meta(HUGE, 9), meta(HUGE, 9), 3), (HUGE, HUGE)),
    "einsum": (lambda: ef.einsum("ij,jk,kl", *[meta(HUGE, HUGE)] * 3), (HUGE, HUGE)),
    "solve": (lambda: ef.linalg.svd(meta(HUGE, HUGE).inverse()).U, (HUGE, HUGE)),
    "one_hot": (lambda: F.one_hot(meta(HUGE, dtype=ef.long), HUGE), (HUGE, HUGE)),
    "pad": (lambda: F.pad(meta(1, 1, N), (1, 1), "reflect"), (1, 1, N + 2)),
    "pool": (lambda: F.avg_pool1d(F.max_pool1d(meta(1, 1, N), 2), 2), (1, 1, N // 4)),
    "adaptive": (lambda: F.adaptive_avg_pool1d(meta(1, 1, N), N // 3), (1, 1, N // 3)),
    "interpolate": (lambda: F.interpolate(meta(1, 1, N), scale_factor=2, mode="linear"), (1, 1, 2 * N)),
    "unfold": (lambda: F.unfold(meta(1, 1, HUGE, HUGE), 2, stride=2), (1, 4, HUGE**2 // 4)),
    "stft": (lambda: ef.stft(meta(N), 8, window=meta(8), return_complex=True), (5, N // 2 + 1)),
    "coalesce": (lambda: ef.coalesce([meta(N), meta(N)], align=64), (2 * N,)),
    "resize": (lambda: meta(2).resize_(N)[1:], (N - 1,)),
    "copy": (lambda: copy.deepcopy(pickle.loads(pickle.dumps(meta(N)))), (N,)),
}


@pytest.mark.parametrize("name", VAST)
def test_vast_results_take_no_memory(no_memory_and_no_draws, name):
    make, shape = VAST[name]
    assert make().is_meta and make().shape == shape


def test_counts_of_triangles():
    for rows, columns, offset in np.ndindex(5, 5, 13):
        for indices in (ef.tril_indices, ef.triu_indices):
            arguments = rows, columns, offset - 6
            assert indices(*arguments, device="meta").shape == indices(*arguments).shape


class Everything(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(HUGE, width)
        self.encoder = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
        self.lstm = nn.LSTM(width, width // 2, 2, batch_first=True, dropout=0.1, bidirectional=True)
        self.conv = nn.Sequential(
            nn.Conv1d(width, width, 3, padding=1),
            nn.BatchNorm1d(width, momentum=None),
            nn.GroupNorm(4, width),
        )
        self.head = nn.Linear(width, HUGE)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.conv(self.lstm(self.encoder(self.embedding(ids)))[0].mT).mT)


OPTIMIZERS = "SGD Adam AdamW NAdam RAdam Adamax RMSprop Adagrad Adadelta ASGD Rprop"


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
def test_training_a_model_of_terabytes(no_memory_and_no_draws, dtype):
    with ef.device("meta"):
        model, ids = Everything(2**18).to(dtype), ef.randint(HUGE, (64, 2**14))
    assert sum(each.nbytes for each in model.parameters()) > 2**41
    F.cross_entropy(ef.utils.checkpoint.checkpoint(model, ids).flatten(0, 1), ids.flatten()).backward()
    assert nn.utils.clip_grad_norm_(model.parameters(), 1.0).is_meta
    for name in OPTIMIZERS.split():
        optimizer = getattr(ef.optim, name)(model.parameters(), lr=0.1)
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    for each in model.parameters():
        assert (each.grad.is_meta, each.grad.shape, each.grad.dtype) == (True, each.shape, dtype)


@pytest.mark.parametrize("name", [name for name in nn.init.__all__ if name.endswith("_")])
def test_initialisers(no_memory_and_no_draws, name):
    weight = meta(HUGE, HUGE, *[3] * (name == "dirac_"))
    assert getattr(nn.init, name)(weight, *[0.5] * (name in ("constant_", "sparse_"))) is weight


@pytest.mark.parametrize(
    "read",
    [
        lambda T, x: x[0].item(),
        lambda T, x: bool(x[0]),
        lambda T, x: float(x[0]),
        lambda T, x: x.tolist(),
        lambda T, x: x.cpu(),
        lambda T, x: x.numpy(),
        lambda T, x: np.asarray(x),
        lambda T, x: T.zeros(3).copy_(x),
        lambda T, x: x.nonzero(),
        lambda T, x: x[x > 0],
        lambda T, x: x.unique(),
        lambda T, x: T.equal(x, x),
        lambda T, x: x + T.ones(3),
        lambda T, x: T.nn.Linear(2, 2, device="meta").to("cpu"),
    ],
)
def test_reading_values_raises_as_in_pytorch(read):
    with pytest.raises((RuntimeError, TypeError)) as expected:
        read(torch, torch.ones(3, device="meta"))
    with pytest.raises(expected.type, match="meta"):
        read(ef, meta(3))


def test_nothing_reaches_a_real_tensor():
    x = ef.ones(3)
    for write in (
        lambda: x.add_(meta(3)),
        lambda: x.__setitem__(meta(3, dtype=ef.bool), ef.tensor(0.0)),
        lambda: x.__setitem__(meta(2, dtype=ef.long), 0),
        lambda: ef.from_dlpack(meta(3)),
    ):
        with pytest.raises((RuntimeError, BufferError), match="meta"):
            write()
    assert x.tolist() == [1, 1, 1]


def test_what_a_meta_tensor_says_of_itself():
    def facts(T):
        x = T.ones(2, 3, dtype=T.int64).t().to("meta:0")
        y = T.ones(4, requires_grad=True).to("meta")[1:].detach()
        texts = [repr(each) for each in (x, y, y[0], y[:0], T.nn.Parameter(y), y.half())]
        numbers = x.stride(), x.is_meta, x.is_cpu, x.get_device(), x.data_ptr(), y.data_ptr(), x.type()
        return [each.replace("torch.", "eagerflow.") for each in texts], f"{y[0]}", str(x.device), numbers

    assert facts(ef) == facts(torch)


def test_writes_by_a_mask_keep_their_gradients():
    x, value = meta(3, 4, requires_grad=True), meta(4, requires_grad=True)
    y = x * 2
    y[y.sum(1) > 0] = value
    y[0, y[0] > 0] = 1.0
    y[1:] += y[:-1]
    y.sum().backward()
    assert (x.grad.shape, value.grad.shape) == ((3, 4), (4,))


def test_tools_that_look_at_values_find_none():
    x = meta(3, 4, requires_grad=True)
    with ef.device("meta"), ef.autograd.detect_anomaly():
        y = nn.Transformer(4, 2, 1, 1)(x, x, tgt_mask=nn.Transformer.generate_square_subsequent_mask(3))
        ef.distributions.Normal(y, y).log_prob(x).sum().backward()
    ef.testing.assert_close(x.grad, x)
    with pytest.raises(AssertionError, match="shapes differ"):
        ef.testing.assert_close(x[0], x)


def test_packed_sequences():
    packed = nn.utils.rnn.pack_padded_sequence(meta(5, 3, 4), [5, 2, 1])
    padded, lengths = nn.utils.rnn.pad_packed_sequence(nn.GRU(4, 6, device="meta")(packed)[0])
    assert (padded.is_meta, padded.shape, lengths.tolist()) == (True, (5, 3, 6), [5, 2, 1])


def small():
    layers = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.LazyLinear(4), nn.GRU(4, 2)
    layers[2].weight = layers[0].weight
    model = nn.Sequential(*layers).eval()
    model(ef.ones(2, 4))
    return model


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_built_on_meta_gets_its_values_later(assign):
    source, x = small(), ef.randn(3, 4)
    state = ef.get_rng_state()
    with ef.device("meta"):
        model = copy.deepcopy(small())
    assert ef.equal(state, ef.get_rng_state()) and all(each.is_meta for each in model.state_dict().values())
    with pytest.warns(UserWarning, match="assign=True"):
        model.load_state_dict(source.state_dict())
    with pytest.raises(RuntimeError, match="no values to copy"):
        source.load_state_dict(model.state_dict())
    (model if assign else model.to_empty(device="cpu")).load_state_dict(source.state_dict(), assign=assign)
    assert model[2].weight is model[0].weight and model[0].weight.requires_grad
    assert ef.equal(model(x)[0], source(x)[0])


@pytest.mark.parametrize(
    "move", [lambda model: model.to("meta"), lambda model: model.to_empty(device="meta")]
)
def test_going_to_meta_leaves_held_parameters_their_values(move):
    model = small()
    model(ef.ones(2, 4))[0].sum().backward()
    held = model[0].weight
    values = held.tolist(), held.grad.tolist()
    weight = move(model)[0].weight
    assert (
        type(weight) is nn.Parameter and weight is model[2].weight and weight.is_meta and weight.grad.is_meta
    )
    assert (held.tolist(), held.grad.tolist()) == values and model(meta(2, 4))[0].is_meta


def test_to_empty_of_one_module_and_skip_init():
    with ef.device("meta"):
        attention = nn.MultiheadAttention(4, 2).to_empty(device="cpu", recurse=False)
        assert nn.utils.skip_init(nn.Linear, 2, 2).weight.is_cpu
    assert attention.in_proj_weight.is_cpu and attention.out_proj.weight.is_meta
    assert nn.utils.skip_init(nn.Linear, HUGE, HUGE, device="meta").weight.is_meta


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("writer", "reader"), [(ef, torch), (torch, ef), (ef, ef)])
def test_meta_tensors_in_files(writer, reader, zipped):
    x, file = writer.empty(HUGE, HUGE, dtype=writer.bfloat16, device="meta").t(), io.BytesIO()
    noted = x[0]
    noted.note = 1
    writer.save(
        [x, writer.nn.Parameter(x), noted, writer.ones(1)], file, _use_new_zipfile_serialization=zipped
    )
    file.seek(0)
    x, weight, noted, real = reader.load(file, map_location="cpu")
    assert (x.is_meta, x.stride(), x.dtype, noted.note, real.item()) == (
        True,
        (1, HUGE),
        reader.bfloat16,
        1,
        1,
    )
    assert type(weight) is reader.nn.Parameter and weight.requires_grad and weight.is_meta


@pytest.mark.parametrize("form", ["zip", "older", "safetensors"])
def test_loading_onto_meta_reads_no_values(tmp_path, form):
    class Counting(io.FileIO):
        count = 0

        def readinto(self, buffer):
            self.count += len(buffer)
            return super().readinto(buffer)

    path, x = tmp_path / f"x.{form}", ef.ones(1024, 1024)
    ef.save({"x": x, "row": x[3]}, path, _use_new_zipfile_serialization=form != "older")
    for location, is_read in (("meta", False), ({"cpu": "meta"}, False), ("cpu", True)):
        with Counting(path) as file:
            loaded = ef.load(file, map_location=location)
        assert (loaded["x"].is_meta, loaded["x"].shape, loaded["row"].shape) == (
            not is_read,
            x.shape,
            (1024,),
        )
        assert (file.count >= x.nbytes) == is_read
    with pytest.raises(ValueError, match="meta tensor"):
        ef.save({"x": meta(2)}, tmp_path / "y.safetensors")
