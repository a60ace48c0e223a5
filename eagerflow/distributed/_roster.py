"""What a launcher of ours tells the ranks that it starts on one machine: their places, and each other."""

from __future__ import annotations

import io
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from eagerflow._core.memory.segments import nameless_file
from eagerflow._core.threads import get_num_threads

_VARIABLE = "EAGERFLOW_ROSTER"


class Roster:
    """The launcher's side. The process ids are in a file that has no name to be left behind."""

    def __init__(self, count: int) -> None:
        token = f"eagerflow-ranks-{secrets.token_hex(8)}"
        self._count, self._file = count, io.TextIOWrapper(nameless_file(token), "ascii")
        self._entry = f"{token} /proc/{os.getpid()}/fd/{self._file.fileno()}"

    def variables(self, index: int, first: int = 0, size: int | None = None) -> dict[str, str]:
        """torchrun's, for process `index` of this machine, whose ranks begin at `first`."""
        places = {"RANK": first + index, "LOCAL_RANK": index, "LOCAL_WORLD_SIZE": self._count}
        defaults = {
            "WORLD_SIZE": self._count,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": 29500,
            "OMP_NUM_THREADS": max(get_num_threads() // self._count, 1),
        }
        found = {name: os.environ.get(name, value) for name, value in defaults.items()} | places
        found |= {_VARIABLE: self._entry} | ({} if size is None else {"WORLD_SIZE": size})
        return {name: str(value) for name, value in found.items()}

    def publish(self, pids: Iterable[int | None]) -> None:
        print(*pids, file=self._file, flush=True)

    def close(self) -> None:
        self._file.close()


class Siblings(NamedTuple):
    """A rank's side."""

    token: str
    pids: list[str]

    def departed(self) -> set[int]:
        return {rank for rank, pid in enumerate(self.pids) if _has_exited(pid)}


def _has_exited(pid: str) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"Z"
    except OSError:
        return True


def siblings() -> Siblings | None:
    """A rank's own children inherit its variables, but are not on the roster."""
    token, _, path = os.environ.get(_VARIABLE, "").partition(" ")
    with suppress(OSError):
        while token in os.readlink(path):  # once the launcher is done, its number may be another file's
            if (line := Path(path).read_text()).endswith("\n"):
                return Siblings(token, line.split()) if str(os.getpid()) in line.split() else None
            time.sleep(0.005)  # others are yet to be started
    return None
