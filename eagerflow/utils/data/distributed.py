"""Dividing a dataset between the processes of a distributed run."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

import eagerflow as ef
from eagerflow._ops.create.filled import arange
from eagerflow._ops.create.random import randperm
from eagerflow.utils.data.sampler import Sampler, _each, _group_count, _T_co

__all__ = ["DistributedSampler"]


def _process_group() -> Any:
    if not ef.distributed.is_initialized():
        raise ValueError("DistributedSampler: there is no process group; pass num_replicas and rank")
    return ef.distributed


class DistributedSampler(Sampler[_T_co]):
    """One rank's share of the indices. Shares are made equal by repeating samples, or with `drop_last`
    by leaving some out. Call `set_epoch` before each epoch, or every epoch has the same order."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = _process_group().get_world_size() if num_replicas is None else num_replicas
        self.rank = _process_group().get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"DistributedSampler: rank {self.rank} is not in [0, {self.num_replicas - 1}]")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0
        self.num_samples = _group_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[Any]:
        length = len(self.dataset)
        if not self.num_samples:
            return iter(())
        share = arange(self.rank, self.total_size, self.num_replicas) % length
        if self.shuffle:
            share = randperm(length, generator=ef.Generator().manual_seed(self.seed + self.epoch))[share]
        return _each(share)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the next order. Every rank must give the same number."""
        self.epoch = epoch
