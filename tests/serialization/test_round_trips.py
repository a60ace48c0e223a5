"""Each library reads the other's files."""

import argparse
import collections
import contextlib
import copy
import gzip
import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import eagerflow as ef
from eagerflow._core.values import dtype as dtypes
from eagerflow.serialization import CheckpointError, safe_globals

PAIRS = pytest.mark.parametrize(
    ("writer", "reader"), [(ef, torch), (torch, ef), (ef, ef)], ids=lambda library: library.__name__
)
FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])


def saved(value, writer=ef, zipped=True, **options):
    file = io.BytesIO()
    writer.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def passed(value, writer=ef, reader=ef, zipped=True, **options):
    return reader.load(io.BytesIO(saved(value, writer, zipped)), **options)


def facts(tensor):
    kind = str(tensor.dtype).rpartition(".")[2]
    return (
        type(tensor).__name__,
        kind,
        tuple(tensor.shape),
        tensor.stride(),
        tensor.requires_grad,
        tensor.tolist(),
    )


def every_dtype(T):
    return {each._name: (T.arange(6) * 1.5).view(2, 3).to(getattr(T, each._name)) for each in dtypes.ALL}


@PAIRS
@FORMATS
def test_dtypes_shapes_and_strides(writer, reader, zipped):
    def block():
        return writer.arange(24.0).view(2, 3, 4)

    tensors = [
        *every_dtype(writer).values(),
        block().permute(2, 0, 1), block()[:, 1:, ::2], block()[1], block()[0, 0].expand(5, 4),
        block().flatten().unfold(0, 4, 2), block()[None].contiguous(memory_format=writer.channels_last),
        writer.tensor(7), writer.zeros(0, 3), block()[:, :0], block().requires_grad_(),
        writer.nn.Parameter(block()), writer.nn.Parameter(block(), requires_grad=False),
    ]  # fmt: skip
    assert list(map(facts, passed(tensors, writer, reader, zipped))) == list(map(facts, tensors))


@PAIRS
@FORMATS
def test_sharing_and_identity(writer, reader, zipped):
    base = writer.zeros(40, 50)
    row, whole, again, column = passed([base[1], base, base, base[:, 2]], writer, reader, zipped)
    row += 1
    column += 2
    assert again is whole and whole[:2, :3].tolist() == [[0, 0, 2], [1, 1, 3]]


@pytest.mark.parametrize("reader", [ef, torch])
def test_views_of_one_storage_in_two_dtypes(reader):
    base = ef.ones(4)
    floats, integers = passed([base, base.view(ef.int32)[1:]], ef, reader)
    integers.zero_()
    assert floats.tolist() == [1, 0, 0, 0]


@PAIRS
@FORMATS
def test_containers(writer, reader, zipped):
    def contents(T):
        return {
            "nested": [(1, 2.5, None), {"set": {1, 2}, (3, "key"): b"\xff\x00"}, collections.Counter([3, 3])],
            "ordered": collections.OrderedDict(b=2**70, a="é"),
            "ours": [T.Size([2, 3]), T.float16, T.device("cuda", 1), 1 + 2j, bytearray(b"ab")],
        }

    loaded = passed(contents(writer), writer, reader, zipped)
    assert loaded == contents(reader) and type(loaded["ours"][0]) is reader.Size


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("writer", [ef, torch])
def test_numpy_and_plain_values_load_by_default(writer, protocol):
    arrays = [
        np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">u4"), np.zeros((0, 2)), np.array(["a", "bc"]),
        np.array([1, "a", None], object), np.array(["2020-01-02"], "M8[D]"), np.ones(2, "i2,(2,)f4"),
        np.float32(1.5), np.int64(3), np.bool_(True), np.str_(""), np.complex64(1j),
    ]  # fmt: skip
    plain = [argparse.Namespace(lr=0.1), collections.defaultdict(list, a=[1]), frozenset([1]), b"", range(3)]
    file = io.BytesIO(saved([arrays, arrays[0], plain, torch.__version__], writer, pickle_protocol=protocol))
    loaded, first, loaded_plain, version = ef.load(file)
    assert first is loaded[0] and first.flags.writeable and first.flags.f_contiguous
    assert loaded_plain == plain and version == str(torch.__version__)
    for got, expected in zip(loaded, arrays, strict=True):
        assert type(got) is type(expected)
        np.testing.assert_array_equal(got, expected, strict=True)


def test_what_pytorch_puts_off_or_leaves_out():
    values = torch.tensor([1 + 2j, 3 - 1j])
    loaded = passed(
        [values.conj(), values, values.conj().imag.clone(), torch._neg_view(torch.ones(1))], torch
    )
    assert [each.tolist() for each in loaded] == [[1 - 2j, 3 + 1j], [1 + 2j, 3 - 1j], [-2, 1], [-1]]
    torch.serialization.set_crc32_options(False)
    try:
        assert passed(torch.ones(2), torch).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


def test_a_slice_writes_only_its_own_bytes():
    huge = ef.arange(250_000.0).view(500, 500)
    for slices in ([huge[7]], [huge[:, 3]], [huge[0], huge[-1]], [huge[:, 0], huge[:, 9], huge[4, 1:5]]):
        data = saved(slices)
        assert len(data) < 2000 + sum(each.nbytes for each in slices)
        assert [each.tolist() for each in torch.load(io.BytesIO(data))] == [each.tolist() for each in slices]
    row, column = passed([huge[3], huge[:, 5]])
    row.zero_()
    assert column[2:5].tolist() == [1005, 0, 2005]
    assert np.float32(12345).tobytes() not in saved(ef.tensor([1.0, 12345.0, 2.0])[::2])


def test_saving_exports_nothing_and_loaded_tensors_are_ordinary(tmp_path):
    resting = ef.nn.functional.conv2d(ef.randn(2, 16, 9, 9), ef.randn(16, 16, 3, 3))
    storage = resting._ef_memory.storage
    before = storage.array, storage.version
    for name in ("a.pt", "a.safetensors"):
        ef.save({"x": resting}, tmp_path / name)
        assert storage.array is before[0] and storage.version == before[1]
        loaded = ef.load(tmp_path / name)["x"]
        assert loaded._ef_memory is loaded._ef_memory.storage and not loaded._ef_memory.exported
        assert loaded.is_contiguous() and ef.equal(loaded, resting)


def test_attributes():
    for writer, reader in ((ef, torch), (torch, ef)):
        tensors = [writer.ones(1), writer.nn.Parameter(writer.ones(1))]
        tensors[0].note = tensors[1].note = "kept"
        assert [each.note for each in passed(tensors, writer, reader)] == ["kept", "kept"]


def make_run(T, optimizer, scheduler):
    nn = T.nn
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    options = {"momentum": 0.9} if optimizer == "SGD" else {}
    optimizer = getattr(T.optim, optimizer)(model.parameters(), lr=0.02, weight_decay=0.01, **options)
    return [model, optimizer, getattr(T.optim.lr_scheduler, scheduler)(optimizer, **SCHEDULERS[scheduler])]


def train(T, run, steps):
    model, optimizer, scheduler = run
    inputs, losses = T.tensor(np.random.default_rng(0).standard_normal((16, 4), np.float32)), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(inputs) - inputs[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step(*([loss.item()] if "Plateau" in type(scheduler).__name__ else []))
        losses.append(loss.item())
    return losses


SCHEDULERS = {
    "StepLR": {"step_size": 2},
    "MultiStepLR": {"milestones": [2, 5]},
    "ExponentialLR": {"gamma": 0.8},
    "LinearLR": {},
    "CosineAnnealingLR": {"T_max": 6},
    "CosineAnnealingWarmRestarts": {"T_0": 2},
    "OneCycleLR": {"max_lr": 0.1, "total_steps": 10},
    "CyclicLR": {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2},
    "ReduceLROnPlateau": {"patience": 1, "threshold": 0.9},
    "LambdaLR": {"lr_lambda": lambda step: 1 / (1 + step)},
}
OPTIMIZERS = ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "ASGD"]


@PAIRS
@pytest.mark.parametrize(
    ("optimizer", "scheduler"),
    [*((each, "StepLR") for each in OPTIMIZERS), *(("SGD", each) for each in SCHEDULERS)],
)
def test_training_resumes_with_the_same_losses(writer, reader, optimizer, scheduler):
    writer.manual_seed(0)
    first, second = make_run(writer, optimizer, scheduler), make_run(reader, optimizer, scheduler)
    train(writer, first, 3)
    for part, state in zip(second, passed([part.state_dict() for part in first], writer, reader)):
        part.load_state_dict(state)
    assert train(reader, second, 4) == pytest.approx(train(writer, first, 4), rel=1e-3)


def test_a_resumed_run_repeats_an_unbroken_one_exactly():
    def start():
        run = make_run(ef, "Adam", "StepLR")
        run[0].insert(3, ef.nn.Dropout(0.5))
        return run

    first, own = start(), ef.Generator().manual_seed(5)
    train(ef, first, 3)
    ef.rand(3, generator=own)
    data = saved([[part.state_dict() for part in first], ef.get_rng_state(), own.get_state()])
    expected = train(ef, first, 3), ef.rand(3, generator=own).tolist()
    second = start()
    states, default_state, own_state = ef.load(io.BytesIO(data))
    for part, state in zip(second, states):
        part.load_state_dict(state)
    ef.set_rng_state(default_state)
    assert (train(ef, second, 3), ef.rand(3, generator=own.set_state(own_state)).tolist()) == expected


def doubled(module, args, kwargs, output):
    return 2 * output


def hooked(nn):
    layer = nn.Linear(4, 2)
    layer.register_forward_hook(doubled, with_kwargs=True)
    return layer


MODELS = {
    "convolutional": lambda nn: nn.Sequential(
        nn.Conv1d(4, 6, 3, padding=1, padding_mode="reflect"), nn.BatchNorm1d(6), nn.ReLU(True),
        nn.ConvTranspose1d(6, 4, 2), nn.GroupNorm(2, 4), nn.MaxPool1d(2), nn.AvgPool1d(1), nn.Dropout(),
        nn.AdaptiveAvgPool1d(2), nn.Flatten(), nn.Identity(), nn.LayerNorm(8), nn.GELU("tanh"), nn.Softmax(1),
    ),
    "lstm": lambda nn: nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3),
    "gru": lambda nn: nn.GRU(4, 5, bias=False),
    "rnn": lambda nn: nn.RNN(4, 5, nonlinearity="relu"),
    "encoder": lambda nn: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2),
    "gelu": lambda nn: nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"),
    "weight_norm": lambda nn: nn.utils.weight_norm(nn.Linear(4, 3)),
    "spectral_norm": lambda nn: nn.utils.spectral_norm(nn.Linear(4, 3)),
    "hooked": hooked,
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@PAIRS
@FORMATS
@pytest.mark.parametrize("name", MODELS)
def test_whole_modules(name, writer, reader, zipped):
    def output(T, model):
        result = model(T.arange(32.0).view(2, 4, 4).sin())
        return (result[0] if isinstance(result, tuple) else result).detach().numpy()

    writer.manual_seed(0)
    model = MODELS[name](writer.nn).eval()
    loaded = passed(model, writer, reader, zipped, weights_only=False)
    assert isinstance(loaded, reader.nn.Module) and list(loaded.state_dict()) == list(model.state_dict())
    np.testing.assert_allclose(output(reader, loaded), output(writer, model), rtol=1e-4, atol=1e-5)
    if reader is ef:
        np.testing.assert_array_equal(output(ef, copy.deepcopy(loaded)), output(ef, loaded))
    assert b"eagerflow" not in saved(model, writer)


def some_layer(T, name):
    for arguments in ((), (2,), (2, 2), (2, 2, 2), (1, (2, 2))):
        with contextlib.suppress(Exception):
            return getattr(T.nn, name)(*((4, 2, 1, 1, 8) if name == "Transformer" else arguments))


@pytest.mark.filterwarnings("ignore")
def test_every_layer_is_saved_by_public_names_and_finds_its_attributes_in_pytorchs_pickle():
    names = [
        name
        for name, each in vars(ef.nn).items()
        if isinstance(each, type) and issubclass(each, ef.nn.Module)
    ]
    layers = {name: layer for name in names if (layer := some_layer(ef, name)) is not None}
    assert len(layers) > 100
    for name, layer in layers.items():
        assert b"eagerflow" not in saved(layer), name
        assert repr(passed(layer, weights_only=False)) == repr(layer)
        if not name.startswith("Lazy") and (theirs := some_layer(torch, name)) is not None:
            loaded = passed(theirs, torch, weights_only=False)
            assert [each for each in vars(layer) if not hasattr(loaded, each)] == [], name


def test_a_whole_module_keeps_ties_and_its_optimizer_and_can_be_allowed():
    model = ef.nn.Sequential(ef.nn.Linear(2, 2), ef.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    pair = model, ef.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(pickle.UnpicklingError, match="torch.nn.Sequential.*weights_only=False"):
        passed(pair)
    with safe_globals([ef.nn.Sequential, ef.nn.Linear, ef.optim.SGD]):
        loaded, optimizer = passed(pair)
        assert type(passed(torch.nn.Linear(1, 1), torch)) is ef.nn.Linear
    assert loaded[0].weight is loaded[1].weight is optimizer.param_groups[0]["params"][0]
    assert ef.serialization.get_safe_globals() == []


def rezipped(data, edit=lambda name, record: record, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, edit(name.partition("/")[2], old.read(name)))
    return io.BytesIO(file.getvalue())


def test_deflated_and_big_endian_archives():
    data = saved(ef.tensor([1.0, 2.0]))
    assert ef.load(rezipped(data, compression=zipfile.ZIP_DEFLATED)).tolist() == [1, 2]
    swapped = {"byteorder": b"big", "data/0": np.array([1, 2], ">f4").tobytes()}
    assert ef.load(rezipped(data, swapped.get)).tolist() == [1, 2]


def test_map_location():
    def from_gpu(**options):
        edit = lambda name, record: record.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:7")  # noqa: E731
        return ef.load(rezipped(saved(ef.ones(2)), edit), **options)

    for where in ("cpu", ef.device("cpu"), {"cuda:7": "cpu"}, lambda storage, saved_on: storage):
        assert from_gpu(map_location=where).tolist() == [1, 1]
    for where in (None, {"cuda:1": "cpu"}, lambda storage, saved_on: None):
        with pytest.raises(RuntimeError, match="cuda:7.*map_location='cpu'"):
            from_gpu(map_location=where)
    with pytest.raises(TypeError, match="map_location"):
        from_gpu(map_location=0)


@pytest.mark.parametrize(("writer", "name"), [(ef, "a.pt"), (torch, "a.pt"), (ef, "a.safetensors")])
def test_mmap_allocates_nothing_and_never_writes_the_file(tmp_path, writer, name):
    path = tmp_path / name
    writer.save({"small": writer.ones(3, dtype=writer.uint8), "x": writer.ones(1 << 20)}, path)
    before = ef.memory_stats()["allocated_bytes"]
    mapped = ef.load(path, mmap=True)["x"]
    assert ef.memory_stats()["allocated_bytes"] <= before
    mapped[0] = 5
    assert ef.load(path)["x"][0] == 1
    ef.save({"x": mapped}, path)
    assert mapped.sum() == ef.load(path)["x"].sum() == (1 << 20) + 4
    if name == "a.pt":
        assert torch.load(path, mmap=True)["x"][0] == 5


def test_safetensors_is_told_by_content(tmp_path):
    ours, theirs = every_dtype(ef), every_dtype(torch)
    for tensors, T in ((ours, ef), (theirs, torch)):
        del tensors["complex128"]
        tensors.update(scalar=T.tensor(2.0), empty=T.zeros(0, 2))
    expected = {name: facts(tensor) for name, tensor in theirs.items()}
    ef.save(ours, tmp_path / "a.safetensors")
    safetensors.torch.save_file(theirs, tmp_path / "b.bin")
    for loaded in (
        safetensors.torch.load_file(tmp_path / "a.safetensors"),
        ef.load(tmp_path / "b.bin"),
        ef.load(io.BytesIO((tmp_path / "b.bin").read_bytes())),
    ):
        assert {name: facts(tensor) for name, tensor in loaded.items()} == expected
    with pytest.raises(ValueError, match="'epoch'.*another extension"):
        ef.save({"epoch": 3}, tmp_path / "a.safetensors")


class Dribble(io.RawIOBase):
    """Cannot seek, and moves a few bytes a call."""

    def __init__(self, data=b""):
        self.data = bytearray(data)

    def write(self, data):
        self.data += data[:7]
        return len(data[:7])

    def readinto(self, buffer):
        count = min(len(buffer), len(self.data), 7)
        buffer[:count] = self.data[:count]
        del self.data[:count]
        return count


def test_kinds_of_file_object(tmp_path):
    value, stream = ef.arange(5), Dribble()
    ef.save(value, stream)
    assert ef.equal(ef.load(stream), value)
    for opener, mode in ((gzip.open, "wb"), (open, "ab")):
        path = tmp_path / mode
        with opener(path, mode) as file:
            ef.save(value, file)
        with opener(path, "rb") as file:
            assert ef.equal(ef.load(file), value)
    file = io.BytesIO(b"head" + saved(1, zipped=False) + saved(value, zipped=False) + saved(value))
    file.seek(4)
    assert ef.load(file) == 1 and ef.equal(ef.load(file), value) and ef.equal(ef.load(file), value)


def test_what_eagerflow_lacks_is_named():
    for value, message in (
        (torch.empty(2, dtype=torch.float4_e2m1fn_x2), "float4_e2m1fn_x2"),
        (torch.ones(2).untyped_storage(), "bare storage"),
    ):
        for weights_only in (True, False):
            with pytest.raises(CheckpointError, match=message):
                passed(value, torch, weights_only=weights_only)


def test_needs_no_pytorch_and_loads_on_first_use(tmp_path):
    torch.save(torch.nn.Linear(2, 3), tmp_path / "a.pt")
    program = (
        "import sys; sys.modules['torch'] = None; import eagerflow as ef;"
        "assert 'eagerflow.serialization' not in sys.modules;"
        "ef.save(ef.load(sys.argv[1], weights_only=False).state_dict(), sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.pt"], check=True)
    assert torch.load(tmp_path / "a.pt")["weight"].shape == (3, 2)


UNDER_THE_LAUNCHER = """
import sys, torch, safetensors, safetensors.torch as st
source, target = sys.argv[1:]
tensors = st.load_file(source)
assert type(tensors["float32"]).__module__ == "eagerflow"
for other in (st.load_file(source, backend="pread"), st.load(st.save(tensors))):
    assert all(torch.equal(other[name], tensors[name]) for name in tensors)
with safetensors.safe_open(source, "pt") as file:
    assert torch.equal(file.get_slice("float32")[:, 1:], file.get_tensor("float32")[:, 1:])
tied = [torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)) for _ in range(2)]
for model in tied:
    model[1].weight = model[0].weight
st.save_model(tied[0], target)
st.load_model(tied[1], target)
assert torch.equal(tied[0][1].weight, tied[1][1].weight)
resting = torch.nn.functional.conv2d(torch.randn(2, 16, 9, 9), torch.randn(16, 16, 3, 3))
assert torch.equal(st.load(st.save({"x": resting}))["x"], resting)
torch.save({"version": torch.__version__}, target)
assert torch.load(target) == {"version": str(torch.__version__)}
st.save_file(tensors, target)
"""


@pytest.mark.parametrize("shift", [0, 3])
def test_the_safetensors_package_under_the_launcher(tmp_path, shift):
    tensors = every_dtype(torch) | {"empty": torch.zeros(0, 2), "scalar": torch.tensor(1.0)}
    del tensors["complex128"], tensors["float8_e8m0fnu"]  # the package's `load` has no name for these
    script, source, target = (tmp_path / name for name in ("script.py", "source", "target"))
    script.write_text(UNDER_THE_LAUNCHER)
    data = safetensors.torch.save(tensors)
    length = int.from_bytes(data[:8], "little")
    header = data[8 : 8 + length] + b" " * shift  # older writers did not pad it to a multiple of 8
    source.write_bytes(len(header).to_bytes(8, "little") + header + data[8 + length :])
    subprocess.run([sys.executable, "-m", "eagerflow", "run", script, source, target], check=True)
    loaded = safetensors.torch.load_file(target)
    assert all(facts(loaded[name]) == facts(tensor) for name, tensor in tensors.items())


@pytest.mark.parametrize("T", [ef, torch])
def test_raw_bytes(T, tmp_path):
    data = bytearray(np.arange(4, dtype=np.int16).tobytes())
    T.frombuffer(data, dtype=T.int16, count=2, offset=2).add_(5)
    assert T.asarray(data, dtype=T.int16).tolist() == [0, 6, 7, 3]
    array = np.zeros(2)
    T.asarray(array, copy=False).add_(1)
    T.asarray(array, copy=True).add_(1)
    assert array.tolist() == [1, 1] and T.asarray([1.0], requires_grad=True).requires_grad
    with pytest.raises(ValueError):
        T.asarray(array, dtype=T.float32, copy=False)
    base = T.arange(6, dtype=T.int16)
    storage = base[2:].untyped_storage()
    assert (storage.nbytes(), storage.data_ptr(), storage[2]) == (12, base.data_ptr(), 1)
    (tmp_path / "raw").write_bytes(data)
    mapped = T.UntypedStorage.from_file(str(tmp_path / "raw"), shared=False, nbytes=8)
    assert T.asarray(mapped[2:6], dtype=T.int16).add_(1).tolist() == [7, 8]
    assert (tmp_path / "raw").read_bytes() == data
    odd = T.asarray(storage[1:5], dtype=T.uint8).view(T.int16)
    assert odd.tolist() == [256, 512] and odd.untyped_storage().nbytes() == 4
    odd.fill_(0x0700)
    assert base.tolist() == [0, 7, 7, 3, 4, 5]


@pytest.mark.parametrize("wide_from", [0, 3000, 1 << 31])
def test_other_readers_take_the_zip_archive_with_or_without_64_bit_fields(monkeypatch, wide_from):
    monkeypatch.setattr("eagerflow.serialization._zip._ZIP64_FROM", wide_from)
    ef.save([ef.arange(size) for size in (5, 900, 0, 7)], file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        assert archive.testzip() is None
    for T in (ef, torch):
        loaded = T.load(io.BytesIO(file.getvalue()))
        assert [each.tolist() for each in loaded] == [list(range(size)) for size in (5, 900, 0, 7)]
