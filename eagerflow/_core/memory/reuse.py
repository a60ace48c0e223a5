"""Automatic reuse: telling, by reference counts, that nobody else can see a tensor.

The proof starts in a Python frame, whose `*arguments` own a temporary and only share a live value. Those who
hold it from there on, and will not read it again, **lend** it: their references are discounted. Counts are
taken only of variables and of items of containers, never of parameters, which compiled code borrows.
"""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from eagerflow._core.machine import COMPILED, holders
from eagerflow._core.memory import counts
from eagerflow._core.values.storage import covers_storage, storage_of
from eagerflow._core.values.tensor import TensorCore

_trusted = counts.CAN_REUSE


def owns_memory(tensor: TensorCore) -> bool:
    """Whether this tensor is the only way to its whole buffer."""
    memory = tensor._ef_memory
    if not _trusted or holders(memory) != 2:
        return False
    storage = storage_of(memory)
    if storage is not memory and (holders(storage) != 2 or not covers_storage(memory)):
        return False
    return storage.ties is None or not (storage.branched or storage.exported or storage.relatives())


def is_unseen(arguments: list[Any], position: int) -> bool:
    """Whether the list is the only way to this tensor, and the tensor to its memory."""
    tensor = arguments[position]
    return holders(tensor) - tensor._ef_loans == 2 and owns_memory(tensor)


def lend(arguments: tuple[Any, ...], loans: int, known: int) -> int:
    """Discount `loans` references to each tensor that only the tuple holds, and `known` other things of ours.

    The result is for `end_loans`.
    """
    lent = 0
    for position in range(min(len(arguments), 8)):
        if isinstance(arguments[position], TensorCore):
            tensor = arguments[position]
            if holders(tensor) - tensor._ef_loans == 2 + known:  # so no other thread has it either
                tensor._ef_loans += loans
                lent |= 1 << position
    return lent and lent | loans << 8


def end_loans(arguments: tuple[Any, ...], lent: int) -> None:
    for position in range(8 if lent else 0):
        if lent >> position & 1:
            tensor = arguments[position]
            tensor._ef_loans -= lent >> 8


def _call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
    return function(*arguments, **keywords) if keywords else function(*arguments)


def _more_holders() -> tuple[int, int]:
    """How many more holders than usual a call with keywords gives an argument, and a keyword's value."""
    if not COMPILED and sys.version_info >= (3, 12):  # where tracing decides that
        return 0, 0
    once = _call(counts.named, (object(),), None)
    return _call(counts.named, (object(),), {"option": None}) - once, _call(
        counts.named, (), {"value": object()}
    ) - once


_more_by_position, _more_by_name = _more_holders()


def call_lending(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
    """Call a function, which may reuse the tensors that only `arguments` or `keywords` holds."""
    if type(function) is not FunctionType:
        return _call(function, arguments, keywords)
    named = tuple(keywords.values()) if keywords else ()
    lent = lend(arguments, 1 + _more_by_position if keywords else 1, 0)
    lent_by_name = lend(named, 2 + _more_by_name, 1)
    try:
        return _call(function, arguments, keywords)
    finally:
        end_loans(arguments, lent)
        end_loans(named, lent_by_name)
