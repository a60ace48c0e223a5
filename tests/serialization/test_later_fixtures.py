"""Sparse tensors and recorded models that were saved must open for ever: never change or remove a file."""

import pickle
from pathlib import Path

import pytest

import eagerflow as ef
from eagerflow import nn
from tests.sparse.forms import LAYOUTS, matrix, parts

FIXTURES = Path(__file__).with_name("later_fixtures")
SAVED_LAYOUTS = [each for each in LAYOUTS if each != "unsorted"]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.Linear(4, 3)
        for parameter in self.parameters():
            parameter.data = wave(*parameter.shape)

    def forward(self, x, scale):
        hidden = self.norm(self.conv(x)).relu()[..., 1:].transpose(1, 2)
        return {"scores": self.head(hidden).reshape(x.shape[0], -1).softmax(-1) * scale + ef.ones(1)}


def wave(*shape):
    return ef.arange(ef.Size(shape).numel()).view(shape).sin()


@pytest.mark.parametrize("name", ["sparse.pt", "sparse.pickle"])
def test_sparse_tensors(name):
    file = FIXTURES / name
    saved = pickle.loads(file.read_bytes()) if "pickle" in name else ef.load(file)
    assert list(saved) == SAVED_LAYOUTS
    for form, tensor in saved.items():
        assert parts(tensor) == parts(matrix(ef, form, wave(*tensor._values().shape)))


@pytest.mark.parametrize(
    "load",
    [lambda: ef.jit.load(FIXTURES / "traced.pt"), lambda: ef.export.load(FIXTURES / "exported.pt2").module()],
    ids=["traced", "exported"],
)
def test_recorded_models(load):
    inputs = wave(3, 2, 5), wave(1) + 2
    ef.testing.assert_close(load()(*inputs), Model().eval()(*inputs))
