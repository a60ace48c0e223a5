"""Finding one function's graph in another, and putting a third in its place."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow.fx._members import copy_member, targets_of
from eagerflow.fx._names import follow
from eagerflow.fx._nests import leaves_of
from eagerflow.fx._symbolic_trace import symbolic_trace
from eagerflow.fx.graph_module import GraphModule
from eagerflow.fx.node import Node, map_arg

__all__ = ["Match", "replace_pattern"]


class Match(NamedTuple):
    """The pattern's first result, and what each of its nodes was found as."""

    anchor: Node
    nodes_map: dict[Node, Any]


def _same_member(wanted: Node, node: Node) -> bool:
    """Constants get their names by chance, so they are compared by value."""
    ours, theirs = (follow(each.graph.owning_module, each.target) for each in (wanted, node))
    if not wanted.target.startswith("_tensor_constant") or not isinstance(theirs, ef.Tensor):
        return wanted.target == node.target
    return ours.dtype == theirs.dtype and ef.equal(ours, theirs)


def _unify(wanted: Any, value: Any, found: dict[Node, Any]) -> bool:
    """Whether an argument in the pattern fits one in the graph. It adds to `found`."""
    if isinstance(wanted, Node):
        if wanted in found:
            return bool(found[wanted] == value)
        if wanted.op == "placeholder":
            found[wanted] = value
            return True
        if not isinstance(value, Node) or value.op != wanted.op:
            return False
        fits = _same_member(wanted, value) if wanted.op == "get_attr" else wanted.target == value.target
        found[wanted] = value
        return fits and _unify((wanted.args, wanted.kwargs), (value.args, value.kwargs), found)
    if isinstance(wanted, slice) and isinstance(value, slice):
        return _unify((wanted.start, wanted.stop, wanted.step), (value.start, value.stop, value.step), found)
    if isinstance(wanted, dict) and isinstance(value, dict):
        return wanted.keys() == value.keys() and all(_unify(wanted[key], value[key], found) for key in wanted)
    if isinstance(wanted, (tuple, list)) and isinstance(value, (tuple, list)):
        return len(wanted) == len(value) and all(_unify(*pair, found) for pair in zip(wanted, value))
    return bool(wanted == value)


def _fits(results: list[Node], nodes: list[Node], found: dict[Node, Any]) -> Iterator[dict[Node, Any]]:
    """Each way in which all the pattern's results are among `nodes`."""
    if not results:
        yield found
        return
    for node in nodes:
        if _unify(results[0], node, extended := dict(found)):
            yield from _fits(results[1:], nodes, extended)


def _inner(found: dict[Node, Any]) -> list[Node]:
    return [node for wanted, node in found.items() if wanted.op not in ("placeholder", "get_attr")]


def _place_for(found: dict[Node, Any], results: list[Node], order: dict[Node, int]) -> Node | None:
    """The node before which a replacement follows its inputs and precedes its users, if there is one."""
    inner, outputs = set(_inner(found)), {found[each] for each in results}
    inputs = leaves_of([value for wanted, value in found.items() if wanted.op == "placeholder"], Node)
    leaks = any(user not in inner for node in inner - outputs for user in node.users)
    if leaks or len(inner) < len(_inner(found)) or inner.intersection(inputs):
        return None
    users = [user for node in outputs for user in node.users if user not in inner]
    place = min([max(inner, key=order.__getitem__), *users], key=order.__getitem__)
    return place if all(order[each] < order[place] for each in inputs) else None


def _adopt_members(gm: GraphModule, replacement: GraphModule) -> dict[str, str]:
    """Give `gm` what the replacement uses and it lacks. Returns the paths that had to change."""
    renamed = {}
    for path in targets_of(replacement.graph):
        if path.startswith("_tensor_constant"):
            names = (f"_tensor_constant{number}" for number in itertools.count())
            renamed[path] = next(name for name in names if not hasattr(gm, name))
        try:
            follow(gm, renamed.get(path, path))
        except AttributeError:
            copy_member(replacement, path, gm, renamed.get(path, path))
    return renamed


def replace_pattern(gm: GraphModule, pattern: Any, replacement: Any) -> list[Match]:
    """Replace each part of `gm` that computes `pattern` by `replacement`, which has the same inputs.

    Parts match by their flow of data. Of those that overlap, the first is taken. Returns the matches.
    """
    old, new = (
        each if isinstance(each, GraphModule) else symbolic_trace(each) for each in (pattern, replacement)
    )
    old_inputs, new_inputs = (each.graph.find_nodes(op="placeholder") for each in (old, new))
    results = leaves_of(old.graph.output_node().args, Node)
    if len(old_inputs) != len(new_inputs) or len(results) != len(
        leaves_of(new.graph.output_node().args, Node)
    ):
        raise ValueError("replace_pattern: the pattern and its replacement need as many inputs and results")
    if not results or any(each.op in ("placeholder", "get_attr") for each in results):
        raise ValueError("replace_pattern: each result of the pattern should be computed in it")
    if unused := [each for each in old.graph.nodes if not each.users and each.op != "output"]:
        raise ValueError(f"replace_pattern: the pattern's results do not use {unused}; remove them")
    graph, matches = gm.graph, []
    order = {node: position for position, node in enumerate(graph.nodes)}
    replaced: dict[Node, Any] = {}
    renamed = None
    for found in list(_fits(results, list(order), {})):
        if any(node._erased for node in _inner(found)):
            continue
        found = map_arg(found, lambda node: replaced.get(node, node))
        if (place := _place_for(found, results, order)) is None:
            continue
        renamed = _adopt_members(gm, new) if renamed is None else renamed
        copies = {ours: found[theirs] for ours, theirs in zip(new_inputs, old_inputs)}
        with graph.inserting_before(place):
            outputs = leaves_of([graph.graph_copy(new.graph, copies)], Node)
        for original, copy in copies.items():
            if original.op == "get_attr":
                copy.target = renamed.get(copy.target, copy.target)
        for wanted, output in zip(results, outputs):
            found[wanted].replace_all_uses_with(output)
            replaced[found[wanted]] = output
        for node in sorted(_inner(found), key=order.__getitem__, reverse=True):
            graph.erase_node(node)
        for node in {node for wanted, node in found.items() if wanted.op == "get_attr" and not node.users}:
            graph.erase_node(node)
        order = {node: position for position, node in enumerate(graph.nodes)}
        matches.append(Match(results[0], found))
    gm.recompile()
    return matches
