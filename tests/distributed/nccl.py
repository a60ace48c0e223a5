"""Checks of the "nccl" backend's wiring, on doubles of CuPy and NCCL. They are no run on a GPU."""

import sys
from types import SimpleNamespace

import numpy as np

import eagerflow as ef
from eagerflow import distributed as dist
from eagerflow.distributed import _group
from tests.cuda import double
from tests.cuda.memory import view
from tests.distributed.launching import run_checks

TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
OPS = ["SUM", "PROD", "MAX", "MIN"]
calls, grouped = [], []


class Communicator:
    """`cupy.cuda.nccl.NcclCommunicator`, with its arguments in its order."""

    def __init__(self, ndev, identity, rank):
        self.mpi, self.comm = _group._job.mpi, _group._job.mpi.COMM_WORLD.Dup()
        assert (ndev, rank, identity) == (self.comm.size, self.comm.rank, b"made on 0")

    def _array(self, name, pointer, count, datatype, stream):
        calls.append((name, stream))
        return view(pointer, (count,), np.dtype(TYPES[datatype]))

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        sent = self._array("allReduce", sendbuf, count, datatype, stream)
        self.comm.Allreduce(sent.copy(), view(recvbuf, (count,), sent.dtype), getattr(self.mpi, OPS[op]))

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        sent = self._array("reduce", sendbuf, count, datatype, stream)
        self.comm.Reduce(sent.copy(), view(recvbuf, (count,), sent.dtype), getattr(self.mpi, OPS[op]), root)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        sent = self._array("broadcast", sendbuff, count, datatype, stream)
        view(recvbuff, (count,), sent.dtype)[:] = self.comm.bcast(sent, root)

    def send(self, sendbuf, count, datatype, peer, stream):
        grouped[-1].append(self.comm.Isend(self._array("send", sendbuf, count, datatype, stream), peer))

    def recv(self, recvbuf, count, datatype, peer, stream):
        grouped[-1].append(self.comm.Irecv(self._array("recv", recvbuf, count, datatype, stream), peer))

    def destroy(self):
        self.comm.Free()


def check_collectives_use_the_current_stream(rank, size):
    own = ef.full((2,), rank + 1.0).cuda()
    total, part, joined = own.clone(), own.clone(), ef.zeros(4).cuda()
    wave = ef.tensor([1j * rank + 1]).cuda()
    with ef.cuda.stream(stream := ef.cuda.Stream()):
        assert dist.all_reduce(total, async_op=True).wait()
        dist.all_reduce(wave)
        dist.all_gather_into_tensor(joined, own)
        dist.reduce_scatter_tensor(part, joined)
        dist.broadcast(own, 1)
    assert ef.cat([total, joined, part, own]).tolist() == [3, 3, 1, 1, 2, 2, *[2 * rank + 2] * 2, 2, 2]
    assert wave.item() == 2 + 1j
    assert set(calls) == {
        (name, stream.cuda_stream) for name in ("allReduce", "reduce", "broadcast", "send", "recv")
    }
    calls.clear()
    dist.all_reduce(on_host := ef.ones(1))
    assert on_host.item() == 2 and not calls


def check_training_on_either_backend(rank, size):
    for group, through_nccl in ((None, True), (dist.new_group(backend="gloo"), False)):
        calls.clear()
        model = ef.nn.Linear(2, 1, bias=False).cuda()
        wrapped = ef.nn.parallel.DistributedDataParallel(model, device_ids=[0], process_group=group)
        wrapped(ef.tensor([[1.0, 4.0 * rank]])).backward(ef.ones(1, 1).cuda())
        assert model.weight.grad.is_cuda and model.weight.grad.tolist() == [[1, 2]]
        assert bool(calls) == through_nccl


if __name__ == "__main__":
    sys.modules["cupy.cuda.nccl"] = SimpleNamespace(
        available=True,
        NcclCommunicator=Communicator,
        get_unique_id=lambda: f"made on {_group._job.rank}".encode(),
        groupStart=lambda: grouped.append([]),
        groupEnd=lambda: _group._job.mpi.Request.Waitall(grouped.pop()),
        **{f"NCCL_{name.upper()}": code for names in (TYPES, OPS) for code, name in enumerate(names)},
    )
    with double.installed():
        run_checks(globals(), "nccl")
