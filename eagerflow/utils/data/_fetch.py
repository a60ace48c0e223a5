"""Making one batch, in whichever process."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from eagerflow.utils.data._utils.collate import default_collate
from eagerflow.utils.data.dataset import IterableDataset, _fetch_collated, _fetch_samples
from eagerflow.utils.data.sampler import _grouped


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
                self.stream = (
                    _grouped(dataset, self.batch_size, self.drop_last) if self.batched else iter(dataset)
                )
            samples = next(self.stream, Signal.END)
            return samples if samples is Signal.END else self.collate(samples)
        if not self.batched:
            return self.collate(dataset[keys])
        batch = _fetch_collated(dataset, keys) if self.collate is default_collate else None
        return self.collate(_fetch_samples(dataset, keys)) if batch is None else batch
