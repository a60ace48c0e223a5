import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.nn import functional as F


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("index", [5, -1, 2**40])
def test_a_bad_index_is_named(backend, index):
    with only_backends(backend), pytest.raises(IndexError, match=f"index {index} is out of range .* 5 rows"):
        nn.Embedding(5, 3)(ef.tensor([[0, 1], [index, 2]]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Embedding(5, 3)(ef.ones(2)), RuntimeError, "int64 or int32"),
        (lambda: nn.Embedding(5, 3)([1]), TypeError, "must be a Tensor"),
        (lambda: nn.Embedding(0, 3)(ef.tensor([0])), IndexError, "no rows"),
        (lambda: nn.Embedding(5, 3, padding_idx=5), AssertionError, "padding_idx"),
        (lambda: F.embedding(ef.tensor([0]), ef.ones(3)), RuntimeError, "2-D"),
        (lambda: nn.Embedding.from_pretrained(ef.ones(3)), ValueError, "2-D"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_padding_row_is_zero_and_has_no_gradient_of_any_order():
    layer = nn.Embedding(4, 2, padding_idx=-1, dtype=ef.float64)
    assert repr(layer) == "Embedding(4, 2, padding_idx=3)"
    assert not layer.weight[3].any()
    (first,) = ef.autograd.grad(layer(ef.tensor([3, 1, 1])).square().sum(), layer.weight, create_graph=True)
    (second,) = ef.autograd.grad(first.sum(), layer.weight)
    assert second.tolist() == [[0, 0], [4, 4], [0, 0], [0, 0]]


def test_from_pretrained_shares_and_freezes():
    table = ef.ones(4, 2)
    layer = nn.Embedding.from_pretrained(table, padding_idx=0)
    assert layer.weight.data_ptr() == table.data_ptr() and not layer.weight.requires_grad
    assert layer(ef.tensor([0])).tolist() == [[1, 1]]
    assert nn.Embedding.from_pretrained(table, freeze=False).weight.requires_grad


def test_a_scope_shares_the_table_and_leaves_it_alone():
    scope = nn.ParameterScope()
    with scope:
        first = nn.Embedding(4, 2, padding_idx=0)
    nn.init.ones_(first.weight)
    with scope:
        second = nn.Embedding(4, 2, padding_idx=0)
    assert second.weight is first.weight and (first.weight == 1).all()
