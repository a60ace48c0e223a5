"""Processes that train together. `eagerflow docs distributed` shows the manual."""

from eagerflow._absent import is_available as is_ucc_available
from eagerflow._absent import is_available as is_xccl_available
from eagerflow.distributed._composed import (
    BackendConfig,
    GroupName,
    all_gather_coalesced,
    all_reduce_coalesced,
    breakpoint,
    get_backend_config,
    get_default_backend_for_device,
    get_node_local_rank,
    is_backend_available,
    new_subgroups_by_enumeration,
    recv_object_list,
    send_object_list,
    split_group,
)
from eagerflow.distributed._debug import (
    DebugLevel,
    get_debug_level,
    set_debug_level,
    set_debug_level_from_env,
)
from eagerflow.distributed._group import (
    Backend,
    GroupMember,
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_pg_count,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_gloo_available,
    is_initialized,
    is_mpi_available,
    is_nccl_available,
    is_torchelastic_launched,
    new_group,
    new_subgroups,
)  # fmt: skip
from eagerflow.distributed._hooks import GradBucket
from eagerflow.distributed._job import (
    DistBackendError,
    DistError,
    DistNetworkError,
    DistStoreError,
    QueueEmptyError,
)
from eagerflow.distributed._messages import P2POp, batch_isend_irecv, irecv, isend, recv, send
from eagerflow.distributed._movements import (
    all_gather,
    all_gather_into_tensor,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    scatter,
)  # fmt: skip
from eagerflow.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    scatter_object_list,
)  # fmt: skip
from eagerflow.distributed._reductions import (
    ReduceOp,
    all_reduce,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    supports_complex,
)  # fmt: skip
from eagerflow.distributed._served_store import TCPStore
from eagerflow.distributed._store import FileStore, HashStore, PrefixStore, Store
from eagerflow.distributed._work import Work
from eagerflow.distributed.device_mesh import DeviceMesh, init_device_mesh

__all__ = [
    "Backend", "BackendConfig", "DebugLevel", "DeviceMesh", "DistBackendError", "DistError",
    "DistNetworkError", "DistStoreError", "FileStore", "GradBucket", "GroupMember", "GroupName", "HashStore",
    "P2POp", "PrefixStore", "ProcessGroup", "QueueEmptyError", "ReduceOp", "Store", "TCPStore", "Work",
    "all_gather", "all_gather_coalesced", "all_gather_into_tensor", "all_gather_object", "all_gather_single",
    "all_reduce", "all_reduce_coalesced", "all_to_all", "all_to_all_single", "barrier", "batch_isend_irecv",
    "breakpoint", "broadcast", "broadcast_object_list", "destroy_process_group", "gather", "gather_object",
    "get_backend", "get_backend_config", "get_debug_level", "get_default_backend_for_device",
    "get_global_rank", "get_group_rank", "get_node_local_rank", "get_pg_count", "get_process_group_ranks",
    "get_rank", "get_world_size", "group", "init_device_mesh", "init_process_group", "irecv", "is_available",
    "is_backend_available", "is_gloo_available", "is_initialized", "is_mpi_available", "is_nccl_available",
    "is_torchelastic_launched", "is_ucc_available", "is_xccl_available", "isend", "monitored_barrier",
    "new_group", "new_subgroups", "new_subgroups_by_enumeration", "recv", "recv_object_list", "reduce",
    "reduce_op", "reduce_scatter", "reduce_scatter_single", "reduce_scatter_tensor", "scatter",
    "scatter_object_list", "send", "send_object_list", "set_debug_level", "set_debug_level_from_env",
    "split_group", "supports_complex",
]  # fmt: skip

all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor  # their newer names
reduce_op = ReduceOp  # its older name
