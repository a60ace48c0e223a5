"""Damaged, mistaken and hostile files get a quick error that names the cause."""

import collections
import io
import pickle
import random
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import serialization
from eagerflow.serialization import CheckpointError


def sample():
    base = ef.arange(12.0).view(3, 4)
    return {
        "model": collections.OrderedDict(weight=ef.nn.Parameter(base), column=base[:, 1], steps=ef.tensor(3)),
        "extra": [np.arange(3), np.float32(2), {1, 2}, ef.Size([2]), ef.float16, b"ab", ("key", 1.5)],
    }


def saved(value, zipped=True, protocol=2):
    file = io.BytesIO()
    ef.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def records_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(records):
    """An archive with sound checksums, so that damage gets as far as the unpickler."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records.items():
            archive.writestr(f"archive/{name}", data)
    return file.getvalue()


def load(data, **options):
    return ef.load(io.BytesIO(data), **options)


@pytest.fixture
def files(tmp_path):
    ef.save(sample()["model"], tmp_path / "a.safetensors")
    return saved(sample()), saved(sample(), zipped=False), (tmp_path / "a.safetensors").read_bytes()


@pytest.fixture
def little_memory():
    ef.reset_peak_memory_stats()
    before = ef.memory_stats()["peak_allocated_bytes"]
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + ef.memory_stats()["peak_allocated_bytes"] - before < 32 << 20


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html></html>", "HTML"),
        (b'{"error": "not found"}', "JSON"),
        (pickle.dumps(list(range(20))), "plain pickle"),
        (bytes(100), "no checkpoint"),
        (zipped({"notes.txt": b""}), "no data.pkl"),
        (zipped({"data.pkl": b"N.", "constants.pkl": b""}), "TorchScript"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("mmap", [False, True])
def test_other_things_in_a_checkpoints_place(tmp_path, data, cause, mmap):
    (tmp_path / "model.pt").write_bytes(data)
    with pytest.raises(CheckpointError, match=f"model.pt: .*{cause}"):
        ef.load(tmp_path / "model.pt", mmap=mmap)


def test_every_truncation_is_noticed(files):
    for data in files:
        for size in range(1, len(data), 3):
            with pytest.raises(CheckpointError, match="truncated"):
                load(data[:size])


@pytest.mark.parametrize("mmap", [False, True])
def test_a_flipped_bit_fails_the_checksum(tmp_path, mmap):
    data = bytearray(saved(ef.zeros(700_000)))
    data[-1000] ^= 1
    (tmp_path / "a.pt").write_bytes(data)
    with pytest.raises(CheckpointError, match="'data/0' fails its CRC"):
        ef.load(tmp_path / "a.pt", mmap=mmap)


def pushed(value):
    return pickle.dumps(value, 2)[2:-1]


@pytest.mark.parametrize(
    ("count", "offset", "shape", "strides", "cause"),
    [
        (4, 0, (5,), (1,), "outside"),
        (4, 1, (4,), (1,), "outside"),
        (4, 0, (2, 2), (2**40, 1), "outside"),
        (4, 0, (1,), (2**62,), "outside"),
        (4, 3, (4,), (-1,), "strides must"),
        (4, -1, (1,), (1,), "offset must"),
        (4, 0, (2.0,), (1,), "sizes must"),
        (4, 0, (2, 2), (1,), "sizes .* and strides"),
        (2**40, 0, (2**40,), (1,), "needs .* bytes, but has 16"),
    ],
)
@pytest.mark.parametrize("weights_only", [True, False])
def test_geometry_must_lie_inside_the_data(little_memory, count, offset, shape, strides, cause, weights_only):
    storage = (
        b"(" + pushed("storage") + b"ctorch\nFloatStorage\n" + pushed("0") + pushed("cpu") + pushed(count)
    )
    geometry = b"".join(map(pushed, (offset, shape, strides)))
    program = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"tQ" + geometry + b"\x89NtR."
    with pytest.raises(CheckpointError, match=cause):
        load(zipped({"data.pkl": program, "data/0": bytes(16)}), weights_only=weights_only)


CALLS = []


def note(value):
    CALLS.append(value)


class Noisy:
    def __reduce__(self):
        return note, ("ran",)


@pytest.mark.parametrize("is_zip", [True, False])
def test_no_code_runs_unless_allowed(is_zip):
    CALLS.clear()
    data = saved([ef.ones(1), Noisy()], is_zip)
    with pytest.raises(pickle.UnpicklingError, match="test_damage.note.*safe_globals"):
        load(data)
    assert serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)) == [f"{__name__}.note"]
    assert not CALLS
    serialization.add_safe_globals([note])
    load(data)
    serialization.clear_safe_globals()
    with serialization.safe_globals([(CALLS.extend, f"{__name__}.note")]):
        load(data)
    load(data, weights_only=False)
    load(data, pickle_module=pickle)
    assert CALLS == ["ran", "r", "a", "n", "ran", "ran"]
    with pytest.raises(CheckpointError):
        load(data)


HUGE = pushed(2**40)
PROGRAMS = {
    "another function of the library": b"ctorch\nsave\n.",
    "a dotted name": b"\x80\x04ctorch\nTensor.__init__\n.",
    "a private module": b"ceagerflow._core.pool\naddress\n.",
    "a huge bytearray": b"c__builtin__\nbytearray\n" + HUGE + b"\x85R.",
    "a huge tensor": b"ctorch\nTensor\n" + HUGE + b"\x85R.",
    "a huge array": b"cnumpy\nndarray\n" + HUGE + b"\x85\x81.",
    "a set of a huge range": b"c__builtin__\nset\nc__builtin__\nrange\n" + HUGE + b"\x85R\x85R.",
    "huge bytes": b"\x8e" + (2**40).to_bytes(8, "little"),
    "a huge counted bytearray": b"\x96" + (2**40).to_bytes(8, "little"),
    "a huge frame": b"\x80\x04\x95" + (2**40).to_bytes(8, "little"),
    "altering a class": b"ctorch\nSize\nN}" + pushed("numel") + b"Ns\x86b.",
    "altering a dtype": b"ctorch\nfloat32\nN}" + pushed("itemsize") + b"K\x01s\x86b.",
    "replacing a method": b"ccollections\nOrderedDict\n)R}" + pushed("items") + b"Nsb.",
    "a deep key": b"})" + b"\x85" * 5000 + b"Ns.",
    "a key that doubles": b"})" + b"2\x86" * 60 + b"Ns.",
    "an old opcode": b"(icollections\nOrderedDict\n.",
    "pointers from bytes": b"cnumpy.core.multiarray\nscalar\n"
    + pushed(np.dtype("O"))
    + pushed(b"1" * 8)
    + b"\x86R.",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_hostile_pickles(little_memory, name):
    with pytest.raises(CheckpointError):
        load(zipped({"data.pkl": PROGRAMS[name]}))


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        at, other = generator.randrange(len(data)), generator.randrange(len(data))
        data[at : at + generator.choice([1, 1, 1, 0, 4])] = generator.choice(
            [generator.randbytes(1), generator.randbytes(4), b"\xff" * 4, b"\0", data[other : other + 8]]
        )
    return bytes(data)


def read_all(value):
    if isinstance(value, ef.Tensor) and value.numel() < 1000:
        return value.tolist()
    if isinstance(value, dict):
        return {key: read_all(each) for key, each in value.items()}
    return repr(value)


def fuzz(files, rounds, seed):
    generator, expected = random.Random(seed), read_all(sample())
    records = [records_of(saved(sample(), protocol=protocol)) for protocol in (2, 5)]
    refused = 0
    for _ in range(rounds):
        inner = [zipped({**each, "data.pkl": mutated(each["data.pkl"], generator)}) for each in records]
        for index, data in enumerate([*(mutated(data, generator) for data in files), *inner]):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    loaded = load(data)
            except CheckpointError:
                refused += 1
            else:
                assert read_all(loaded) == expected or index > 0  # only the zip format has checksums
    return refused


def test_fuzzed_files_load_or_raise_a_checkpoint_error(files):
    assert fuzz(files, rounds=300, seed=0) > 900


def test_mistaken_arguments(tmp_path):
    path = tmp_path / "a.pt"
    ef.save(1, path)
    with pytest.raises(FileNotFoundError):
        ef.load(tmp_path / "absent.pt")
    with pytest.raises(AttributeError, match="BytesIO"):
        ef.load(path.read_bytes())
    with open(path) as text, pytest.raises(TypeError, match="'rb'"):
        ef.load(text)
    with open(path, "rb") as file, pytest.raises(ValueError, match="needs a path"):
        ef.load(file, mmap=True)
    with pytest.raises(TypeError, match="weight_only"):
        ef.load(path, weight_only=True)
    with pytest.raises(AttributeError, match="expected a path"):
        ef.save(path, {})
