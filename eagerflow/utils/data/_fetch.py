"""Making one batch, in whichever process."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from eagerflow.utils.data._utils.collate import default_collate
from eagerflow.utils.data.dataset import IterableDataset, _fetch_collated, _fetch_samples


class Signal(enum.Enum):
    RESTART = enum.auto()  # to a worker: a new epoch begins
    END = enum.auto()  # from a fetcher: its stream has no more


@dataclass
class Fetcher:
    """Turns a sampler's key, or list of keys, into a batch. A stream has no keys and gives its next batch."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: Any
    drop_last: bool
    stream: Iterator[Any] | None = None

    def __call__(self, keys: Any) -> Any:
        try:
            return self._batch(keys)
        except StopIteration as error:  # it would silently cut the epoch short
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration") from error

    def _batch(self, keys: Any) -> Any:
        dataset = self.dataset
        if isinstance(dataset, IterableDataset):
            if self.stream is None:
                self.stream = itertools.chain(dataset)  # it ends for good, but outlives an exception
            samples = list(itertools.islice(self.stream, self.batch_size if self.batched else 1))
            if not samples or (self.drop_last and len(samples) < self.batch_size):
                return Signal.END
            return self.collate(samples if self.batched else samples[0])
        if not self.batched:
            return self.collate(dataset[keys])
        batch = _fetch_collated(dataset, keys) if self.collate is default_collate else None
        return self.collate(_fetch_samples(dataset, keys)) if batch is None else batch
