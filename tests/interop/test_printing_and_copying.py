"""repr, pickle, copy and deepcopy."""

import copy
import pickle

import numpy as np
import pytest
import torch

import eagerflow as ef

RNG = np.random.default_rng(0)
ARRAYS = [
    np.float32(2), np.int64(-3), np.array([True, False]), np.zeros((0,), np.int64),
    np.zeros((2, 0), np.float32),
    np.float32([1, -20, 0]), np.float32([0.5, np.nan, -np.inf]), np.float32([1e-6, 1]), np.float32([1, 1e9]),
    np.zeros((2, 2)), np.arange(50), np.arange(24, dtype=np.int8).reshape(2, 3, 4), np.arange(5000.0),
    RNG.standard_normal((3, 11)).astype(np.float32), RNG.random((20, 2, 30)), np.float16([0.1, 100]),
]  # fmt: skip


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_repr_reads_like_pytorchs(array):
    ours, theirs = (repr(T.tensor(array, requires_grad=array.dtype == np.float32)) for T in (ef, torch))
    assert ours.replace("eagerflow", "torch").split("dtype")[0].strip() == theirs.split("dtype")[0].strip()
    assert ours.replace("eagerflow", "torch").split() == theirs.split()


def test_printing_is_no_export_and_reads_only_what_it_shows():
    x = ef.ones(1, requires_grad=True).exp()
    assert repr(x) == "tensor([2.7183], grad_fn=<ExpBackward0>)"
    assert len(repr(x.expand(10**6, 10**6))) < 600
    assert x._version == 0


def test_format_and_options():
    assert f"{ef.tensor(0.25):.1e} {ef.tensor(3)} {ef.tensor([3])}" == "2.5e-01 3 tensor([3])"
    with pytest.raises(TypeError, match="0-d"):
        f"{ef.ones(2):.2f}"
    ef.set_printoptions(precision=1, threshold=3, edgeitems=1, sci_mode=False)
    try:
        assert repr(ef.tensor([1e-6, 2, 3, 4.26])) == "tensor([0.0,  ..., 4.3])"
    finally:
        ef.set_printoptions(profile="default")


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
def test_copies_keep_what_the_user_sees(duplicate):
    original = ef.nn.Parameter(ef.arange(6.0).view(2, 3).T)
    original.note = ["kept"]
    result = duplicate(original)
    assert (type(result), result.note, result.stride()) == (ef.nn.Parameter, ["kept"], (1, 3))
    assert result.tolist() == original.tolist()
    assert (result.data_ptr() == original.data_ptr()) == (duplicate is copy.copy)
    result.sum().backward()
    assert result.grad is not None and original.grad is None


@pytest.mark.parametrize("array", ARRAYS[:5], ids=repr)
def test_pickle_round_trip(array):
    np.testing.assert_array_equal(pickled(ef.tensor(array)).numpy(), array, strict=True)


def test_the_pickle_format_is_fixed():
    x = ef.tensor([[1.0, 2.0]], requires_grad=True)
    function, (values, *rest), state = x.__reduce_ex__(2)
    assert (function.__module__, function.__name__) == ("eagerflow", "_rebuild_tensor")
    assert (values.tolist(), rest, state) == ([[1, 2]], ["float32", (2, 1), True, ef.Tensor], None)
    assert b"eagerflow._" not in pickle.dumps(x)


def test_deepcopy_keeps_sharing_and_grad():
    base = ef.arange(4.0)
    base.grad, base.itself = ef.ones(4), base
    whole, part, again = copy.deepcopy([base, base[2:], base])
    part.zero_()
    assert (whole.tolist(), base.tolist()) == ([0, 1, 0, 0], [0, 1, 2, 3])
    assert again is whole is whole.itself
    assert whole.grad.tolist() == [1] * 4 and whole.grad is not base.grad


def test_deepcopy_of_a_parameter_starts_without_a_grad():
    parameter = ef.nn.Parameter(ef.ones(2))
    parameter.sum().backward()
    assert copy.deepcopy(parameter).grad is None


def test_deepcopy_refuses_a_non_leaf():
    with pytest.raises(RuntimeError, match="leaves"):
        copy.deepcopy(ef.ones(1, requires_grad=True) * 2)
