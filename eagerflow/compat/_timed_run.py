"""`python -m ... REPORT (-m | --) PROGRAM ARGS` runs a program, and writes each op's total time as JSON."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from typing import Any

from eagerflow._core.dispatch.writes import WriteOp
from eagerflow._core.mode import Interpreter, local
from eagerflow.compat._run import run


class _Totals(Interpreter):
    """Unlike the profiler it keeps no events, so a long program does not fill the memory."""

    rank = 45

    def __init__(self) -> None:
        self.calls: dict[tuple[str, str], int] = defaultdict(int)
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)

    def _add(self, name: str, backend: str, start: float) -> None:
        self.seconds[name, backend] += perf_counter() - start
        self.calls[name, backend] += 1

    def launched(self, op: Any, plan: Any, arguments: Any, reused: int, start: float) -> None:
        self._add((op.op if isinstance(op, WriteOp) else op).name, plan.backend, start)

    def copied(self, name: str, backend: str, source: Any, target: Any, reason: str, start: float) -> None:
        self._add(name, backend, start)

    def write(self, path: str, owner: int) -> None:
        if os.getpid() == owner:  # and not a fork of it
            Path(path).write_text(json.dumps([[*op, self.calls[op], self.seconds[op]] for op in self.calls]))


def main() -> None:
    report, kind, program, *arguments = sys.argv[1:]
    local.mode.update(totals=(totals := _Totals()))
    atexit.register(totals.write, report, os.getpid())
    run(program, arguments, kind == "-m")


if __name__ == "__main__":
    main()
