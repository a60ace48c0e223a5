"""Process groups: making them, asking about them, and ending them."""

from __future__ import annotations

import enum
import importlib.util
import operator
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from eagerflow import _ranks
from eagerflow._backends.cuda import runtime
from eagerflow._core.values.device import CPU, as_device, device
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow.distributed._channel import Channel
from eagerflow.distributed._job import Job
from eagerflow.distributed._joining import join, stated
from eagerflow.distributed._mpi import MpiJob
from eagerflow.distributed._nccl import NcclTransport, load_nccl
from eagerflow.distributed._served_store import meeting_place
from eagerflow.distributed._transport import Transport
from eagerflow.distributed._work import seconds

_DEFAULT_TIMEOUT = timedelta(minutes=30)
_job: Job | None = None
_root: Channel | None = None  # of all ranks; under MPI it outlasts the default group


class Backend(str, enum.Enum):
    """The backends' names. "gloo" and "mpi" both mean what joins the ranks: MPI or sockets."""

    MPI, GLOO, NCCL = "mpi", "gloo", "nccl"

    def __str__(self) -> str:
        return str(self.value)


Backend.default_device_backend_map = {"cpu": "gloo", "cuda": "nccl"}  # type: ignore[attr-defined]


class ProcessGroup:
    """Some ranks that communicate. `init_process_group` and `new_group` make these."""

    __module__ = "eagerflow.distributed"

    def __init__(self, channel: Channel, backend: str, device_id: device | None = None) -> None:
        self._channel, self._backend, self.bound_device_id = channel, backend, device_id
        self._transports: dict[device, Transport] = {CPU: Transport(channel)}
        if device_id is not None:
            self._transport_on(device_id)

    def rank(self) -> int:
        """This process's position in the group."""
        return self._channel.rank

    def size(self) -> int:
        """The number of ranks."""
        return self._channel.size

    def _transport_on(self, where: device) -> Transport:
        if where is not CPU and self.bound_device_id not in (None, where):
            raise ValueError(f"the process group is bound to {self.bound_device_id}, got a tensor on {where}")
        if "nccl" not in self._backend:
            where = CPU
        if where not in self._transports:
            self._transports[where] = NcclTransport(self._channel, where)
        return self._transports[where]

    def _transport(self, name: str, tensors: Sequence[Tensor]) -> Transport:
        for tensor in tensors:
            require_tensor(name, tensor)
        if len(devices := {tensor.device for tensor in tensors}) > 1:
            raise ValueError(f"{name}: expected tensors on one device, got {sorted(map(str, devices))}")
        return self._transport_on(tensors[0].device)

    def _position(self, name: str, what: str, in_job: int | None, in_group: int | None) -> int:
        """The member that was named by the argument `what`, or by `group_<what>`."""
        members = self._channel.members
        if in_job is not None and in_group is None:
            if operator.index(in_job) in members:
                return members.index(in_job)
            raise ValueError(f"{name}: {what}={in_job} is not among the group's ranks, {members}")
        if in_group is None or in_job is not None:
            raise ValueError(f"{name}: expected exactly one of {what} and group_{what}")
        if not 0 <= operator.index(in_group) < len(members):
            raise ValueError(f"{name}: group_{what}={in_group} is not in a group of {len(members)}")
        return int(in_group)

    def _close(self) -> None:
        for transport in self._transports.values():
            transport.close()
        if self._channel is not _root:
            self._channel.close()


class GroupMember:
    """`WORLD` is the default group. `new_group` gives `NON_GROUP_MEMBER` to the ranks that it leaves out."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember
Group = ProcessGroup | int | None
_groups: list[ProcessGroup] = []
_made = 0  # groups since `init_process_group`, whether this rank is in them or not


def _describe(name: str, group: Group) -> ProcessGroup | None:
    if GroupMember.WORLD is None:
        raise ValueError(
            f"{name}: the default process group has not been initialized; call init_process_group"
        )
    if group is None or isinstance(group, ProcessGroup):
        if group is not None and group not in _groups:
            raise ValueError(f"{name}: the process group has been destroyed")
        return group or GroupMember.WORLD
    if group != GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"{name}: group must be a ProcessGroup or None, got {group!r}")
    return None


def refuse_child(name: str) -> None:
    if (_job is not None and _job.pid != os.getpid()) or (_ranks.launched() and not _ranks.is_rank()):
        raise RuntimeError(f"{name}: called in a rank's child process, such as a worker; call it in the rank")


def member_of(name: str, group: Group, async_op: bool = False) -> ProcessGroup | None:
    """The group to communicate in, or None on a rank outside it. Earlier results are put in place."""
    found = _describe(name, group)
    if found is not None:
        if found._channel.job.pid != os.getpid():
            refuse_child(name)
        found._channel.settle(wait=not async_op)
        found._channel.job.collect_messages(2 if async_op else None)  # 2: more than a call can add
    return found


def required(name: str, group: Group) -> ProcessGroup:
    if (found := _describe(name, group)) is None:
        raise ValueError(f"{name}: this rank is not in the group")
    return found


def default_group() -> ProcessGroup:
    return required("the default group", None)


def is_available() -> bool:
    """True: ranks need nothing but eagerflow to meet."""
    return True


is_gloo_available = is_available


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_nccl_available() -> bool:
    """Whether a GPU, and CuPy with NCCL, are there."""
    return runtime.device_count() > 0 and load_nccl() is not None


def is_torchelastic_launched() -> bool:
    """Whether `torchrun` started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_initialized() -> bool:
    """Whether there is a default group."""
    return GroupMember.WORLD is not None


def _backend_name(name: str, backend: str | None, device_id: device | None) -> str:
    if backend is None:
        backend = (
            "nccl" if device_id is not None or is_nccl_available() else "mpi" if _ranks.launched() else "gloo"
        )
    backend = backend.lower() if isinstance(backend, str) else repr(backend)
    known = {"mpi", "gloo", "nccl", "cpu:mpi", "cpu:gloo", "cuda:mpi", "cuda:gloo", "cuda:nccl"}
    if not known.issuperset(backend.split(",")):
        raise ValueError(f"{name}: expected the backend 'mpi', 'gloo' or 'nccl', got {backend!r}")
    if "nccl" in backend and not is_nccl_available():
        raise RuntimeError(
            f"{name}: the backend 'nccl' needs a GPU, CuPy and NCCL (the extra cuda12 or cuda13); "
            "on CPUs pass 'gloo'"
        )
    return backend


def _bound_device(name: str, device_id: device | int | None) -> device | None:
    if device_id is not None and device(device_id).index is None:
        raise ValueError(f"{name}: device_id must be a CUDA device with an index, got {device_id}")
    return None if device_id is None else as_device(device_id)


def _refuse(name: str, **arguments: Any) -> None:
    for argument, value in arguments.items():
        if value:
            raise NotImplementedError(f"{name}: {argument} is not supported; leave it out")


def _check_place(job: Job, rank: int, world_size: int) -> None:
    for name, given, actual in (("world_size", world_size, job.size), ("rank", rank, job.rank)):
        if stated(name, given) not in (None, actual):
            source = name if given != -1 else f"${name.upper()}"
            raise ValueError(
                f"init_process_group: {source} is {stated(name, given)}, but MPI made this process rank "
                f"{job.rank} of {job.size}; start all the ranks with one `mpiexec -n N`, of the MPI library "
                "that mpi4py uses"
            )


def _start_job(backend: str, init_method: str | None, rank: int, world_size: int, timeout: float) -> Job:
    # Not on import, since libraries would take the independent tasks of one `srun` for ranks.
    if "RANK" not in os.environ and "WORLD_SIZE" not in os.environ:
        given = {"RANK": rank, "WORLD_SIZE": world_size}
        _ranks.adopt_slurms({name: str(value) for name, value in given.items() if value != -1})
    mpi_knows = "PMIX_RANK" in os.environ or stated("world_size", world_size) is None  # `srun --mpi=pmix`
    only_mpi_knows = backend == "mpi" and mpi_knows and is_mpi_available()
    if not _ranks.launched() and not only_mpi_knows:
        return join(init_method, rank, world_size, timeout)
    job = MpiJob(timeout)
    job.guard_abrupt_exit(is_initialized)
    return job


def _release_job() -> None:
    global _job, _root
    if _job is not None and _job.release():
        _job = _root = None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: device | int | None = None,
) -> None:
    """Make the default group: a world of one, unless `world_size`, $WORLD_SIZE or `srun` says more.

    Ranks that `mpiexec` started meet through MPI, and those of our launchers where these say. Any others
    meet at `init_method`, by default $MASTER_ADDR and $MASTER_PORT. `timeout` limits each wait for a rank.
    """
    global _job, _root, _made
    name = "init_process_group"
    refuse_child(name)
    if is_initialized():
        raise ValueError(f"{name}: trying to initialize the default process group twice")
    _refuse(name, group_name=group_name, pg_options=pg_options)
    if store is not None:
        if -1 in (rank, world_size):
            raise ValueError(f"{name}: a store needs rank and world_size")
        init_method = meeting_place(store, rank)
    if init_method not in (None, "env://"):
        if not str(init_method).startswith(("tcp://", "file://")):
            raise ValueError(f"{name}: expected init_method env://, tcp:// or file://, got {init_method!r}")
        if -1 in (rank, world_size):
            raise ValueError(f"{name}: init_method={init_method!r} needs rank and world_size")
    limit = seconds(name, _DEFAULT_TIMEOUT if timeout is None else timeout)
    bound = _bound_device(name, device_id)
    backend = _backend_name(name, backend, bound)
    if _job is None or _root is None:
        _job = _start_job(backend, init_method, rank, world_size, limit)
        _root = Channel(_job, _job.world, list(range(_job.size)), "world", limit)
    _root.timeout = limit
    try:
        _check_place(_job, rank, world_size)
        _root.gathered(f"{name}({'nccl' if 'nccl' in backend else 'mpi'})")
    except BaseException:
        _release_job()
        raise
    GroupMember.WORLD = ProcessGroup(_root, backend, bound)
    _groups.append(GroupMember.WORLD)
    _made = 1


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: device | int | None = None,
) -> ProcessGroup | int:
    """A group of these ranks, by default all. Every rank calls this, whether it is among them or not."""
    name = "new_group"
    refuse_child(name)
    _refuse(name, pg_options=pg_options, use_local_synchronization=use_local_synchronization)
    _refuse(name, group_desc=group_desc)
    world = required(name, None)
    members = sorted(map(operator.index, range(world.size()) if ranks is None else ranks))
    return derived(name, world, members, timeout, backend, _bound_device(name, device_id))


def derived(
    name: str,
    parent: ProcessGroup,
    members: list[int],
    timeout: timedelta | None,
    backend: str | None,
    bound: device | None = None,
) -> ProcessGroup | int:
    """A group of these positions in another, all of whose ranks call this."""
    global _made
    if not members or len(set(members).intersection(range(parent.size()))) != len(members):
        raise ValueError(f"{name}: expected distinct ranks from 0 to {parent.size() - 1}, got {members}")
    bound = bound or parent.bound_device_id
    backend = _backend_name(name, backend or parent._backend, bound)
    limit = parent._channel.timeout if timeout is None else seconds(name, timeout)
    channel = parent._channel.derive(f"{name}({members}, {backend!r})", members, limit)
    _made += 1
    if channel is None:
        return GroupMember.NON_GROUP_MEMBER
    _groups.append(ProcessGroup(channel, backend, bound))
    return _groups[-1]


def get_pg_count() -> int:
    """How many groups have been made, counting the default one."""
    return _made if is_initialized() else 0


def new_subgroups(
    group_size: int, group: Group = None, timeout: timedelta | None = None, backend: str | None = None
) -> tuple[ProcessGroup | int, list[ProcessGroup | int]]:
    """Cut the ranks of a group into groups of `group_size`. Gives this rank's, and all of them."""
    ranks = required("new_subgroups", group)._channel.members
    if group_size < 1 or len(ranks) % group_size:
        raise ValueError(f"new_subgroups: group_size must divide {len(ranks)}, got {group_size}")
    groups = [
        new_group(ranks[at : at + group_size], timeout, backend) for at in range(0, len(ranks), group_size)
    ]
    return groups[get_rank(group) // group_size], groups


def destroy_process_group(group: Group = None) -> None:
    """End a group; with the default group, all of them. It waits for this rank's own calls only."""
    found = member_of("destroy_process_group", group)
    for each in _groups.copy():
        if found in (each, GroupMember.WORLD):
            each._channel.settle()
            _groups.remove(each)
            each._close()
    if found is GroupMember.WORLD:
        GroupMember.WORLD = None
        _release_job()


def get_rank(group: Group = None) -> int:
    """This process's position in the group, or -1 outside it."""
    return found.rank() if (found := _describe("get_rank", group)) else -1


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 outside it."""
    return found.size() if (found := _describe("get_world_size", group)) else -1


def get_backend(group: Group = None) -> str:
    """The backend's name, as it was given."""
    return required("get_backend", group)._backend


def get_process_group_ranks(group: Group) -> list[int]:
    """The group's members, as ranks of the default group."""
    return required("get_process_group_ranks", group)._channel.members.copy()


def get_group_rank(group: Group, global_rank: int) -> int:
    """The position in `group` of a rank of the default group."""
    return required("get_group_rank", group)._position("get_group_rank", "rank", global_rank, None)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The rank in the default group of a position in `group`."""
    found = required("get_global_rank", group)
    return found._channel.members[found._position("get_global_rank", "rank", None, group_rank)]
