"""The types that are taken apart, and the keys that lead to their children."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from eagerflow._core.values.spec import Size

PyTree = Context = Any
Flatten = Callable[[Any], tuple[list[Any], Any]]
Unflatten = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


class NodeDef(NamedTuple):
    """`flatten_fn` gives a node's children and a context, from which `unflatten_fn` makes it again."""

    type: Any
    flatten_fn: Flatten
    unflatten_fn: Unflatten
    flatten_with_keys_fn: Flatten | None


class Dumping(NamedTuple):
    """A type's name in `treespec_dumps`, and how its context becomes JSON data and comes back."""

    name: str | None
    to_dumpable: Callable[[Any], Any] | None
    from_dumpable: Callable[[Any], Any] | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}
DUMPING: dict[Any, Dumping] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: Flatten,
    unflatten_fn: Unflatten,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Any], Any] | None = None,
    from_dumpable_context: Callable[[Any], Any] | None = None,
    flatten_with_keys_fn: Flatten | None = None,
) -> None:
    """Have instances of exactly this class taken apart; see `NodeDef`."""
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError("register_pytree_node: give both to_dumpable_context and from_dumpable_context")
    node = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    if SUPPORTED_NODES.setdefault(cls, node) is not node:
        raise ValueError(f"{cls} is already registered as pytree node.")
    DUMPING[cls] = Dumping(serialized_type_name, to_dumpable_context, from_dumpable_context)


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls], DUMPING[cls]


def register_dataclass(
    cls: Any,
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Register a class whose fields are its constructor's keywords. Those that are None are no children."""
    dropped = drop_field_names or []
    if field_names is None:
        if not dataclasses.is_dataclass(cls):
            raise ValueError(f"register_dataclass: {cls} is no dataclass, so give its field_names")
        field_names = [
            each.name for each in dataclasses.fields(cls) if each.init and each.name not in dropped
        ]

    def flatten(node: Any) -> tuple[list[Any], Any]:
        given = [name for name in field_names if getattr(node, name) is not None]
        return [getattr(node, name) for name in given], [given, [n for n in field_names if n not in given]]

    register_pytree_node(
        cls,
        flatten,
        lambda values, names: cls(**dict(zip(names[0], values)), **dict.fromkeys(names[1])),
        serialized_type_name=serialized_type_name,
        flatten_with_keys_fn=_keyed(flatten, lambda node, names: map(GetAttrKey, names[0])),
    )


def register_constant(cls: Any) -> None:
    """Make instances part of the structure, and no leaves."""
    if cls.__eq__ is object.__eq__ or cls.__hash__ is None:
        raise TypeError(f"register_constant: {cls} must define both __eq__ and __hash__")

    def flatten(value: Any) -> tuple[list[Any], Any]:
        return [], value

    register_pytree_node(cls, flatten, lambda _, value: value, flatten_with_keys_fn=flatten)


def is_namedtuple_class(cls: Any) -> bool:
    return (
        isinstance(cls, type)
        and issubclass(cls, tuple)
        and all(hasattr(cls, n) for n in ("_fields", "_make"))
    )


def is_namedtuple_instance(obj: Any) -> bool:
    return is_namedtuple_class(type(obj))


def is_namedtuple(obj: Any) -> bool:
    return is_namedtuple_class(obj) or is_namedtuple_instance(obj)


def _get_node_type(tree: Any) -> Any:
    """The key of `SUPPORTED_NODES` to try. All named tuples share one, unless they are registered."""
    cls = type(tree)
    return namedtuple if cls not in SUPPORTED_NODES and is_namedtuple_class(cls) else cls


def _keyed(flatten: Flatten, keys: Callable[[Any, Any], Iterable[Any]]) -> Flatten:
    def flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
        children, context = flatten(node)
        return list(zip(keys(node, context), children)), context

    return flatten_with_keys


def _dict_flatten(d: Any) -> tuple[list[Any], Any]:
    return list(d.values()), list(d.keys())


def _dict_unflatten(values: Iterable[Any], context: Any) -> dict[Any, Any]:
    return dict(zip(context, values))


def _by_position(node: Any, context: Any) -> Iterable[Any]:
    return map(SequenceKey, range(len(node)))


def _by_key(node: Any, context: Any) -> Iterable[Any]:
    return map(MappingKey, node.keys())


def _sequence_flatten(node: Any) -> tuple[list[Any], Any]:
    return list(node), None


def _built_in(cls: Any, flatten: Flatten, unflatten: Unflatten, keys: Any) -> None:
    name = "torch.Size" if cls is Size else f"{cls.__module__}.{cls.__name__}"
    register_pytree_node(
        cls, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=_keyed(flatten, keys)
    )


_dict_flatten_with_keys = _keyed(_dict_flatten, _by_key)

_built_in(tuple, _sequence_flatten, lambda values, _: tuple(values), _by_position)
_built_in(list, _sequence_flatten, lambda values, _: list(values), _by_position)
_built_in(Size, _sequence_flatten, lambda values, _: tuple(values), _by_position)  # which may be no integers
_built_in(deque, lambda node: (list(node), node.maxlen), deque, _by_position)
_built_in(dict, _dict_flatten, _dict_unflatten, _by_key)
_built_in(OrderedDict, _dict_flatten, lambda values, keys: OrderedDict(zip(keys, values)), _by_key)
_built_in(
    defaultdict,
    lambda node: (list(node.values()), [node.default_factory, list(node)]),
    lambda values, context: defaultdict(context[0], zip(context[1], values)),
    _by_key,
)
_built_in(
    namedtuple,
    lambda node: (list(node), type(node)),
    lambda values, cls: cls(*values),
    lambda node, cls: map(GetAttrKey, cls._fields),
)
