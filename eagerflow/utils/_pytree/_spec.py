"""A tree's structure, without its leaves."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from eagerflow.utils._pytree._nodes import SUPPORTED_NODES, _get_node_type

_DICTS = (dict, OrderedDict, defaultdict)


class TreeSpec:
    """A node's type and context, and its children's structures. A leaf's type is None."""

    def __init__(self, type: Any, context: Any, children_specs: list[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_leaves: int = 1 if type is None else sum(each.num_leaves for each in self.children_specs)
        self.num_nodes: int = 1 + sum(each.num_nodes for each in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree of this structure that has these leaves."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"unflatten: expected {self.num_leaves} leaves for {self}, got {len(leaves)}")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        children = [each._build(leaves) for each in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """What lies in a tree at the places of this structure's leaves. Dicts are matched by key."""
        if self.type is None:
            return [tree]
        pairs = zip(self.children_specs, self._children_of(tree))
        return [each for spec, child in pairs for each in spec.flatten_up_to(child)]

    def _children_of(self, node: Any) -> list[Any]:
        kind = _get_node_type(node)
        if kind in _DICTS and self.type in _DICTS:
            keys = self.context[1] if self.type is defaultdict else self.context
            if set(keys) != node.keys():
                raise ValueError(f"the trees differ: expected the keys {keys}, got {list(node)}")
            return [node[key] for key in keys]
        if kind is not self.type:
            raise ValueError(f"the trees differ: expected a {self.type.__name__}, got a {kind.__name__}")
        children, context = SUPPORTED_NODES[kind].flatten_fn(node)
        if len(children) != self.num_children:
            raise ValueError(f"the trees differ: expected {self.num_children} children, got {len(children)}")
        if context != self.context and kind is not deque:
            raise ValueError(f"the trees differ: expected the context {self.context!r}, got {context!r}")
        return children

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        return (self.type, self.context, self.children_specs) == (
            other.type,
            other.context,
            other.children_specs,
        )

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))  # a context may be a list

    def __repr__(self) -> str:
        if self.type is None:
            return "*"
        return f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])
