"""Structures as text. The JSON is PyTorch's protocol 1."""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from typing import Any

from eagerflow.utils._pytree._nodes import DUMPING, Dumping
from eagerflow.utils._pytree._spec import LeafSpec, TreeSpec

DUMPING[defaultdict] = Dumping(
    DUMPING[defaultdict].name,
    lambda context: {
        "default_factory_module": context[0].__module__,
        "default_factory_name": context[0].__qualname__,
        "dict_context": context[1],
    },
    lambda data: [
        getattr(sys.modules[data["default_factory_module"]], data["default_factory_name"]),
        data["dict_context"],
    ],
)


def _dumped(spec: TreeSpec) -> dict[str, Any]:
    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    name, to_dumpable, _ = DUMPING[spec.type]
    if name is None:
        raise NotImplementedError(f"treespec_dumps: register {spec.type} with a serialized_type_name")
    try:
        context = (to_dumpable or json.dumps)(spec.context)
    except TypeError as error:
        raise TypeError(
            f"treespec_dumps: the context of a {name}, {spec.context!r}, is no JSON data; "
            "register its class with a to_dumpable_context"
        ) from error
    return {"type": name, "context": context, "children_spec": list(map(_dumped, spec.children_specs))}


def _loaded(data: dict[str, Any]) -> TreeSpec:
    if data["type"] is None:
        return LeafSpec()
    cls = next((cls for cls, each in DUMPING.items() if each.name == data["type"]), None)
    if cls is None:
        raise NotImplementedError(f"treespec_loads: no class is registered as {data['type']!r}")
    context = (DUMPING[cls].from_dumpable or json.loads)(data["context"])
    return TreeSpec(cls, context, list(map(_loaded, data["children_spec"])))


def _check_protocol(name: str, protocol: object) -> None:
    if protocol not in (None, 1):
        raise ValueError(f"{name}: expected protocol 1, got {protocol!r}")


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    _check_protocol("treespec_dumps", protocol)
    return json.dumps([1, _dumped(treespec)])


def treespec_loads(serialized: str) -> TreeSpec:
    protocol, data = json.loads(serialized)
    _check_protocol("treespec_loads", protocol)
    return _loaded(data)


class _Star:
    def __repr__(self) -> str:
        return "*"


def treespec_pprint(treespec: TreeSpec) -> str:
    """The tree, with a star for each leaf."""
    return repr(treespec.unflatten([_Star()] * treespec.num_leaves))
