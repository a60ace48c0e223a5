"""Tensors in other libraries: DLPack, NumPy, matplotlib, pandas and scikit-learn."""

import weakref

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.utils.dlpack import to_dlpack

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
VIEWS = [
    lambda x: x,
    lambda x: x.t()[1:, ::2],
    lambda x: x[1, 2],
    lambda x: x[:0],
    lambda x: x[1].expand(2, 4),
]


@pytest.mark.parametrize("dtype", DTYPES.split())
@pytest.mark.parametrize("source, target", [(ef, torch), (torch, ef), (ef, ef)])
def test_dlpack_shares_every_dtype_and_layout(source, target, dtype):
    for view in VIEWS:
        given = view(source.arange(12).reshape(3, 4).to(getattr(source, dtype)))
        for got in (target.from_dlpack(given), target.from_dlpack(given.__dlpack__())):
            assert (got.dtype, got.shape) == (getattr(target, dtype), given.shape)
            assert got.tolist() == given.tolist()
            assert not given.numel() or got.data_ptr() == given.data_ptr()


def test_writes_cross_both_ways():
    array = np.zeros(3, np.float32)
    ef.from_dlpack(array).add_(1)
    ef.from_dlpack(array.__dlpack__()).add_(1)
    ef.from_dlpack(array, copy=True).add_(1)
    assert array.tolist() == [2, 2, 2]
    tensor = ef.zeros(3)
    seen = np.from_dlpack(tensor)
    torch.from_dlpack(to_dlpack(tensor)).add_(2)
    torch.from_dlpack(tensor.__dlpack__(copy=True)).add_(2)
    assert tensor.tolist() == seen.tolist() == [2, 2, 2]


def test_an_export_lasts_while_the_consumer_lives():
    tensor = ef.ones(100_000)
    storage = tensor._ef_memory.storage
    capsule = tensor.__dlpack__()
    assert storage.exported
    del capsule
    assert not storage.exported
    consumer = torch.from_dlpack(tensor)[5:]
    assert storage.exported
    alive = weakref.ref(storage)
    del tensor, storage
    ef.zeros(100_000)
    assert consumer.min() == 1
    del consumer
    assert alive() is None


def test_an_import_keeps_its_producer():
    array = np.ones(4)
    alive, tensor = weakref.ref(array), ef.from_dlpack(array)
    del array
    assert alive() is not None
    del tensor
    assert alive() is None


def test_a_consumer_cannot_spoil_saved_values_or_branches():
    weight, x = ef.ones(2, requires_grad=True), ef.full((2,), 3.0)
    before = (weight * x).sum()
    consumer = torch.from_dlpack(x)
    during = (weight * x).sum()
    consumer.zero_()
    (before + during).backward()
    assert weight.grad.tolist() == [6, 6]
    first, second = ef.multi_out(ef.ones(2), 2)
    torch.from_dlpack(first).zero_()
    assert (first.tolist(), second.tolist()) == ([0, 0], [1, 1])


def test_dlpack_refusals():
    capsule = ef.ones(2).__dlpack__()
    ef.from_dlpack(capsule)
    for bad in (capsule, [1.0]):
        with pytest.raises(RuntimeError, match="only once"):
            ef.from_dlpack(bad)
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(ef.ones(2, requires_grad=True))
    backwards = np.arange(3)[::-1]
    assert ef.from_dlpack(backwards).tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="negative strides"):
        ef.from_dlpack(backwards, copy=False)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs versioned capsules")
def test_read_only_memory_stays_so():
    with pytest.raises(RuntimeError, match="read-only"):
        ef.from_dlpack(np.frombuffer(bytes(8), np.float32)).add_(1)


@pytest.mark.filterwarnings("ignore:__array_wrap__ must accept")  # PyTorch's
def test_numpy_functions_answer_as_for_pytorch():
    for function in (np.exp, np.isnan, np.sort, lambda x: np.add(x, 1)):
        ours, theirs = function(ef.tensor([2.0, 1.0])), function(torch.tensor([2.0, 1.0]))
        assert type(ours).__name__ == type(theirs).__name__
        np.testing.assert_allclose(ours.tolist(), theirs.tolist())


def test_matplotlib():
    from matplotlib.figure import Figure

    x, axes = ef.linspace(0, 1, 5), Figure().subplots()
    assert axes.plot(x, x * 2)[0].get_xydata()[-1].tolist() == [1, 2]
    assert axes.plot([x.sum(), x.max()])[0].get_xydata()[:, 1].tolist() == [2.5, 1]
    assert axes.hist(x, bins=2)[0].tolist() == [2, 3]
    assert axes.scatter(x, x, c=x).get_offsets().shape == (5, 2)
    assert axes.bar(ef.arange(5), x)[-1].get_height() == 1
    assert axes.imshow(ef.rand(3, 4, 5).permute(1, 2, 0)).get_array().shape == (4, 5, 3)


def test_pandas():
    import pandas as pd

    x = ef.arange(6.0).reshape(3, 2)
    assert pd.DataFrame(x).to_numpy().tolist() == x.tolist()
    assert pd.Series(x[:, 0]).sum() == 6
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1]})
    assert list(frame.dtypes) == [np.float32] * 2
    assert ef.tensor(frame.to_numpy()).tolist() == x.tolist()


def test_scikit_learn():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import accuracy_score
    from sklearn.model_selection import train_test_split

    x = ef.cat([ef.rand(10, 2) - 3, ef.rand(10, 2) + 3])
    train, test, labels, answers = train_test_split(x, (x[:, 0] > 0).long(), random_state=0)
    assert accuracy_score(answers, LogisticRegression().fit(train, labels).predict(test)) == 1


@pytest.mark.parametrize("mask", [False, True, [False], [True], [[False]], [[True]]])
def test_a_mask_of_one_element_is_no_index(mask):
    ours, theirs = np.array([[5.0]]), np.array([[5.0]])
    assert np.array_equal(ours[ef.tensor(mask)], theirs[np.array(mask)])
    assert np.array_equal(ours[..., ef.tensor(mask)], theirs[..., np.array(mask)])
    ours[ef.tensor(mask)] = theirs[np.array(mask)] = 1
    assert np.array_equal(ours, theirs)
    with pytest.raises(TypeError, match=r"int\(tensor\)"):
        "ab"[ef.tensor(mask)]


def test_integer_tensors_as_python_numbers():
    assert "abc"[ef.tensor(1)] == "abc"[ef.tensor([1])] == "b" and range(ef.tensor([3])) == range(3)
    assert bytes(ef.tensor([65])) == b"A" and bytes(ef.tensor([65, 66], dtype=ef.uint8)) == b"AB"
