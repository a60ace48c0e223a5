"""Flattening trees, and mapping over their leaves. A node that `is_leaf` accepts is not entered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import reduce, wraps
from types import UnionType
from typing import Any

from eagerflow.utils._pytree._nodes import SUPPORTED_NODES, NodeDef, _get_node_type
from eagerflow.utils._pytree._spec import LeafSpec, TreeSpec

Function = Callable[..., Any]
IsLeaf = Callable[[Any], bool] | None
KeyPath = tuple[Any, ...]

_LEAF = LeafSpec()


def _node_of(tree: Any, is_leaf: IsLeaf) -> NodeDef | None:
    return None if is_leaf is not None and is_leaf(tree) else SUPPORTED_NODES.get(_get_node_type(tree))


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    return _node_of(tree, is_leaf) is None


def _gather(tree: Any, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    if (node := _node_of(tree, is_leaf)) is None:
        leaves.append(tree)
        return _LEAF
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_gather(each, is_leaf, leaves) for each in children])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, of which None is one, and the structure."""
    leaves: list[Any] = []
    return leaves, _gather(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(
            f"tree_unflatten: expected the leaves and then a TreeSpec, got {type(treespec).__name__}"
        )
    return treespec.unflatten(leaves)


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    if (node := _node_of(tree, is_leaf)) is None:
        yield tree
    else:
        for child in node.flatten_fn(tree)[0]:
            yield from tree_iter(child, is_leaf)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """The tree of `func(leaf, *what the other trees have in its place)`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten([func(*each) for each in zip(leaves, *map(spec.flatten_up_to, rests))])


def tree_map_(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map` for the calls alone; it returns `tree`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    for each in zip(leaves, *map(spec.flatten_up_to, rests)):
        func(*each)
    return tree


def _as_test(wanted: Any) -> Function:
    if isinstance(wanted, (type, tuple, UnionType)):
        return lambda value: isinstance(value, wanted)
    if not callable(wanted):
        raise TypeError(f"expected a type, a tuple of types or a predicate, got {wanted!r}")
    return wanted


def map_only(wanted: Any, /) -> Callable[[Function], Function]:
    """A decorator, after which a function returns as it is what fails a predicate or is of other types."""
    test = _as_test(wanted)
    return lambda func: wraps(func)(lambda value: func(value) if test(value) else value)


def tree_map_only(wanted: Any, /, func: Function, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map(map_only(wanted)(func), tree, is_leaf=is_leaf)


def tree_map_only_(wanted: Any, /, func: Function, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map_(map_only(wanted)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(wanted: Any, /, pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, filter(_as_test(wanted), tree_iter(tree, is_leaf))))


def tree_any_only(wanted: Any, /, pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, filter(_as_test(wanted), tree_iter(tree, is_leaf))))


def _paths(tree: Any, is_leaf: IsLeaf, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if (node := _node_of(tree, is_leaf)) is None:
        yield path, tree
    elif node.flatten_with_keys_fn is None:
        raise ValueError(f"{node.type} has no key paths; register it with a flatten_with_keys_fn")
    else:
        for key, child in node.flatten_with_keys_fn(tree)[0]:
            yield from _paths(child, is_leaf, (*path, key))


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    return list(_paths(tree, is_leaf, ()))


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map`, with each leaf's path as the first argument."""
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    return spec.unflatten([func(*pair, *more) for pair, *more in zip(pairs, *map(spec.flatten_up_to, rests))])


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    return reduce(lambda node, key: key.get(node), kp, obj)
