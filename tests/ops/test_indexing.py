"""Indexing and joining: what the op table cannot say."""

import random

import numpy as np
import pytest
import torch

import eagerflow as ef
import eagerflow.nn.functional as F

ANY_PART = [
    0, -1, 2, None, ..., True, False, slice(None), slice(1, None), slice(None, None, 2), slice(2, 1),
    slice(-9, 9, 3),
    [0, 1], [1], [[1], [0]], [-1, 0], [True, False, True], [5],
]  # fmt: skip


def outcome(T, key):
    x = T.arange(72.0).view(3, 2, 4, 3).transpose(1, 2)
    try:
        got = x[key]
        is_view = not any(isinstance(each, (list, bool)) for each in key)
        found = tuple(got.shape), got.tolist(), is_view and got.numel() and got.stride()
        x[key] = -T.arange(float(got.numel())).view(got.shape)
    except (IndexError, RuntimeError):
        return None
    return found, x.tolist()


def test_random_keys_agree_with_pytorch():
    rng = random.Random(0)
    for _ in range(1500):
        key = tuple(rng.choices(ANY_PART, k=rng.randint(1, 5)))
        ours, theirs = outcome(ef, key), outcome(torch, key)
        unchecked = ours is None and theirs is not None and 0 in theirs[0][0]  # PyTorch reads no index then
        assert ours == theirs or unchecked or key.count(...) > 1, key


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x[3], IndexError, "index 3 is out of bounds for dimension 0 with size 3"),
        (lambda x: x[None, :, -5], IndexError, "index -5 .* dimension 1 with size 4"),
        (lambda x: x[0, [1, 4]], IndexError, "index 4 .* dimension 1 with size 4"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[0, 0][0], IndexError, "0-dim"),
        (lambda x: x[::-1], ValueError, "flip"),
        (lambda x: x[::0], ValueError, "zero"),
        (lambda x: x[1.0], IndexError, "valid indices"),
        (lambda x: x["a"], IndexError, "valid indices"),
        (lambda x: x[ef.ones(1)], IndexError, "must be int64"),
        (lambda x: x[ef.ones(4).bool()], IndexError, "shape of the mask"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "shape mismatch"),
        (lambda x: x.__setitem__([0, 3], 1), IndexError, "index 3"),
        (lambda x: x.__setitem__([0, 1], ef.ones(3)), RuntimeError, "broadcast"),
        (lambda x: x.__setitem__(0, ef.ones(2, 4)), RuntimeError, "does not fit"),
        (lambda x: x.__setitem__(0, "a"), TypeError, "str"),
        (lambda x: x[:1].expand(3, 4).__setitem__([0], 1), RuntimeError, "single memory location"),
        (lambda x: x.requires_grad_().__setitem__([0], 1), RuntimeError, "leaf"),
        (lambda x: x.index_select(1, ef.tensor([-1])), IndexError, "index -1"),
        (lambda x: x.gather(1, ef.tensor([[4]])), RuntimeError, "index 4 .* dimension 1 with size 4"),
        (lambda x: x.gather(1, ef.tensor([0])), RuntimeError, "dimensions of the input"),
        (lambda x: x.scatter_(0, ef.tensor([[0, 3]]), 1), RuntimeError, "index 3"),
        (lambda x: x.scatter_(0, ef.tensor([[0, 1]]), ef.ones(1, 1)), RuntimeError, "no smaller"),
        (lambda x: x.index_add_(0, ef.tensor([0]), ef.ones(1, 3)), RuntimeError, "source of shape"),
        (lambda x: x.char().masked_fill_(x == 0, 300), RuntimeError, "overflow"),
        (lambda x: x.narrow(0, 2, 2), RuntimeError, "does not fit"),
        (lambda x: x.split([1, 1]), RuntimeError, "sum to 3"),
        (lambda x: x.split(0), RuntimeError, "positive"),
        (lambda x: x.unfold(0, 4, 1), RuntimeError, "size from 0 to 3"),
        (lambda x: iter(x[0, 0]), TypeError, "0-d"),
        (lambda x: ef.cat([]), ValueError, "non-empty"),
        (lambda x: ef.cat(x), TypeError, "list or tuple"),
        (lambda x: ef.cat([x, 1]), TypeError, "must be a Tensor"),
        (lambda x: ef.cat([x, x.T]), RuntimeError, "for tensor 1"),
        (lambda x: ef.cat([x[0, 0]]), RuntimeError, "use stack"),
        (lambda x: ef.stack([x, x[0]]), RuntimeError, "equal size"),
        (lambda x: F.pad(x, (1,)), RuntimeError, "two amounts"),
        (lambda x: F.pad(x, (4, 0), "reflect"), RuntimeError, "at most 3"),
        (lambda x: F.pad(x, (-3, -2)), RuntimeError, "removes more"),
        (lambda x: F.one_hot(x.long() + 2, 2), RuntimeError, "smaller than num_classes"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(call, error, words):
    x = ef.zeros(3, 4)
    with pytest.raises(error, match=words):
        call(x)
    assert x.tolist() == [[0] * 4] * 3


@pytest.mark.parametrize("key", [[1, 1, 0, 1], (slice(None), [2, 2]), ([[0], [0]], [1, 1, 2])], ids=str)
def test_overwritten_values_get_no_gradient(key):
    def write(x, values):
        x = x.sin()
        x[key] = values * values
        return x * x

    x = ef.linspace(0, 1, 9, dtype=ef.float64).view(3, 3).requires_grad_()
    values = ef.rand(x[key].shape, dtype=ef.float64, requires_grad=True)
    assert ef.autograd.gradcheck(write, (x, values))
    assert ef.autograd.gradgradcheck(write, (x, values))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_values_and_indices_may_overlap_the_target(requires_grad):
    x = ef.arange(4.0, requires_grad=requires_grad).clone()
    x[[3, 2, 1, 0]] = x
    x[1:] = x[:-1]
    assert x.tolist() == [3, 3, 2, 1]
    order = ef.tensor([1, 2, 0])
    order[order] = ef.tensor([7, 8, 9])
    assert order.tolist() == [9, 7, 8]


def test_advanced_assignment_passes_the_gate():
    weight, data, at = ef.ones(2, requires_grad=True), ef.tensor([2.0, 3.0]), ef.tensor([0, 0])
    loss = (weight[at] * data).sum()
    branch, other = ef.multi_out(data, 2)
    data[[0]] = at[[1]] = 1
    branch[[1]] = 5
    loss.backward()
    assert (weight.grad.tolist(), branch.tolist(), other.tolist()) == ([5, 0], [2, 5], [2, 3])


def test_a_scope_drops_advanced_assignment():
    scope = ef.nn.ParameterScope()
    with scope:
        before = ef.nn.Linear(2, 2).weight.tolist()
    with scope, ef.no_grad():
        weight = ef.nn.Linear(2, 2).weight
        weight[[0]] = 9
    assert weight.tolist() == before


def test_unrecorded_assignment_copies_nothing_large():
    x = ef.zeros(1000, 100)
    before = ef.memory_stats()["allocations"]
    x[[1, 5]] = 1
    x[ef.tensor([1, 1]), 2:] += 1
    x.index_add_(0, ef.tensor([5, 5]), ef.ones(2, 100))
    assert ef.memory_stats()["allocations"] == before
    assert x[[1, 5], 2].tolist() == [2, 3]


@pytest.mark.parametrize("join", [ef.cat, ef.stack])
def test_many_pieces_share_one_gradient_buffer(join):
    x = ef.ones(5000, 4, requires_grad=True)
    before = ef.memory_stats()["allocations"]
    join([row * 2 for row in x]).sum().backward()
    assert ef.memory_stats()["allocations"] - before < 10
    assert (x.grad.numpy() == 2).all()


def test_cat_rests_as_its_inputs_do():
    plain = ef.rand(2, 3, 4, 5)
    resting = ef._core.dispatch.writes.copy(plain, plain._ef_memory.spec.channels_last())
    joined = ef.cat([resting, resting], 1)
    assert joined.is_contiguous() and joined._ef_memory.contents[1].strides == (120, 1, 30, 6)
    assert ef.equal(joined[[1, 0]], ef.cat([plain, plain], 1).flip(0))


def test_python_protocols():
    x = ef.arange(6).view(3, 2)
    x[0] = [7, 8]
    x[np.int16([1])] = np.array([9, 9])
    assert [row.tolist() for row in x] == [[7, 8], [9, 9], [4, 5]]
    assert 8 in x and 1 not in x
    assert x[ef.tensor(1)]._base is not None
