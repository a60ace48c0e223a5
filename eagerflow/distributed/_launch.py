"""The command that starts ranks on this machine: `mpiexec` where there is one, or else `torchrun`."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig

from eagerflow import _ranks
from eagerflow.distributed._group import is_mpi_available

# By itself Open MPI binds each of two ranks to one core, and starts no more ranks than there are cores.
# These are its settings in releases 4 and 5.
_OPEN_MPI = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def find_mpiexec() -> str | None:
    """The one installed with this Python comes first, since it belongs to the library that mpi4py loads."""
    folders = [os.path.dirname(sys.executable), sysconfig.get_path("scripts"), *os.get_exec_path()]
    folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    return shutil.which("mpiexec", path=os.pathsep.join(folders)) if is_mpi_available() else None


def launch_command(user: str, ranks: int, arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command that runs Python with `arguments` so many times, and its environment."""
    if ranks < 1:
        raise ValueError(f"{user}: expected at least one process, got {ranks}")
    if _ranks.launched():
        raise RuntimeError(
            f"{user}: this process is already a rank of an MPI job; start ranks in one way only"
        )
    torchrun = [sys.executable, "-m", "eagerflow.distributed.run", f"--nproc-per-node={ranks}", "--no-python"]
    launcher = [mpiexec, "-n", str(ranks)] if (mpiexec := find_mpiexec()) else torchrun
    environment = {"PYTHONUNBUFFERED": "1", **_OPEN_MPI, **os.environ}  # a rank's output may be a pipe
    return [*launcher, sys.executable, *arguments], environment
