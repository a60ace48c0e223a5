"""The orders in which a loader visits a dataset. Nothing is drawn until iteration starts."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import eagerflow as ef
from eagerflow._ops.create.from_data import as_tensor
from eagerflow._ops.create.random import randint, randperm

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_T_co = TypeVar("_T_co", covariant=True)
_CHUNK = 4096  # indices become Python ints this many at a time


def _require_positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value <= 0:
        raise ValueError(f"{name} should be a positive integer, got {value!r}")
    return int(value)


def _each(indices: ef.Tensor) -> Iterator[int]:
    for start in range(0, len(indices), _CHUNK):
        yield from indices[start : start + _CHUNK].tolist()


def _draw_seed(generator: ef.Generator | None) -> int:
    return int(randint(2**62, (), generator=generator))


def _grouped(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    items = iter(items)
    while len(group := list(itertools.islice(items, size))) == size:
        yield group
    if group and not drop_last:
        yield group


def _group_count(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[_T_co]):
    """An iterable of a dataset's keys. Define `__iter__`, and `__len__` if the loader needs a length."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices: from one permutation after another, or drawn with replacement."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: ef.Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: replacement should be a bool, got {replacement!r}")
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        _require_positive("num_samples (by default the dataset's length)", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        length, left = len(self.data_source), self.num_samples
        if left and not length:
            raise ValueError("RandomSampler: cannot draw from an empty dataset")
        # A stream of its own, so that the order does not depend on how far ahead a loader reads.
        generator = ef.Generator().manual_seed(_draw_seed(self.generator))
        while left > 0:
            if self.replacement:
                drawn = randint(length, (min(left, _CHUNK),), generator=generator)
            else:
                drawn = randperm(length, generator=generator)[:left]
            left -= len(drawn)
            yield from _each(drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: ef.Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in _each(randperm(len(self.indices), generator=self.generator)):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: ef.Generator | None = None
    ) -> None:
        if not isinstance(replacement, bool):
            raise ValueError(f"WeightedRandomSampler: replacement should be a bool, got {replacement!r}")
        self.weights = as_tensor(weights, dtype=ef.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: expected 1-d weights, got {tuple(self.weights.shape)}")
        self.num_samples = _require_positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from _each(
            ef.multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator)
        )

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last should be a bool, got {drop_last!r}")
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = _require_positive("batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return _grouped(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _group_count(len(self.sampler), self.batch_size, self.drop_last)
