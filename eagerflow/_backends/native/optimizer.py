"""Fused optimizer steps on float32 parameters."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch import Run
from eagerflow._core.dtype import float32
from eagerflow._core.pool import address
from eagerflow._core.spec import Spec
from eagerflow._core.threads import team_size

# Both ops take seven options, the width of a row, and then the rows.
_OPTIONS = struct.Struct("7d")


def _plan_update(name: str, width: int, specs: Sequence[Spec], counted: bool) -> Run | None:
    """`counted` says that each row's second tensor is its step."""
    for start in range(0, len(specs), width):
        param, *others = specs[start : start + width]
        if not param.dense or any(each.dtype is not float32 for each in (param, *others)):
            return None
        if not all(each.laid_out_as(param) for each in others[counted:]):
            return None
    update, count = library.function(name, "ppllpi"), len(specs) // width
    sizes = struct.pack(f"{count}q", *(each.numel for each in specs[::width]))
    pack = struct.Struct(f"{len(specs)}Q").pack

    def run(*arguments: Any) -> None:
        addresses = list(map(address, arguments[8:]))
        # A parameter that is listed twice is updated twice, which two threads must not do at once.
        threads = team_size() if len(set(addresses[::width])) == count else 1
        update(pack(*addresses), sizes, count, width, _OPTIONS.pack(*arguments[:7]), threads)

    return run


@native.planner("sgd_update")
def _plan_sgd(*arguments: Any) -> Run | None:
    return _plan_update("sgd_update", arguments[7], arguments[8:], counted=False)


@native.planner("adam_update")
def _plan_adam(*arguments: Any) -> Run | None:
    return _plan_update("adam_update", arguments[7], arguments[8:], counted=True)
