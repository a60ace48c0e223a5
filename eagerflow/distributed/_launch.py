"""The `mpiexec` command that starts ranks on this machine."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig

from eagerflow import _ranks
from eagerflow.distributed._group import is_available


def _find_mpiexec(user: str) -> str:
    """The one installed with this Python comes first, since it belongs to the library that mpi4py loads."""
    folders = [os.path.dirname(sys.executable), sysconfig.get_path("scripts"), *os.get_exec_path()]
    folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    found = shutil.which("mpiexec", path=os.pathsep.join(folders))
    if found is None or not is_available():
        raise RuntimeError(f"{user} needs mpi4py and mpiexec; run `pip install mpi4py mpich`")
    return found


def launch_command(user: str, ranks: int, arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command that runs Python with `arguments` so many times, and its environment."""
    if ranks < 1:
        raise ValueError(f"{user}: expected at least one process, got {ranks}")
    if _ranks.launched():
        raise RuntimeError(
            f"{user}: this process is already a rank of an MPI job; start ranks in one way only"
        )
    environment = {"PYTHONUNBUFFERED": "1", **os.environ}  # a rank's output is a pipe
    return [_find_mpiexec(user), "-n", str(ranks), sys.executable, *arguments], environment
