"""Calls that are made of other collectives and messages, and facts about backends."""

from __future__ import annotations

import os
import pickle
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NewType

import numpy as np

from eagerflow._core.values.device import device as Device
from eagerflow._ops.create.from_data import tensor
from eagerflow.distributed import _group
from eagerflow.distributed._group import Group, ProcessGroup
from eagerflow.distributed._messages import recv, send
from eagerflow.distributed._movements import all_gather, barrier
from eagerflow.distributed._reductions import ReduceOp, all_reduce
from eagerflow.distributed._staging import check_list
from eagerflow.futures import Future, collect_all

GroupName = NewType("GroupName", str)
_breakpoints: Counter[int] = Counter()


def _together(works: list[Any], async_op: bool) -> Future[Any] | None:
    if not async_op or None in works:
        return None
    futures = [each.get_future() for each in works]
    return collect_all(futures).then(lambda _: [result for each in futures for result in each.value()])


def all_reduce_coalesced(
    tensors: Any, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Future[Any] | None:
    """`all_reduce` of each tensor in a list. With `async_op` it gives their future."""
    listed = tensors if isinstance(tensors, Sequence) else [tensors]
    return _together([all_reduce(each, op, group, async_op) for each in listed], async_op)


def all_gather_coalesced(
    output_tensor_lists: Sequence[Any], input_tensor_list: Sequence[Any], group: Group = None,
    async_op: bool = False,
) -> Future[Any] | None:  # fmt: skip
    """Fill `output_tensor_lists[i]` with the `input_tensor_list` of rank i."""
    count, name = len(input_tensor_list), "all_gather_coalesced"
    columns = zip(*(check_list(name, "each rank's output", each, count) for each in output_tensor_lists))
    works = [all_gather(outputs, each, group, async_op) for outputs, each in zip(columns, input_tensor_list)]
    return _together(works, async_op)


def split_group(
    parent_pg: Group = None, split_ranks: Sequence[Sequence[int]] | None = None,
    timeout: timedelta | None = None, *, backend: str | None = None,
) -> ProcessGroup | int:  # fmt: skip
    """This rank's group, of those that `split_ranks` lists by position. All the parent's ranks call."""
    parent = _group.required("split_group", parent_pg)
    ranks = [rank for each in split_ranks or () for rank in each]
    if not split_ranks or len(set(ranks)) < len(ranks):
        raise ValueError(f"split_group: expected some ranks, each once, got {ranks}")
    groups = [_group.derived("split_group", parent, list(each), timeout, backend) for each in split_ranks]
    own = (each for each in groups if isinstance(each, ProcessGroup))
    return next(own, _group.GroupMember.NON_GROUP_MEMBER)


def breakpoint(rank: int = 0, skip: int = 0, timeout_s: int | None = 3600) -> None:
    """Enter the debugger on one rank, after the first `skip` calls. The others wait in their next call."""
    import pdb  # noqa: T100, as it is slow to import

    _breakpoints[skip] += 1
    if _breakpoints[skip] <= skip:
        return
    channel = _group.default_group()._channel
    if timeout_s is not None:
        channel.timeout = timeout_s
    barrier()
    if channel.rank == rank:
        pdb.Pdb().set_trace(sys._getframe(1))


class BackendConfig:
    """Which backend serves each type of device, from a name such as "gloo" or "cpu:gloo,cuda:nccl"."""

    __module__ = "eagerflow.distributed"

    def __init__(self, backend: str) -> None:
        name = str(backend).lower()
        if ":" not in name:
            name = "cuda:nccl" if name == "nccl" else f"cpu:{name},cuda:{name}"
        pairs = [each.split(":") for each in name.split(",")]
        self.device_backend_map = {each[0]: each[1] for each in pairs if len(each) == 2}
        if len(self.device_backend_map) < len(pairs):
            raise ValueError(f"BackendConfig: expected a 'device:backend' for each device, got {backend!r}")

    def get_device_backend_map(self) -> dict[str, str]:
        return self.device_backend_map

    def __repr__(self) -> str:
        return ",".join(map(":".join, self.device_backend_map.items()))


def get_backend_config(group: Group = None) -> str:
    """The group's backend for each type of device, such as "cpu:gloo,cuda:gloo"."""
    return repr(BackendConfig(_group.get_backend(group)))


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
