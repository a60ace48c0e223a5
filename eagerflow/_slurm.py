"""torchrun's variables, from those that Slurm's `srun` gives each of its tasks."""

from __future__ import annotations

import os
import re

_PORTS = range(20000, 30000)  # below those that the kernel hands out


def _tasks_on(node: int, counts: str) -> str:
    """`counts` is such as "4(x2),3": four tasks on each of two nodes, and three on the next."""
    for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts):
        if (node := node - int(nodes or 1)) < 0:
            return str(count)
    return ""


def _first_host(hosts: str) -> str:
    """`hosts` is such as "rack[2-3]n[07-09,12],login"."""
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", hosts).partition(",")[0]


def task_variables() -> dict[str, str]:
    """Nothing unless this is one of a step's several tasks. A batch script, or a shell of `--pty`, is not."""

    def number(name: str) -> int:
        return int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0

    size = number("STEP_NUM_TASKS") or (os.environ.get("ENVIRONMENT") != "BATCH" and number("NTASKS"))
    if size < 2 or "SLURM_PROCID" not in os.environ or number("PTY_PORT"):
        return {}
    here = _tasks_on(number("NODEID"), os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    first = _first_host(os.environ.get("SLURM_STEP_NODELIST", ""))
    port = _PORTS[(number("JOB_ID") * 101 + number("STEP_ID")) % len(_PORTS)]  # jobs may share a node
    found = {
        "RANK": str(number("PROCID")),
        "WORLD_SIZE": str(size),
        "LOCAL_RANK": str(number("LOCALID")),
        "LOCAL_WORLD_SIZE": here,
        "MASTER_ADDR": "127.0.0.1" if here == str(size) else first,
        "MASTER_PORT": str(port),
    }
    return {name: value for name, value in found.items() if value}
