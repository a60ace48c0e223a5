"""Fused optimizer steps on float32 parameters."""

from __future__ import annotations

import functools
import struct
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec

_RULES = ("sgd", "adam", "nadam", "radam", "adamax", "rmsprop", "adagrad", "adadelta", "asgd", "rprop")


def _plan_update(name: str, options: int, counters: int, width: int, *operands: Spec) -> Run | None:
    specs = operands[options:]
    for start in range(0, len(specs), width):
        param, *others = specs[start : start + width]
        if not param.dense or any(each.dtype is not float32 for each in (param, *others)):
            return None
        if not all(each.laid_out_as(param) for each in others[counters:]):
            return None
    update, count = library.function(name), len(specs) // width
    sizes = struct.pack(f"{count}q", *(each.numel for each in specs[::width]))
    pack_rows, pack_options = struct.Struct(f"{len(specs)}Q").pack, struct.Struct(f"{options}d").pack

    def run(options: int, counters: int, width: int, *values: Any) -> None:
        addresses = list(map(address, values[options:]))
        # A parameter that is listed twice is updated twice, which two threads must not do at once.
        threads = team_size() if len(set(addresses[::width])) == count else 1
        update(pack_rows(*addresses), sizes, count, width, pack_options(*values[:options]), threads)

    return run


for _rule in _RULES:
    native.planner(f"{_rule}_update")(functools.partial(_plan_update, f"{_rule}_update"))
