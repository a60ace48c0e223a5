"""Giving a module the members that a graph names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow.fx._names import follow
from eagerflow.fx.graph import Graph


def targets_of(graph: Graph) -> list[str]:
    """The paths of the submodules and attributes that a graph uses."""
    return list(dict.fromkeys(n.target for n in graph.nodes if n.op in ("get_attr", "call_module")))


def holder_of(root: nn.Module, path: str) -> tuple[Any, str]:
    """The module that is to hold what is at `path`, made if need be, and the last name."""
    *above, name = path.split(".")
    for each in above:
        if getattr(root, each, None) is None:
            setattr(root, each, nn.Module())
        root = getattr(root, each)
    return root, name


def copy_member(source: Any, source_path: str, root: nn.Module, path: str) -> None:
    """Give `root` what a module or a dict has. A tensor becomes a buffer, so that it follows `to`."""
    above, _, last = source_path.rpartition(".")
    if isinstance(source, Mapping):
        owner, value = None, source[source_path]
    else:
        owner = follow(source, above) if above else source
        value = getattr(owner, last)
    holder, name = holder_of(root, path)
    if holder is owner and name == last:
        return
    if isinstance(value, ef.Tensor) and not isinstance(value, nn.Parameter):
        holder.register_buffer(name, value, last not in getattr(owner, "_non_persistent_buffers_set", ()))
    else:
        setattr(holder, name, value)
