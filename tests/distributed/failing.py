"""A two-rank training job in which rank 1 goes wrong, in the way that the first argument names."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from datetime import timedelta

import eagerflow as ef
from eagerflow import _ranks
from eagerflow import distributed as dist

how, is_culprit = sys.argv[1], os.environ["LOCAL_RANK"] == "1"
_ranks._GRACE = 0.5
if how.endswith(" beside a thread"):
    threading.Thread(target=time.sleep, args=(600,)).start()
if how.endswith(" beside a child"):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
how = how.partition(" beside ")[0]
if is_culprit and how == "exits before init":
    sys.exit(0)
if how == "raises before init":
    time.sleep(0 if is_culprit else 600)
    raise KeyError("the cause")
dist.init_process_group("gloo")
if how == "stalls":
    group = dist.new_group(timeout=timedelta(seconds=0.3))
    time.sleep(600 if is_culprit else 0)
    dist.barrier(group)
if how == "is late":
    time.sleep(600 if is_culprit else 0)
    dist.monitored_barrier(timeout=timedelta(seconds=0.3))
model = ef.nn.parallel.DistributedDataParallel(ef.nn.Linear(2, 2))
loader = ef.utils.data.DataLoader(ef.ones(6, 2), num_workers=1, multiprocessing_context="fork")
for step, batch in enumerate(loader):
    if how == "is interrupted" and step == 2:
        sys.stdout.write("waiting\n")
        sys.stdout.flush()
        time.sleep(600 if is_culprit else 0)
    if is_culprit and step == 2:
        if how == "raises":
            raise KeyError("the cause")
        if how == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "vanishes":
            os._exit(0)
        if how.startswith("calls "):
            getattr(ctypes.CDLL(None), how.removeprefix("calls "))(0)
        if how == "becomes another program":
            os.execv(sys.executable, [sys.executable, "-S", "-c", ""])
        if how == "runs out":
            break
        sys.exit(int(how.removeprefix("exits with ")))
    model(batch).sum().backward()
dist.barrier()
