"""Collectives that combine the ranks' values."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._group import Group, ProcessGroup, member_of
from eagerflow.distributed._staging import check_list, describe, run, write
from eagerflow.distributed._transport import Transport
from eagerflow.distributed._work import Work

# MPI has no floats under 32 bits, and NCCL no 16-bit integers. The result is rounded once.
WIDER = {
    **dict.fromkeys((*dtypes.FLOAT8, *dtypes.HALVES), dtypes.float32),
    dtypes.int16: dtypes.int32,
    dtypes.uint16: dtypes.int32,
    dtypes.bool_: dtypes.uint8,
}


class ReduceOp(enum.Enum):
    """How values are combined. For bool, SUM and MAX mean "or", and PRODUCT and MIN "and"."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's name for the members' class


def supports_complex(reduceOp: ReduceOp) -> bool:
    """Whether it applies to complex tensors."""
    return reduceOp in (ReduceOp.SUM, ReduceOp.AVG)


class _Reduction:
    """One tensor in the form in which it is reduced."""

    def __init__(self, name: str, transport: Transport, tensor: Tensor, op: ReduceOp) -> None:
        if not isinstance(op, ReduceOp):
            raise TypeError(f"{name}: op must be a ReduceOp, got {op!r}")
        dtype, kind = tensor.dtype, op.name
        if (
            (dtype.is_complex and not supports_complex(op))
            or (dtype.is_floating_point and kind.startswith("B"))
            or (kind == "AVG" and not dtype._inexact)
        ):
            raise ValueError(f"{name}: ReduceOp.{kind} does not apply to {dtype}")
        logical = {"SUM": "MAX", "PRODUCT": "MIN"} if dtype is dtypes.bool_ else {}
        self.op = {"AVG": "SUM", "PRODUCT": "PROD", **logical}.get(kind, kind)
        self.divisor = transport.channel.size if kind == "AVG" else 1
        self.staged = [transport.stage(tensor, WIDER.get(dtype))]
        if dtype.is_floating_point and kind in ("MIN", "MAX"):  # MPI's comparisons can swallow NaN
            flags = transport.stage(self.staged[0].isnan(), dtypes.int8)
            self.staged.append(flags if kind == "MAX" else flags.neg_())

    def result(self) -> Tensor:
        values, *flags = self.staged
        if flags:
            values.masked_fill_(flags[0] != 0, float("nan"))
        return values if self.divisor == 1 else values.div_(self.divisor)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Replace `tensor`, on every rank, by the combination of them all."""
    name = "all_reduce"
    if (found := member_of(name, group, async_op)) is None:
        return None
    transport = found._transport(name, [tensor])
    reduction = _Reduction(name, transport, tensor, op)

    def task() -> None:
        transport.channel.agree()
        for staged in reduction.staged:
            transport.all_reduce(staged, reduction.op)

    description = f"{name}({describe(tensor)}, {op.name})"
    return run(transport, description, task, lambda _: write(name, [(tensor, reduction.result())]), async_op)


def _reduce_to_roots(
    name: str, found: ProcessGroup, output: Tensor, parts: dict[int, Tensor], op: ReduceOp, async_op: bool
) -> Work | None:
    """Combine each part on the rank that it is for, into that rank's `output`."""
    transport = found._transport(name, [output, *parts.values()])
    reductions = {root: _Reduction(name, transport, part, op) for root, part in parts.items()}
    own = parts.get(found.rank(), output)
    if (own.numel(), own.dtype) != (output.numel(), output.dtype):
        raise ValueError(f"{name}: this rank's part is {describe(own)}, but its output {describe(output)}")

    def task() -> None:
        transport.channel.agree()
        for root, reduction in reductions.items():
            for staged in reduction.staged:
                transport.reduce(staged, reduction.op, root)

    def deliver(_: None) -> list[Tensor]:
        own = reductions.get(found.rank())
        return [output] if own is None else write(name, [(output, own.result())])

    listed = ", ".join(f"{describe(part)} to {found._channel.members[root]}" for root, part in parts.items())
    return run(transport, f"{name}({listed}, {op.name})", task, deliver, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Replace `tensor`, on rank `dst`, by the combination of all the ranks'."""
    if (found := member_of("reduce", group, async_op)) is None:
        return None
    root = found._position("reduce", "dst", dst, group_dst)
    return _reduce_to_roots("reduce", found, tensor, {root: tensor}, op, async_op)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give rank i the combination of all the ranks' `input_list[i]`."""
    name = "reduce_scatter"
    if (found := member_of(name, group, async_op)) is None:
        return None
    parts = check_list(name, "input_list", input_list, found.size())
    return _reduce_to_roots(name, found, output, dict(enumerate(parts)), op, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """`reduce_scatter`, with the parts joined or stacked along the first dimension of `input`."""
    name = "reduce_scatter_tensor"
    if (found := member_of(name, group, async_op)) is None:
        return None
    found._transport(name, [output, input])
    if input.numel() != found.size() * output.numel():
        raise ValueError(f"{name}: input {describe(input)} must hold {found.size()} of {describe(output)}")
    parts = input.detach().reshape(found.size(), output.numel())
    return _reduce_to_roots(name, found, output, dict(enumerate(parts)), op, async_op)
