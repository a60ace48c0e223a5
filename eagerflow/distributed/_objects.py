"""Collectives on Python objects. They travel pickled, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np

from eagerflow.distributed._channel import Channel
from eagerflow.distributed._group import Group, member_of


def _exchange(description: str, channel: Channel, sends: Iterable[tuple[Iterable[int], Any]]) -> list[Any]:
    """Send each object to its ranks, and return what came, in the senders' order."""
    outgoing = {}
    for peers, value in sends:
        outgoing.update(dict.fromkeys(peers, np.frombuffer(pickle.dumps(value), np.uint8)))

    def task() -> list[Any]:
        lengths = channel.agree({peer: len(data) for peer, data in outgoing.items()})
        incoming = {
            peer: np.empty(sent[channel.rank], np.uint8)
            for peer, sent in enumerate(lengths)
            if channel.rank in sent
        }
        channel.exchange(outgoing, incoming)
        return list(incoming.values())

    return [pickle.loads(data) for data in channel.submit(description, task)._value]


def _check_room(name: str, what: str, objects: Any, length: int) -> None:
    if not isinstance(objects, list) or len(objects) < length:
        got = len(objects) if isinstance(objects, list) else type(objects).__name__
        raise ValueError(f"{name}: on this rank {what} must be a list of {length} items, got {got}")


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Set `object_list[i]` to the `obj` of rank i."""
    name = "all_gather_object"
    if found := member_of(name, group):
        _check_room(name, "object_list", object_list, found.size())
        object_list[: found.size()] = _exchange(f"{name}()", found._channel, [(range(found.size()), obj)])


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """On rank `dst`, by default 0, set `object_gather_list[i]` to the `obj` of rank i."""
    name = "gather_object"
    if found := member_of(name, group):
        root = found._position(name, "dst", 0 if dst is group_dst is None else dst, group_dst)
        if root == found.rank():
            _check_room(name, "object_gather_list", object_gather_list, found.size())
        elif object_gather_list:
            raise ValueError(f"{name}: object_gather_list must be None on every rank but dst")
        came = _exchange(f"{name}(dst={found._channel.members[root]})", found._channel, [([root], obj)])
        if object_gather_list:
            object_gather_list[: len(came)] = came


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Replace the items by those of rank `src`, by default 0. Pickles need no `device` to pass through."""
    name = "broadcast_object_list"
    if found := member_of(name, group):
        root = found._position(name, "src", 0 if src is group_src is None else src, group_src)
        _check_room(name, "object_list", object_list, 0)
        others = [peer for peer in range(found.size()) if peer != root]
        description = f"{name}({len(object_list)} objects, src={found._channel.members[root]})"
        for came in _exchange(description, found._channel, [(others, object_list)] * (root == found.rank())):
            object_list[:] = came


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Set the first output of rank i to input i of rank `src`, by default 0."""
    name = "scatter_object_list"
    if found := member_of(name, group):
        root = found._position(name, "src", 0 if src is group_src is None else src, group_src)
        _check_room(name, "scatter_object_output_list", scatter_object_output_list, 1)
        inputs = (scatter_object_input_list or []) if root == found.rank() else []
        if root == found.rank() and len(inputs) != found.size():
            raise ValueError(f"{name}: expected {found.size()} inputs on rank src, got {len(inputs)}")
        sends = [([peer], value) for peer, value in enumerate(inputs)]
        description = f"{name}(src={found._channel.members[root]})"
        scatter_object_output_list[0] = _exchange(description, found._channel, sends)[0]
