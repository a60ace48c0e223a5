"""Notes, on each node that is recorded, the line that made it and whether it gave a NaN."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from eagerflow._core.mode import LIBRARY, Interpreter
from eagerflow._core.tape import Node
from eagerflow._core.values.tensor import Tensor

_FRAMES = 8


class Origin(NamedTuple):
    frames: traceback.StackSummary  # innermost first
    gave_nan: bool


def has_nan(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.is_meta:
        return False
    array = value._ef_memory.contents[0]
    return bool((array != array).any())


class Detector(Interpreter):
    rank = 30

    def __init__(self, check_nan: bool) -> None:
        self.check_nan = check_nan

    def recorded(self, node: Node, results: Sequence[Any]) -> None:
        stack = traceback.walk_stack(sys._getframe())
        users = (entry for entry in stack if not entry[0].f_code.co_filename.startswith(LIBRARY))
        frames = traceback.StackSummary.extract(islice(users, _FRAMES), lookup_lines=False)
        made = [each for each in results if isinstance(each, Tensor) and each._ef_node is not None]
        node._origin = Origin(frames, self.check_nan and any(map(has_nan, made)))
