"""Datasets, and the ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.create.random import randperm

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_T_co = TypeVar("_T_co", covariant=True)


class Dataset(Generic[_T_co]):
    """Samples by key. Define `__getitem__` and usually `__len__`; `__getitems__` may fetch many at once.

    A sample may be a tensor, an array, a number, or a tuple or dict of them; a `DataLoader` stacks each part.

    >>> class Squares(torch.utils.data.Dataset):
    ...     def __len__(self):
    ...         return 10
    ...
    ...     def __getitem__(self, index):
    ...         return index, index**2
    >>> next(iter(torch.utils.data.DataLoader(Squares(), batch_size=3)))
    [tensor([0, 1, 2]), tensor([0, 1, 4])]
    """

    def __getitem__(self, index: Any) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Any) -> Dataset[_T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], Iterable[_T_co]):
    """A stream of samples. Every worker iterates its own copy: divide the work with `get_worker_info`."""

    def __add__(self, other: Any) -> Dataset[_T_co]:
        return ChainDataset([self, other])


def _fetch_samples(dataset: Any, indices: Any) -> list[Any]:
    many = getattr(dataset, "__getitems__", None)
    return many(indices) if many else [dataset[index] for index in indices]


def _fetch_collated(dataset: Any, indices: Any) -> Any:
    """What `default_collate` would make of these samples, in one step; None if the dataset has no such way.

    The class that defines `__getitem__` offers one as `_ef_collated`, so a subclass that changes the
    samples does not inherit it.
    """
    for cls in type(dataset).__mro__:
        members = vars(cls)
        if "__getitem__" in members or "__getitems__" in members:
            if "_ef_collated" not in members or not isinstance(indices, list):
                return None
            return dataset._ef_collated(indices) if set(map(type, indices)) == {int} else None
    return None


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is the tuple of each tensor's row `i`.

    The `tensors` must agree in their first size, which is the dataset's length. They are not copied.

    >>> dataset = torch.utils.data.TensorDataset(torch.zeros(100, 2), torch.arange(100))
    >>> len(dataset), dataset[7]
    (100, (tensor([0., 0.]), tensor(7)))
    """

    def __init__(self, *tensors: Tensor) -> None:
        if len(lengths := {each.size(0) for each in tensors}) > 1:
            raise AssertionError(f"TensorDataset: Size mismatch between tensors, lengths {sorted(lengths)}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([each[index] for each in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)

    def _ef_collated(self, indices: list[int]) -> list[Tensor]:
        rows = tensor(np.array(indices, np.int64))
        return [each[rows].contiguous() for each in self.tensors]


class StackDataset(Dataset[Any]):
    """Datasets of one length side by side: a sample is a tuple, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        lengths = {len(each) for each in args or kwargs.values()}
        if (args and kwargs) or len(lengths) != 1:
            raise ValueError("StackDataset: expected datasets of one length, all by position or all by name")
        self.datasets, self._length = args or kwargs, lengths.pop()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: each[index] for name, each in self.datasets.items()}
        return tuple(each[index] for each in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_T_co]):
    """Datasets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset: expected indexable datasets; ChainDataset joins streams")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """Where each of the datasets ends."""
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, index: Any) -> _T_co:
        index, length = operator.index(index), self.cumulative_sizes[-1]
        if not -length <= index < length:
            error = ValueError if index < 0 else IndexError
            raise error(f"ConcatDataset: index {index} is out of range for {length} samples")
        index %= length
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - self.cumulative_sizes[part - 1] if part else index]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Iterable datasets one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _ef_streams(self) -> Iterator[Any]:
        for each in self.datasets:
            if not isinstance(each, IterableDataset):
                raise AssertionError(f"ChainDataset: expected an IterableDataset, got {type(each).__name__}")
            yield each

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._ef_streams())

    def __len__(self) -> int:
        return sum(map(len, self._ef_streams()))


class Subset(Dataset[_T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def _ef_mapped(self, indices: Iterable[int]) -> list[int]:
        return [self.indices[index] for index in indices]

    def __getitem__(self, index: Any) -> _T_co:
        return self.dataset[self._ef_mapped(index) if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[_T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return _fetch_samples(self.dataset, self._ef_mapped(indices))

    def __len__(self) -> int:
        return len(self.indices)

    def _ef_collated(self, indices: list[int]) -> Any:
        rows: Any = self.indices
        chosen = (
            rows[indices].tolist() if isinstance(rows, (np.ndarray, Tensor)) else self._ef_mapped(indices)
        )
        return _fetch_collated(self.dataset, chosen)


def random_split(
    dataset: Any, lengths: Sequence[Any], generator: ef.Generator | None = None
) -> list[Subset[Any]]:
    """Disjoint random subsets with these lengths, or these fractions if they sum to 1.

    It gives a `Subset` of `dataset` for each of `lengths`. A seeded `generator` repeats the split.

    >>> seeded = torch.Generator().manual_seed(0)
    >>> train, test = torch.utils.data.random_split(range(100), [0.8, 0.2], generator=seeded)
    >>> len(train), len(test)
    (80, 20)
    """
    total, sizes = len(dataset), list(lengths)
    if any(size < 0 for size in sizes):
        raise ValueError(f"random_split: lengths cannot be negative, got {lengths}")
    if math.isclose(sum(sizes), 1):
        sizes = [math.floor(total * fraction) for fraction in sizes]
        for position in range(total - sum(sizes)):
            sizes[position % len(sizes)] += 1
        if 0 in sizes:
            warnings.warn(f"random_split: split {sizes.index(0)} is empty", stacklevel=2)
    if sum(sizes) != total:
        raise ValueError(f"random_split: lengths must sum to 1 or to the dataset's {total}, got {lengths}")
    order = randperm(total, generator=generator).tolist()
    return [Subset(dataset, order[end - size : end]) for size, end in zip(sizes, itertools.accumulate(sizes))]
