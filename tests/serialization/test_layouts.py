"""Views of every shape keep their values and their sharing, in memory that stays small."""

import io
import random
import tracemalloc
import zipfile

import pytest
import safetensors.torch
import torch

import eagerflow as ef
from eagerflow.serialization import CheckpointError, _records, _windows

FORMATS = [("a.pt", True), ("a.pt", False), ("a.safetensors", True)]


def some_view(view, generator):
    for _ in range(generator.randint(1, 4)):
        dim = generator.randrange(view.ndim)
        size = view.shape[dim]
        start, step = generator.randrange(size), generator.randint(1, 4)
        view = generator.choice(
            [
                view[(slice(None),) * dim + (slice(start, None, step),)],
                view.narrow(dim, start, 1),
                view.transpose(0, dim),
                view.unsqueeze(dim).expand(*view.shape[:dim], 2, *view.shape[dim:]),
                view.unfold(dim, min(size, 3), step),
                view.unfold(dim, min(size, 5), step)[..., ::2],
                view.view(ef.int16) if view.stride(-1) == 1 else view,
            ]
        )
    return view


def test_random_views(monkeypatch, tmp_path):
    monkeypatch.setattr(_windows, "_LEAST_STRETCH", 48)
    monkeypatch.setattr(_records, "_GAP_BYTES", 8)
    generator = random.Random(0)
    for _ in range(300):
        base = ef.arange(1, 211, dtype=ef.int32).view(5, 6, 7) * 65537
        views = {name: some_view(base, generator) for name in "abc"}
        with open(tmp_path / "a.safetensors", "wb") as file:
            ef.save(views, file)
        ef.save(views, file := io.BytesIO())
        loaded = ef.load(io.BytesIO(file.getvalue()))
        for others in (
            safetensors.torch.load((tmp_path / "a.safetensors").read_bytes()),
            torch.load(io.BytesIO(file.getvalue())),
            loaded,
        ):
            assert all(others[name].tolist() == views[name].tolist() for name in views)
        for name, view in views.items():
            place = tuple(generator.randrange(size) for size in view.shape)
            view[place] = loaded[name][place] = -7
            assert all(loaded[name].tolist() == views[name].tolist() for name in views)


VIEWS = {
    "disjoint": lambda t: [t[:, :60], t[:, -1]],
    "disjoint in two dtypes": lambda t: [t[:, :60], t.view(ef.uint8)[:, -1]],
    "overlapping": lambda t: [t[:, :30], t[:, 20:40]],
    "crossing": lambda t: [t[7], t[:, 5]],
    "whole": lambda t: [t],
    "transposed": lambda t: [t.T],
    "expanded": lambda t: [t[0].expand(t.shape)],
    "unfolded": lambda t: [t[:, 0].unfold(0, 64, 1)],
    "columns": lambda t: t.unbind(1)[::2],
}


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "zipped"), FORMATS)
@pytest.mark.parametrize("kind", VIEWS)
def test_saving_and_loading_stream(monkeypatch, tmp_path, kind, name, zipped):
    monkeypatch.setattr(_windows, "_LEAST_STRETCH", 1 << 16)
    base = ef.arange(64.0 * 20_000).view(-1, 64)
    views = {str(index): view for index, view in enumerate(VIEWS[kind](base))}
    save = ef.save
    with open(tmp_path / name, "wb") as file:
        assert peak_of(lambda: save(views, file, _use_new_zipfile_serialization=zipped))[1] < base.nbytes / 4
    with open(tmp_path / name, "rb") as file:
        loaded, peak = peak_of(lambda: ef.load(file))
    assert peak < (tmp_path / name).stat().st_size + base.nbytes / 4
    assert list(loaded) == list(views) and all(ef.equal(loaded[key], views[key]) for key in views)


def test_an_unfolded_tensor_costs_only_its_distinct_elements():
    signal = ef.arange(2_000_000.0).view(-1, 2)[:, 0]
    ef.save(signal.unfold(0, 500_000, 1), file := io.BytesIO())
    assert len(file.getvalue()) < signal.nbytes + 2000
    assert ef.load(io.BytesIO(file.getvalue()))[1234, -1] == signal[501_233]


def test_a_deflated_record_inflates_into_place():
    values = ef.arange(4_000_000) // 1000
    ef.save(values, stored := io.BytesIO())
    with zipfile.ZipFile(stored) as old, zipfile.ZipFile(file := io.BytesIO(), "w", 8, True, 1) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    loaded, peak = peak_of(lambda: ef.load(io.BytesIO(file.getvalue())))
    assert ef.equal(loaded, values) and peak < 1.25 * values.nbytes


@pytest.mark.parametrize(
    ("offsets", "size"), [("[4,8]", 8), ("[0,8]", 8), ("[0,4]", 5), ("[-4,0]", 0), ("[0,4]", 3), ("null", 4)]
)
def test_safetensors_offsets_must_cover_the_data_exactly(offsets, size):
    header = b'{"a":{"dtype":"F32","shape":[1],"data_offsets":%s}}' % offsets.encode()
    with pytest.raises(CheckpointError, match="damaged"):
        ef.load(io.BytesIO(len(header).to_bytes(8, "little") + header + bytes(size)))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("writer", [ef, torch])
def test_a_load_seldom_goes_back_in_its_file(writer, zipped):
    class Counting(io.BytesIO):
        rewinds = 0

        def seek(self, position, whence=0):
            before = self.tell()
            self.rewinds += super().seek(position, whence) < before
            return self.tell()

    tensors = [*writer.ones(30, 2).unbind(), *(writer.ones(2) for _ in range(30))]
    random.Random(0).shuffle(tensors)
    writer.save(tensors, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    assert len(ef.load(file := Counting(file.getvalue()))) == 60 and file.rewinds < 15
