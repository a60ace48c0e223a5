"""Sparse tensors in files, pickles, copies and modules."""

import copy
import io
import pickle

import pytest
import torch

import eagerflow as ef
from eagerflow.serialization import CheckpointError
from tests.serialization.test_round_trips import passed, saved
from tests.sparse.forms import LAYOUTS, matrix, parts

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Validating sparse")


@pytest.mark.parametrize(("writer", "reader"), [(ef, ef), (ef, torch), (torch, ef)])
@pytest.mark.parametrize("form", [each for each in LAYOUTS if each != "unsorted"])
def test_files_move_either_way(form, writer, reader):
    for batch, dense, zipped in (((), (), True), ((2,), (3,), True), ((), (), False)):
        made = matrix(writer, form, None, batch, dense)
        made.label = "edges"
        values = [made, made.detach().float() * 0, writer.nn.Parameter(made.detach())]
        loaded = passed(values, writer, reader, zipped)
        assert list(map(parts, loaded)) == list(map(parts, values))
        assert loaded[0].label == "edges"
        assert isinstance(loaded[2], reader.nn.Parameter) and loaded[2].requires_grad


@pytest.mark.parametrize("form", LAYOUTS)
def test_a_copy_is_a_leaf_of_its_own(form, tmp_path):
    made = matrix(ef, form).requires_grad_()
    ef.save(made, tmp_path / "a.pt")
    for again in (
        copy.deepcopy(made),
        pickle.loads(pickle.dumps(made)),
        ef.load(tmp_path / "a.pt", mmap=True),
    ):
        assert parts(again) == parts(made) and again.is_leaf and again.requires_grad
        again.detach().mul_(2)
        assert parts(made) == parts(matrix(ef, form))
    hollow = ef.load(tmp_path / "a.pt", "meta")
    assert (hollow.is_meta, hollow.shape, hollow.layout) == (True, made.shape, made.layout)


def test_a_module_converts_and_loads_its_sparse_tensors():
    def holder(first, second):
        module = ef.nn.Module()
        module.weight = ef.nn.Parameter(first)
        module.register_buffer("edges", second)
        return module

    source = holder(matrix(ef, "csr"), matrix(ef, "uncoalesced"))
    target = holder(ef.zeros(4, 6, layout=ef.sparse_csr), ef.eye(4, 6).to_sparse()).double()
    target.load_state_dict(passed(source.state_dict()))
    for each in (target, passed(source, weights_only=False), copy.deepcopy(source)):
        assert [parts(each.weight), parts(each.edges)] == [parts(source.weight), parts(source.edges)]
        assert isinstance(each.weight, ef.nn.Parameter)


class Written:
    """Pickles as a sparse tensor of any parts."""

    def __init__(self, layout, *parts):
        self.arguments = layout, parts

    def __reduce__(self):
        return torch._utils._rebuild_sparse_tensor, self.arguments


def test_a_file_from_before_the_flag_was_saved():
    old = Written(torch.sparse_coo, torch.tensor([[1, 1]]), torch.ones(2), torch.Size([3]))
    assert passed(old, torch).to_dense().tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("layout", "indices", "size", "cause"),
    [
        (torch.sparse_coo, [[[0, 3]]], (3,), "out of range"),
        (torch.sparse_coo, [[[0, -1]]], (3,), "out of range"),
        (torch.sparse_coo, [[[0, 1, 2]]], (3,), "n values"),
        (torch.sparse_coo, [[[0, 1]]], (-3,), "whole numbers"),
        (torch.sparse_csr, [[0, 9, 2], [0, 1]], (2, 2), "never fall"),
        (torch.sparse_csr, [[0, 1, 2], [0, 2]], (2, 2), "must lie in"),
        (torch.strided, [[0, 1, 2], [0, 1]], (2, 2), "compressed layout"),
    ],
)
def test_bad_indices_in_a_file_raise(layout, indices, size, cause):
    with pytest.raises(CheckpointError, match=cause):
        passed(Written(layout, *map(torch.tensor, indices), torch.ones(2), size), torch)


def test_a_small_file_cannot_ask_for_vast_indices():
    vast = torch.zeros(1, 1).long().expand(1, 1 << 40), torch.ones(1).expand(1 << 40)
    with pytest.raises(CheckpointError, match="far more entries"):
        ef.load(io.BytesIO(saved(Written(torch.sparse_coo, *vast, (3,)), torch)))


def test_a_false_claim_to_be_coalesced_changes_no_result():
    lying = Written(torch.sparse_coo, torch.tensor([[1, 0, 1]]), torch.ones(3), (2,), True)
    assert passed(lying, torch).square().to_dense().tolist() == [1, 4]


def test_safetensors_says_that_it_cannot_hold_one(tmp_path):
    with pytest.raises(ValueError, match="'edges', a sparse tensor"):
        ef.save({"edges": matrix(ef, "coo")}, tmp_path / "a.safetensors")
    assert not list(tmp_path.iterdir())
