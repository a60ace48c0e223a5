"""Moving CUDA tensors with CuPy's binding of NCCL, on the current stream. It has never run on a GPU.

The ranks still meet and agree through the host, so NCCL is given only calls that all of them make.
"""

from __future__ import annotations

import importlib
from typing import Any

from eagerflow._backends.cuda import runtime
from eagerflow._core.values.device import device
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._channel import Channel
from eagerflow.distributed._transport import Transport, array_of


def load_nccl() -> Any:
    """`cupy.cuda.nccl`, or None."""
    try:
        nccl = importlib.import_module("cupy.cuda.nccl")
    except ImportError:
        return None
    return nccl if nccl.available else None


class NcclTransport(Transport):
    threaded = False  # a stream belongs to its thread, and enqueueing does not block

    def __init__(self, channel: Channel, device: device) -> None:
        super().__init__(channel, device)
        self._nccl = load_nccl()
        own = self._nccl.get_unique_id() if channel.rank == 0 else None
        identity = channel.gathered("the start of NCCL", own)[0]
        with runtime.cupy().cuda.Device(device.index):
            self._comm = self._nccl.NcclCommunicator(channel.size, identity, channel.rank)

    def _enqueue(self, name: str, *arguments: int) -> None:
        with runtime.cupy().cuda.Device(self.device.index):
            getattr(self._comm, name)(*arguments, runtime.current_stream())

    def _reduction(self, staged: Tensor, op: str) -> tuple[int, ...]:
        """In place. A complex number is summed as two reals."""
        if op in ("BAND", "BOR", "BXOR"):
            raise ValueError(f"NCCL has no ReduceOp.{op}; use a CPU tensor")
        array, parts = array_of(staged), 2 if staged.dtype.is_complex else 1
        family = {"i": "INT", "u": "UINT"}.get(array.dtype.kind, "FLOAT")
        names = f"NCCL_{family}{8 * staged.itemsize // parts}", f"NCCL_{op}"
        address = runtime.pointer(array)
        return address, address, parts * staged.numel(), *(getattr(self._nccl, name) for name in names)

    def _bytes(self, staged: Tensor) -> tuple[int, int, int]:
        return runtime.pointer(array_of(staged)), staged.nbytes, self._nccl.NCCL_UINT8

    def all_reduce(self, staged: Tensor, op: str) -> None:
        self._enqueue("allReduce", *self._reduction(staged, op))

    def reduce(self, staged: Tensor, op: str, root: int) -> None:
        self._enqueue("reduce", *self._reduction(staged, op), root)

    def broadcast(self, staged: Tensor, root: int) -> None:
        self._enqueue("broadcast", runtime.pointer(array_of(staged)), *self._bytes(staged), root)

    def exchange(self, sends: dict[int, Tensor], receives: dict[int, Tensor]) -> None:
        self._nccl.groupStart()
        try:
            for name, plan in (("send", sends), ("recv", receives)):
                for peer, staged in plan.items():
                    self._enqueue(name, *self._bytes(staged), peer)
        finally:
            self._nccl.groupEnd()

    def close(self) -> None:
        self._comm.destroy()
