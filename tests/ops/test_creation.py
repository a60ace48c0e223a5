"""Tensors from data, the legacy constructor, and fill."""

import numpy as np
import pytest
import torch

import eagerflow as ef

DATA = [
    3, 2.5, True, [], [[], []], [1, 2.5], [True, 2], [[True], [False]], range(3), ((1, 2), [3, 4]), 2**62 + 1,
    np.float64(1), np.int8(1), [np.float64(1), 2], [np.float16(1), 2.0], [np.int32(1), True],
    [np.uint8(1), np.int8(1)],
    np.arange(3.0), [np.ones(2, np.int16), np.ones(2, np.int16)], [1e40], [float("nan")],
]  # fmt: skip


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize("data", DATA, ids=repr)
def test_dtype_is_inferred_as_in_pytorch(data):
    assert_same(ef.tensor(data), torch.tensor(data))


def test_tensors_in_a_list_are_numbers():
    def make(T):
        return T.tensor([T.tensor(1.5, dtype=T.float64), T.tensor([2]), 3])

    assert_same(make(ef), make(torch))


def endless():
    nested = []
    nested += [nested, nested]
    return nested


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ef.tensor([[1, 2], [3]]), ValueError, "equal length"),
        (lambda: ef.tensor([1, [2]]), ValueError, "equal length"),
        (lambda: ef.tensor("12"), TypeError, "got str"),
        (lambda: ef.tensor(["1"]), ValueError, "got str"),
        (lambda: ef.tensor([None]), RuntimeError, "NoneType"),
        (lambda: ef.tensor({1: 2}), RuntimeError, "dict"),
        (lambda: ef.tensor(np.array(["1"]), dtype=ef.float32), TypeError, "expected numbers"),
        (lambda: ef.tensor([2**63]), RuntimeError, "overflow"),
        (lambda: ef.tensor([300], dtype=ef.uint8), RuntimeError, "overflow"),
        (lambda: ef.tensor([float("nan")], dtype=ef.int64), RuntimeError, "overflow"),
        (lambda: ef.tensor(endless()), ValueError, "nested"),
        (lambda: ef.tensor([ef.ones(2)]), ValueError, "stack"),
        (lambda: ef.tensor([1], requires_grad=True), RuntimeError, "floating point"),
        (lambda: ef.from_numpy([1]), TypeError, "NumPy array"),
        (lambda: ef.zeros(), TypeError, "shape"),
        (lambda: ef.zeros(2, -1), RuntimeError, "negative"),
        (lambda: ef.zeros(2.0), TypeError, "integers"),
        (lambda: ef.ones(2, device="cuda"), RuntimeError, "not available"),
        (lambda: ef.ones(2, dtype="float32"), TypeError, "dtype"),
        (lambda: ef.full((2,), 300, dtype=ef.int8), RuntimeError, "overflow"),
        (lambda: ef.arange(0, 5, 0), RuntimeError, "step"),
        (lambda: ef.arange(5, 0), RuntimeError, "step"),
        (lambda: ef.arange(float("inf")), RuntimeError, "finite"),
        (lambda: ef.linspace(0, 1, -1), RuntimeError, "negative"),
        (lambda: ef.ones(2).fill_(ef.ones(2)), RuntimeError, "0-d"),
        (lambda: ef.fill((2, 2), [1, 2, 3]), ValueError, "takes 4 values.*got 3"),
        (lambda: ef.fill((2, 2), [1]), ValueError, "takes 4 values"),
        (lambda: ef.Tensor([1], requires_grad=True), TypeError, "use tensor"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_which_constructors_share_memory():
    array = np.zeros(3, np.float32)
    shared = [ef.from_numpy(array), ef.as_tensor(array), ef.as_tensor(array, dtype=ef.float32)]
    copied = [
        ef.tensor(array),
        ef.as_tensor(array, dtype=ef.float64),
        ef.tensor(shared[0]),
        ef.as_tensor(array[::-1]),
    ]
    array[:] = 1
    assert [each[0].item() for each in shared + copied] == [1] * 3 + [0] * 4


def test_like_keeps_or_sets_the_memory_format():
    last = ef.empty(2, 3, 4, 5, memory_format=ef.channels_last)
    assert ef.zeros_like(last).stride() == last.stride() == (60, 1, 15, 3)
    assert ef.ones_like(last, memory_format=ef.contiguous_format).is_contiguous()
    assert ef.full_like(last, 2, dtype=ef.float64, requires_grad=True).requires_grad


def test_legacy_constructors():
    assert (ef.Tensor().shape, ef.Tensor(2, 3).shape, ef.Tensor(ef.Size([4])).shape) == ((0,), (2, 3), (4,))
    assert_same(ef.Tensor([2, 3]), torch.Tensor([2, 3]))
    assert_same(ef.LongTensor([[2], [3]]), torch.LongTensor([[2], [3]]))
    x = ef.ones(2, requires_grad=True)
    (ef.Tensor(x) * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_subclass_may_construct_itself():
    class Scaled(ef.nn.Parameter):
        __init__ = ef.Tensor.__init__

    assert Scaled(ef.ones(2), requires_grad=False).tolist() == [1, 1]


@pytest.mark.parametrize("data", [[1, 2, 3, 4], np.arange(1, 5), ef.arange(1, 5), range(1, 5)], ids=type)
def test_fill_from_flat_data(data):
    result = ef.fill((2, 2), data)
    assert (result.tolist(), result.dtype) == ([[1, 2], [3, 4]], ef.int64)
    result.zero_()
    assert ef.fill([4], data, dtype=ef.float16).tolist() == [1, 2, 3, 4]


def test_fill_from_a_scalar_and_into_out():
    assert ef.fill((2,), 1.5).dtype is ef.float32
    assert ef.fill(2, np.int8(3)).tolist() == ef.fill((2,), ef.tensor(3)).tolist() == [3, 3]
    whole = ef.zeros(2, 3, dtype=ef.float64)
    column = whole[:, 1]
    assert ef.fill((2,), [0.1, 2], out=column) is column
    assert whole.tolist() == [[0, 0.1, 0], [0, 2, 0]]


def test_fill_is_an_op_on_the_copy_kernels():
    data = ef.ones(4, requires_grad=True)
    with ef.profiler.profile() as profiler:
        ef.fill((64, 64), 2.0)
    assert [(event.name, event.backend) for event in profiler.events()] == [("fill", "native")]
    assert ef.op_info("fill").inplace is ef.InPlace.NONE
    (ef.fill((2, 2), data) * ef.tensor([1.0, 2.0])).sum().backward()
    assert data.grad.tolist() == [1, 2, 1, 2]
