"""Running programs as several ranks."""

import os
import subprocess
import sys
import traceback
from datetime import timedelta
from pathlib import Path

from eagerflow import distributed as dist
from eagerflow.distributed._launch import find_mpiexec

ROOT = Path(__file__).parents[2]


def environment(**extra):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return {**inherited, "PYTHONPATH": str(ROOT), **extra}


def launcher(ranks):
    return [sys.executable, "-m", "eagerflow", "run", "--nproc", str(ranks)]


def mpiexec(ranks):
    return [find_mpiexec(), "-n", str(ranks), sys.executable]


def torchrun(ranks):
    return [sys.executable, "-m", "eagerflow.distributed.run", "--nproc-per-node", str(ranks)]


def run(*command, timeout=120, **extra):
    """The exit status, and stdout and stderr together."""
    done = subprocess.run(
        list(map(str, command)), env=environment(**extra), timeout=timeout, text=True,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    return done.returncode, done.stdout


def checks_in(names):
    return [name for name in names if name.startswith("check_")]


def run_checks(names, backend="gloo"):
    """In a rank: call each `check_...`, and say that it passed."""
    dist.init_process_group(backend, timeout=timedelta(seconds=60))
    for name in sys.argv[1:] or checks_in(names):
        try:
            names[name](dist.get_rank(), dist.get_world_size())
        except BaseException:
            sys.stderr.write(f"{name} failed on rank {dist.get_rank()}:\n{traceback.format_exc()}")
            raise SystemExit(1) from None
        dist.barrier()
        if dist.get_rank() == 0:
            sys.stdout.write(f"{name} passed\n")
    dist.destroy_process_group()
