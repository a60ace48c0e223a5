"""Collectives that move tensors unchanged."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from eagerflow._backends.cuda import runtime
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._group import Group, ProcessGroup, member_of
from eagerflow.distributed._job import DistError
from eagerflow.distributed._staging import check_list, describe, run, write
from eagerflow.distributed._work import Work, seconds

Plan = dict[int, Tensor]  # by the other rank's position in the group


def barrier(
    group: Group = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Wait until every rank has called this, after finishing its work on the CUDA devices named."""
    if (found := member_of("barrier", group, async_op)) is None:
        return None
    if "nccl" in found._backend:
        for index in device_ids or [runtime.current_device()]:
            with runtime.cupy().cuda.Device(index):
                runtime.cupy().cuda.runtime.deviceSynchronize()
    work = found._channel.submit("barrier()", found._channel.agree, background=async_op)
    return work if async_op else None


def monitored_barrier(
    group: Group = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """`barrier` with a time limit of its own. The error names the first late rank, or all of them."""
    name = "monitored_barrier"
    if (found := member_of(name, group)) is None:
        return
    channel = found._channel
    limit = channel.timeout if timeout is None else seconds(name, timeout)
    channel.submit(f"{name}()", lambda: channel.roll_call(limit, wait_all_ranks))


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Replace `tensor` by that of rank `src`."""
    name = "broadcast"
    if (found := member_of(name, group, async_op)) is None:
        return None
    root, transport = found._position(name, "src", src, group_src), found._transport(name, [tensor])
    is_root = root == found.rank()
    staged = transport.stage(tensor) if is_root else transport.empty(tensor.shape, tensor.dtype)

    def task() -> None:
        transport.channel.agree()
        transport.broadcast(staged, root)

    description = f"{name}({describe(tensor)}, src={found._channel.members[root]})"
    results = [] if is_root else [(tensor, staged)]
    return run(transport, description, task, lambda _: write(name, results) or [tensor], async_op)


def _exchange(name: str, found: ProcessGroup, sends: Plan, receives: Plan, async_op: bool) -> Work | None:
    transport = found._transport(name, [*sends.values(), *receives.values()])
    distinct = {id(tensor): tensor for tensor in sends.values()}
    staged = {key: transport.stage(tensor) for key, tensor in distinct.items()}
    outgoing = {peer: staged[id(tensor)] for peer, tensor in sends.items()}
    incoming = {peer: transport.empty(tensor.shape, tensor.dtype) for peer, tensor in receives.items()}
    # As in PyTorch, a 0-d tensor can be gathered into one of shape (1,).
    note = [
        {peer: describe(tensor).replace("[]", "[1]") for peer, tensor in plan.items()}
        for plan in (sends, receives)
    ]

    def task() -> None:
        notes, members = transport.channel.agree(note), transport.channel.members
        for sender, (sent, _) in enumerate(notes):
            for receiver, (_, expected) in enumerate(notes):
                if sent.get(receiver) != expected.get(sender):
                    raise DistError(
                        f"{name}: the ranks disagree: rank {members[sender]} sends "
                        f"{sent.get(receiver, 'nothing')} to rank {members[receiver]}, which expects "
                        f"{expected.get(sender, 'nothing')}"
                    )
        transport.exchange(outgoing, incoming)

    results = list(zip(receives.values(), incoming.values()))
    return run(transport, f"{name}()", task, lambda _: write(name, results), async_op)


def _split(name: str, tensor: Tensor, sizes: Sequence[int] | None, ranks: int) -> Plan:
    """Views of the first dimension's parts: of these sizes, or equal."""
    length = len(tensor) if tensor.ndim else -1
    sizes = list(sizes or [length // ranks] * ranks)
    if len(sizes) != ranks or sum(sizes) != length or min(sizes) < 0:
        raise ValueError(
            f"{name}: cannot split the first dimension of {describe(tensor)} into {sizes} for {ranks} ranks"
        )
    return dict(enumerate(tensor.detach().split(sizes)))


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list[i]` with the `tensor` of rank i. Their shapes may differ between ranks."""
    name = "all_gather"
    if (found := member_of(name, group, async_op)) is None:
        return None
    receives = dict(enumerate(check_list(name, "tensor_list", tensor_list, found.size())))
    return _exchange(name, found, dict.fromkeys(receives, tensor), receives, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """`all_gather`, with the parts joined or stacked along the first dimension of `output_tensor`."""
    name = "all_gather_into_tensor"
    if (found := member_of(name, group, async_op)) is None:
        return None
    found._transport(name, [output_tensor, input_tensor])
    if output_tensor.numel() != found.size() * input_tensor.numel():
        raise ValueError(
            f"{name}: output {describe(output_tensor)} must hold {found.size()} of {describe(input_tensor)}"
        )
    receives = _split(name, output_tensor if output_tensor.ndim else output_tensor[None], None, found.size())
    part = input_tensor.detach().reshape(receives[0].shape)
    return _exchange(name, found, dict.fromkeys(receives, part), receives, async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """On rank `dst`, by default 0, fill `gather_list[i]` with the `tensor` of rank i."""
    if (found := member_of("gather", group, async_op)) is None:
        return None
    root = found._position("gather", "dst", 0 if dst is group_dst is None else dst, group_dst)
    parts = check_list("gather", "gather_list", gather_list, found.size() * (root == found.rank()))
    return _exchange("gather", found, {root: tensor}, dict(enumerate(parts)), async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fill the `tensor` of rank i with the `scatter_list[i]` of rank `src`, by default 0."""
    if (found := member_of("scatter", group, async_op)) is None:
        return None
    root = found._position("scatter", "src", 0 if src is group_src is None else src, group_src)
    parts = check_list("scatter", "scatter_list", scatter_list, found.size() * (root == found.rank()))
    return _exchange("scatter", found, dict(enumerate(parts)), {root: tensor}, async_op)


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Fill output i of rank j with input j of rank i."""
    name = "all_to_all"
    if (found := member_of(name, group, async_op)) is None:
        return None
    sends = dict(enumerate(check_list(name, "input_tensor_list", input_tensor_list, found.size())))
    receives = dict(enumerate(check_list(name, "output_tensor_list", output_tensor_list, found.size())))
    return _exchange(name, found, sends, receives, async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` on parts of the first dimension, which are equal unless their sizes are given."""
    name = "all_to_all_single"
    if (found := member_of(name, group, async_op)) is None:
        return None
    found._transport(name, [output, input])
    sends = _split(name, input, input_split_sizes, found.size())
    return _exchange(name, found, sends, _split(name, output, output_split_sizes, found.size()), async_op)
