"""The loader."""

from __future__ import annotations

import copy
import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, Generic

import eagerflow as ef
from eagerflow._core.values.device import is_present
from eagerflow.utils.data._fetch import Fetcher, Signal
from eagerflow.utils.data._pool import Pool
from eagerflow.utils.data._utils.collate import default_collate, default_convert
from eagerflow.utils.data._worker import Job, get_worker_info
from eagerflow.utils.data.dataset import Dataset, IterableDataset, _T_co
from eagerflow.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    _draw_seed,
    _group_count,
    _require_positive,
)

__all__ = [
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "Sampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
]

_FIXED = {"batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"}


def _refuse(mistaken: Any, message: str) -> None:
    if mistaken:
        raise ValueError(f"DataLoader: {message}")


class DataLoader(Generic[_T_co]):
    """Batches of a dataset, made in this process or ahead of time by `num_workers` others.

    Each loop over it is an epoch. Where a sample has a tensor of shape (...), a batch has (batch_size, ...).

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or anything with `__getitem__` and `__len__`.
        batch_size, drop_last: The samples in a batch, or None for no batches; whether to drop a short one.
        shuffle, generator: Whether each epoch has a new order, and the `Generator` that draws it.
        sampler, batch_sampler: An iterable of keys, in place of `shuffle`; or of lists of keys.
        collate_fn: Makes a batch of a list of samples, as for padding. The default stacks them.
        pin_memory, pin_memory_device: Speed up copies to a GPU, and have an effect only where there is one.
        timeout: The seconds to wait for a worker's batch; 0 is no limit.
        worker_init_fn: Called with its number in each new worker.
        multiprocessing_context: How workers start, such as "spawn".
        prefetch_factor: How many batches each worker keeps ahead; by default 2.
        persistent_workers: Keeps the workers from one epoch to the next.
        in_order: If false, batches come as they are ready.

    >>> dataset = torch.utils.data.TensorDataset(torch.randn(100, 4), torch.arange(100))
    >>> loader = torch.utils.data.DataLoader(dataset, batch_size=64, shuffle=True)
    >>> [inputs.shape for inputs, labels in loader]
    [torch.Size([64, 4]), torch.Size([36, 4])]
    """

    __initialized = False  # subclasses clear it, by PyTorch's name, to replace the sampler

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: ef.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        _refuse(num_workers < 0, f"num_workers cannot be negative, got {num_workers}")
        _refuse(timeout < 0, f"timeout cannot be negative, got {timeout}")
        if not num_workers:
            _refuse(prefetch_factor is not None, "prefetch_factor needs num_workers > 0")
            _refuse(persistent_workers, "persistent_workers needs num_workers > 0")
            _refuse(multiprocessing_context is not None, "multiprocessing_context needs num_workers > 0")
        elif prefetch_factor is not None:
            _require_positive("prefetch_factor", prefetch_factor)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        if not hasattr(multiprocessing_context or multiprocessing, "Process"):
            raise TypeError(
                "DataLoader: multiprocessing_context should be a start method or a context, "
                f"got {multiprocessing_context!r}"
            )

        ordered = shuffle or sampler is not None
        _refuse(shuffle and sampler is not None, "sampler is mutually exclusive with shuffle")
        _refuse(batch_size is None and drop_last, "batch_size=None is mutually exclusive with drop_last")
        if isinstance(dataset, IterableDataset):
            _refuse(
                ordered or batch_sampler is not None,
                "an IterableDataset sets its own order; leave out shuffle, sampler and batch_sampler",
            )
            sampler = _Endless()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            _refuse(
                batch_size != 1 or ordered or drop_last,
                "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last",
            )
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate
        self.collate_fn = collate_fn
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        # Persistent workers that no iterator is using. An iterator that finds none starts its own.
        self._ef_idle: deque[Pool] = deque(maxlen=1)
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse(name in _FIXED and self.__initialized, f"{name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ef_idle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _ef_idle=deque(maxlen=1))

    @property
    def _ef_keys(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return _group_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._ef_keys)

    def __iter__(self) -> _Epoch:
        # Drawn even with no workers, so that their number does not change later random numbers.
        base_seed = _draw_seed(self.generator)
        keys = itertools.repeat(None) if isinstance(self.dataset, IterableDataset) else iter(self._ef_keys)
        batched = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)
        if not self.num_workers:
            if self.timeout:
                raise AssertionError("DataLoader: timeout needs num_workers > 0")
            return _Epoch(self, map(fetcher, keys))
        try:
            pool = self._ef_idle.pop()
        except IndexError:
            pool = None
        if pool is None or not pool.usable:
            job = Job(fetcher, self.worker_init_fn, self.num_workers, base_seed)
            context = self.multiprocessing_context or multiprocessing.get_context()
            pool = Pool(job, context, self.timeout, self.in_order, self.persistent_workers)
        pool.start_epoch(keys, self.prefetch_factor or 2)
        return _Epoch(self, pool)


class _Endless(Sampler[None]):
    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


def _pinned(batch: Any) -> Any:
    if hasattr(batch, "pin_memory"):
        return batch.pin_memory()
    if isinstance(batch, MutableMapping):
        batch = copy.copy(batch)
        batch.update({key: _pinned(value) for key, value in batch.items()})
    elif isinstance(batch, (list, tuple)):
        items = map(_pinned, batch)
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


class _Epoch:
    """One pass over a loader. It can go on after a batch has raised."""

    def __init__(self, loader: DataLoader[Any], batches: Any) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        finally:
            if self._loader.persistent_workers and isinstance(self._batches, Pool) and self._batches.drained:
                self._hand_back()
        if batch is Signal.END:
            self._batches = iter(())
            raise StopIteration
        return _pinned(batch) if self._loader.pin_memory and is_present("cuda") else batch

    def __len__(self) -> int:
        return len(self._loader)

    def _hand_back(self) -> None:
        """Leave persistent workers to the loader's next iterator."""
        pool, self._batches = self._batches, iter(())
        if self._loader.persistent_workers and isinstance(pool, Pool) and pool.usable:
            self._loader._ef_idle.append(pool)

    __del__ = _hand_back
