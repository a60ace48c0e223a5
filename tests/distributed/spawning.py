"""A PyTorch program that starts its own ranks."""

import ctypes
import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, size, results, how):
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355")
    dist.init_process_group("gloo", rank=rank, world_size=size)
    if rank == 1 and how == "raises":
        raise KeyError("the cause")
    if rank == 1 and how == "vanishes":
        ctypes.CDLL(None).exit(0)
    total = torch.tensor(rank + 1)
    dist.all_reduce(total)
    results.put((rank, total.item()))
    dist.destroy_process_group()


if __name__ == "__main__":
    results = mp.get_context("spawn").SimpleQueue()
    for how in sys.argv[1:]:
        try:
            mp.spawn(work, args=(2, results, how), nprocs=2)
            print("results", sorted([results.get(), results.get()]))
        except mp.ProcessRaisedException as error:
            print("raised in", error.error_index, str(error).splitlines()[-1])
        except mp.ProcessExitedException:
            print("exited early")
