"""Keeps a recurrent layer's parameters in one block.

Results never depend on it, since every call reads each weight as it then is. So a parameter that
cannot move, or that lies in somebody else's block, stays where it is: two layers never fight over a
tied weight, and the flat tensor of a user's own `coalesce` never goes stale.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Sequence
from itertools import pairwise

from eagerflow._core.locks import new_lock
from eagerflow._core.memory.pool import address_on
from eagerflow._core.values.storage import Storage
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.aliases import coalesce, immovable
from eagerflow.nn.parameter import Parameter

_owners: weakref.WeakKeyDictionary[Storage, weakref.ref[object]] = weakref.WeakKeyDictionary()
_lock = new_lock()


def _renew_lock() -> None:
    global _lock
    _lock = new_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _block_of(tensor: Tensor) -> Storage | None:
    ties = tensor._ef_memory.storage.ties
    return None if ties is None else ties.block


def _can_move(tensor: Tensor) -> bool:
    return not (immovable(tensor) or tensor._ef_memory.storage.pinned)


def is_newcomer(weight: object) -> bool:
    """Whether this is a parameter that is in no block, and could be."""
    return isinstance(weight, Parameter) and _block_of(weight) is None and _can_move(weight)


def _may_take(layer: object, parameter: Tensor) -> bool:
    block = _block_of(parameter)
    return block is None or (block in _owners and _owners[block]() in (layer, None))


def _start(tensor: Tensor) -> int:
    return address_on(*tensor._ef_memory.contents)


def _packed(parameters: Sequence[Tensor]) -> bool:
    blocks = set(map(_block_of, parameters))
    filled = [each for each in parameters if each.nbytes]
    adjacent = (_start(first) + first.nbytes == _start(second) for first, second in pairwise(filled))
    return len(blocks) == 1 and None not in blocks and all(adjacent)


def _to_move(layer: object, weights: Iterable[object]) -> list[Tensor]:
    distinct = {each._ef_memory.storage: each for each in weights if isinstance(each, Parameter)}
    ours = [each for each in distinct.values() if _may_take(layer, each)]
    if _packed(ours):
        return []
    kind = [(each.dtype, each.device) for each in ours[:1]]
    movable: list[Tensor] = [each for each in ours if (each.dtype, each.device) in kind and _can_move(each)]
    return [] if _packed(movable) else movable


def pack(layer: object, weights: Sequence[object]) -> None:
    """Put the parameters among `weights` into one block, in this order, unless they are so already."""
    if _to_move(layer, weights):
        with _lock:  # a thread that is computing keeps the old memory alive, with the same values
            if parameters := _to_move(layer, weights):
                _owners[coalesce(parameters)._ef_memory.storage] = weakref.ref(layer)
