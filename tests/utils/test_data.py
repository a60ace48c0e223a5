"""Datasets, samplers, collation and the loader in one process."""

import collections

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.utils import data

Point = collections.namedtuple("Point", "x y")


def described(value):
    if isinstance(value, (ef.Tensor, torch.Tensor)):
        return str(value.dtype).partition(".")[2], value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(each) for key, each in value.items()}
    return (type(value), [described(each) for each in value]) if isinstance(value, (list, tuple)) else value


@pytest.mark.parametrize(
    "sample",
    [
        1,
        0.5,
        True,
        "a",
        np.float32(2),
        np.float64(2),
        np.arange(6, dtype=np.int16).reshape(2, 3),
        np.array(1.5),
        (1, "a", [2.0, 3]),
        Point(1, np.ones(2)),
        collections.OrderedDict(a=1, b={"c": np.zeros(1)}),
        range(2),
    ],
    ids=repr,
)
def test_collation_is_pytorchs(sample):
    assert described(data.default_collate([sample] * 3)) == described(
        torch.utils.data.default_collate([sample] * 3)
    )
    assert described(data.default_convert(sample)) == described(torch.utils.data.default_convert(sample))


@pytest.mark.parametrize(
    ("batch", "error"),
    [
        ([None], TypeError),
        ([np.array(["a"])], TypeError),
        ([[1], [1, 2]], RuntimeError),
        ([np.ones(1), np.ones(2)], RuntimeError),
    ],
)
def test_what_cannot_be_collated(batch, error):
    with pytest.raises(error):
        data.default_collate(batch)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3},
        {"batch_size": 3, "drop_last": True},
        {"batch_size": None},
        {"batch_sampler": [[4, -1], [0]]},
        {"sampler": [3, 1], "collate_fn": len},
    ],
    ids=repr,
)
@pytest.mark.parametrize("subset", [None, [6, 5, 4, 3, 2], np.arange(5)], ids=["all", "list", "array"])
def test_batches_are_pytorchs(options, subset):
    def batches(library):
        tools = library.utils.data
        dataset = tools.TensorDataset(library.arange(14.0).view(2, 7).t(), library.arange(7))
        loader = tools.DataLoader(dataset if subset is None else tools.Subset(dataset, subset), **options)
        return len(loader), described(list(loader))

    assert batches(ef) == batches(torch)


def test_tensors_are_batched_in_one_step_unless_a_subclass_changes_samples(monkeypatch):
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    doubled = Doubled(ef.arange(3))
    assert next(iter(data.DataLoader(doubled, 3))).tolist() == [0, 2, 4]
    assert next(iter(data.DataLoader(Negated(doubled, [2, 1]), 3))).tolist() == [-4, -2]
    monkeypatch.setattr(data.TensorDataset, "__getitem__", None)
    part, _ = data.random_split(data.TensorDataset(ef.arange(8)), [0.5, 0.5])
    assert next(iter(data.DataLoader(part, 4)))[0].tolist() == part.indices


def test_joining_and_splitting():
    joined = data.Subset(range(9), [1, 2]) + data.ConcatDataset([[], [7], [8]])
    assert (list(joined), joined[-1]) == ([1, 2, 7, 8], 8)
    assert data.StackDataset(a=[1, 2], b=[3, 4])[1] == {"a": 2, "b": 4}
    parts = data.random_split(range(11), [0.3, 0.3, 0.4], ef.Generator().manual_seed(0))
    assert [len(part) for part in parts] == [4, 3, 4]
    assert sorted(each for part in parts for each in part) == list(range(11))
    for lengths in ([5, 5], [12, -1]):
        with pytest.raises(ValueError, match="lengths"):
            data.random_split(range(11), lengths)


def test_shuffling_follows_the_seed_and_changes_each_epoch():
    def epochs():
        loader = data.DataLoader(range(50), 50, shuffle=True, generator=ef.Generator().manual_seed(1))
        return [next(iter(loader)).tolist() for _ in range(2)]

    first, second = epochs()
    assert [first, second] == epochs()
    assert first != second
    assert sorted(first) == list(range(50))


def test_samplers():
    assert next(
        iter(data.DataLoader(range(9), 4, sampler=data.RandomSampler(range(9), True, 10**15)))
    ).shape == (4,)
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert sorted(data.SubsetRandomSampler([7, 5])) == [5, 7]
    assert set(data.WeightedRandomSampler([0, 1, 0, 3], 200)) == {1, 3}


@pytest.mark.parametrize("length", [0, 1, 7, 9])
@pytest.mark.parametrize("drop_last", [False, True])
def test_distributed_shares(length, drop_last):
    def shares(tools, shuffle):
        return [
            list(tools.DistributedSampler(range(length), 3, rank, shuffle, drop_last=drop_last))
            for rank in range(3)
        ]

    assert shares(data, False) == shares(torch.utils.data, False)
    assert len({each for share in shares(data, True) for each in share}) == length - drop_last * length % 3


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"timeout": -1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"num_workers": 1, "multiprocessing_context": "knife"},
    ],
    ids=repr,
)
def test_contradictory_options(options):
    with pytest.raises(ValueError, match=r"DataLoader|batch_size|knife"):
        data.DataLoader(range(3), **options)


def test_a_stray_stop_iteration_does_not_end_the_epoch_silently():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(data.DataLoader(range(3), collate_fn=lambda batch: next(iter(()))))


def test_a_subclass_can_unlock_the_sampler_as_timm_does():
    loader = ef.utils.data.DataLoader(range(4))
    with pytest.raises(ValueError, match="cannot be changed"):
        loader.batch_sampler = [[3, 0]]
    loader._DataLoader__initialized = False
    loader.batch_sampler = [[3, 0]]
    assert [each.tolist() for each in loader] == [[3, 0]]
