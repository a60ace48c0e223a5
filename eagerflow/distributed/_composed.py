"""Calls that are made of other collectives and messages, and facts about backends."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from eagerflow._core.values.device import device as Device
from eagerflow._ops.create.from_data import tensor
from eagerflow.distributed import _group
from eagerflow.distributed._group import Group, ProcessGroup
from eagerflow.distributed._messages import recv, send


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Group = None, device: Any = None,
    group_dst: int | None = None,
) -> None:  # fmt: skip
    """Send picklable objects to rank `dst`. Pickles need no `device` to pass through."""
    data = tensor(np.frombuffer(pickle.dumps(list(object_list)), np.uint8))
    for each in tensor(len(data)), data:
        send(each, dst, group, 0, group_dst)


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Group = None, device: Any = None,
    group_src: int | None = None,
) -> int:  # fmt: skip
    """Replace the items by those that rank `src`, or else any, sends, and return the sender."""
    if (sender := recv(length := tensor(0), src, group, 0, group_src)) >= 0:
        recv(data := tensor(np.empty(int(length), np.uint8)), sender, group)
        if len(came := pickle.loads(data.numpy().tobytes())) != len(object_list):
            raise ValueError(f"recv_object_list: expected {len(object_list)} objects, got {len(came)}")
        object_list[:] = came
    return sender


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
) -> tuple[ProcessGroup | None, list[ProcessGroup | int]]:
    """A group for each list of ranks. Gives this rank's, or None, and all of them."""
    ranks = [rank for each in ranks_per_subgroup_list for rank in each]
    if not ranks or len(set(ranks)) < len(ranks):
        raise ValueError(f"new_subgroups_by_enumeration: expected some ranks, each once, got {ranks}")
    groups = [_group.new_group(each, timeout, backend) for each in ranks_per_subgroup_list]
    return next((each for each in groups if isinstance(each, ProcessGroup)), None), groups


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """`LOCAL_RANK`, which the launchers set, or else `fallback_rank`."""
    if (rank := os.environ.get("LOCAL_RANK", fallback_rank)) is None:
        raise RuntimeError("get_node_local_rank: LOCAL_RANK is not set; use torchrun, or give fallback_rank")
    return int(rank)


def is_backend_available(backend: str) -> bool:
    """Whether a backend, or each of a list such as "cpu:gloo,cuda:nccl", can be used."""
    known = {"gloo": _group.is_available, "mpi": _group.is_mpi_available, "nccl": _group.is_nccl_available}
    return all(known.get(each.rpartition(":")[2], bool)() for each in backend.lower().split(","))


def get_default_backend_for_device(device: Any) -> str:
    """The name of the backend that serves this type of device."""
    backends: dict[str, str] = _group.Backend.default_device_backend_map  # type: ignore[attr-defined]
    if (kind := Device(device).type) not in backends:
        raise ValueError(f"get_default_backend_for_device: no backend serves {kind!r}")
    return backends[kind]
