"""Programs in a file: a checkpoint of plain data and tensors, whose graphs name only tensor functions."""

from __future__ import annotations

import operator
from collections import OrderedDict, namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow._core.dispatch.api import _ENTRIES
from eagerflow._core.values.device import as_device, device
from eagerflow._core.values.dtype import dtype
from eagerflow._core.values.spec import Size
from eagerflow._core.values.tensor import Tensor
from eagerflow.fx.graph import Graph, Node
from eagerflow.jit import _calls
from eagerflow.jit._program import Program, state_of
from eagerflow.jit._replayer import Bound, Replayer
from eagerflow.jit._symbols import ARITHMETIC, COMPARISONS, UNARY
from eagerflow.serialization import CheckpointError, load, save
from eagerflow.utils._pytree import LeafSpec, TreeSpec
from eagerflow.utils._pytree._nodes import DUMPING

_FORMAT, _VERSION = "eagerflow.program", 1
_OUTSIDE_OF_TENSORS = {
    "apply_", "backward", "data_ptr", "from_file", "map_", "map2_", "numpy", "register_hook",
    "register_post_accumulate_grad_hook", "share_memory_", "storage", "untyped_storage",
}  # fmt: skip
_SPECIAL = (
    *ARITHMETIC, *COMPARISONS, "abs", "div", "getitem", "invert", "matmul", "neg", "pos", "reversed",
    "setitem",
)  # fmt: skip
_OPERATORS = {f"__{side}{name.rstrip('_')}__" for name in _SPECIAL for side in ("", "r", "i")}
_PLAIN_NODES = {each.__name__: each for each in (tuple, list, dict, OrderedDict)}


def _is_attribute(name: Any) -> bool:
    is_public = isinstance(name, str) and (name in _OPERATORS or not name.startswith("_"))
    return is_public and hasattr(Tensor, name) and name not in _OUTSIDE_OF_TENSORS


@cache
def _named() -> dict[str, Any]:
    """All that a file can name."""
    found: dict[str, Any] = {}
    for module in (ef, ef.nn.functional, ef.linalg, ef.fft, ef.special):
        for name, value in vars(module).items():
            is_function = callable(value) and isinstance(value, type(_is_attribute)) and value in _ENTRIES
            is_constant = isinstance(value, (dtype, ef.layout, ef.memory_format))
            if (is_function or is_constant) and name not in _OUTSIDE_OF_TENSORS:
                found[f"{module.__name__}.{name}"] = value
    found |= {f"Tensor.{name}": getattr(Tensor, name) for name in dir(Tensor) if _is_attribute(name)}
    arithmetic = [getattr(operator, name) for name in (*ARITHMETIC, *COMPARISONS, "getitem")]
    helpers = (_calls.guard, _calls.in_mode, _calls.run_op, _calls.run_op_into, _calls.attribute)
    others = (*arithmetic, *UNARY, *helpers, _calls.length, Size, bool, int, float)
    return found | {each.__name__: each for each in others} | {"...": Ellipsis}


class _Writer:
    """Each value that is no literal is a list: a tag, and its parts."""

    def __init__(self, caller: str) -> None:
        self.caller = caller
        self.names = {id(value): name for name, value in reversed(_named().items())}
        self.places: dict[Node, int] = {}

    def refusal(self, what: str) -> RuntimeError:
        return RuntimeError(f"{self.caller}: the program cannot be stored, since {what}")

    def value(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Node):
            return ["node", self.places[value]]
        if id(value) in self.names:
            return ["name", self.names[id(value)]]
        if isinstance(value, np.ndarray):
            return ["array", ef.tensor(value.copy())]
        if isinstance(value, device):
            return ["device", str(value)]
        if isinstance(value, (slice, range, complex)):
            parts = (
                (value.real, value.imag)
                if isinstance(value, complex)
                else (value.start, value.stop, value.step)
            )
            return [type(value).__name__, *map(self.value, parts)]
        if isinstance(value, (tuple, list)):
            tag = "list" if isinstance(value, list) else "Size" if type(value) is Size else "tuple"
            return [tag, *map(self.value, value)]
        if isinstance(value, dict):
            return ["dict", *map(self.value, value.items())]
        name = getattr(getattr(value, "__self__", value), "__name__", type(value).__name__)
        raise self.refusal(f"it uses {name}, which is Python and no tensor function")

    def tree(self, tree: TreeSpec) -> Any:
        if tree.is_leaf():
            return None
        children = list(map(self.tree, tree.children_specs))
        if tree.type is namedtuple:
            return ["namedtuple", [tree.context.__name__, list(tree.context._fields)], children]
        name = "tuple" if tree.type is Size else DUMPING[tree.type].name
        if tree.type in _PLAIN_NODES.values():
            name = tree.type.__name__
        if name is None:
            raise self.refusal(f"its result has a {tree.type.__name__}, which has no serialized_type_name")
        return [name, self.value(tree.context), children]

    def program(self, bound: Bound) -> dict[str, Any]:
        program = bound.program
        if program.obstacle:
            raise self.refusal(program.obstacle)
        self.places = {node: at for at, node in enumerate(program.graph.nodes)}
        for node in self.places:
            if node.op == "call_method" and not _is_attribute(node.target):
                raise self.refusal(f"it calls Tensor.{node.target}")
        return {
            "nodes": [[n.op, n.name, *map(self.value, (n.target, n.args, n.kwargs))] for n in self.places],
            "tensors": bound.tensors(),
            "result": self.tree(program.result),
            "facts": self.value((program.form, program.written, program.fuses, program.autocast)),
        }


def write(caller: str, f: Any, contents: dict[str, Any]) -> None:
    writer = _Writer(caller)
    if not all(isinstance(each, (str, bytes)) for each in contents["extra_files"].values()):
        raise TypeError(f"{caller}: expected each extra file to be a str or bytes")
    methods = {
        name: {
            "names": each.names,
            "positional": each.positional,
            "programs": list(map(writer.program, each.bound)),
        }
        for name, each in contents["methods"].items()
    }
    save({"format": _FORMAT, "version": _VERSION, **contents, "methods": methods}, f)


class _Reader:
    def __init__(self, map_location: Any) -> None:
        self.map_location = map_location
        self.nodes: list[Node] = []

    def device(self, text: str) -> device:
        if isinstance(self.map_location, dict):
            return as_device(self.map_location.get(text, text))
        return as_device(
            text if self.map_location is None or callable(self.map_location) else self.map_location
        )

    def value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        tag, *parts = value
        if tag == "name" and parts[0] not in _named():
            raise ValueError(f"it names {parts[0]!r}, which is no tensor function of this release")
        singles = {"node": self.nodes.__getitem__, "name": _named().get, "device": self.device}
        if tag in singles:
            return singles[tag](*parts)  # type: ignore[operator]
        if tag == "array":
            return parts[0].numpy(force=True)
        items = list(map(self.value, parts))
        if tag in ("slice", "range", "complex"):
            return {"slice": slice, "range": range, "complex": complex}[tag](*items)
        return {"tuple": tuple, "list": list, "Size": Size, "dict": dict}[tag](items)

    def tree(self, data: Any) -> TreeSpec:
        if data is None:
            return LeafSpec()
        name, context, children = data
        trees = list(map(self.tree, children))
        if name == "namedtuple":
            return TreeSpec(namedtuple, namedtuple(*context), trees)
        context = self.value(context)
        kind = _PLAIN_NODES.get(name) or next((cls for cls, own in DUMPING.items() if own.name == name), None)
        if kind is None:  # a library's record, where the library is not imported
            kind = OrderedDict if isinstance(context, list) and len(context) == len(trees) else tuple
        return TreeSpec(kind, context, trees)

    def program(self, data: dict[str, Any], state: dict[str, Tensor]) -> Program:
        graph, self.nodes = Graph(), []
        for op, name, *parts in data["nodes"]:
            target, args, kwargs = map(self.value, parts)
            if op == "call_module" or (op == "call_method" and not _is_attribute(target)):
                raise ValueError(f"it calls {target!r}, which is no tensor function")
            self.nodes.append(graph.create_node(op, target, args, kwargs, name))
        tensors = {node.target: data["tensors"][node.target] for node in graph.find_nodes(op="get_attr")}
        constants = {name: each for name, each in tensors.items() if state.get(name) is not each}
        form, written, fuses, autocast = self.value(data["facts"])
        program = Program(graph, form, self.tree(data["result"]), constants, written, fuses, autocast)
        if len(graph.output_node().args[0]) != program.result.num_leaves:
            raise ValueError("its graph and its result differ")
        return program


def read(
    caller: str, f: Any, map_location: Any, skeleton: Callable[[Any], Any]
) -> tuple[Any, dict[str, Replayer], dict[str, Any]]:
    """The module, its methods and all the contents."""
    contents = load(f, map_location, weights_only=True)
    if (
        not isinstance(contents, dict)
        or not isinstance(contents.get("format"), str)
        or contents["format"] != _FORMAT
    ):
        raise CheckpointError(f"{caller}: the file holds no program of eagerflow's; read it with load()")
    if contents.get("version") != _VERSION:
        raise CheckpointError(
            f"{caller}: the file is of version {contents.get('version')}; upgrade eagerflow"
        )
    try:
        reader, module, methods = _Reader(map_location), skeleton(contents["modules"]), {}
        for name, each in contents["methods"].items():
            if name != "forward" and hasattr(type(module), name):
                raise ValueError(f"it has a method named {name!r}")
            programs = [reader.program(data, state_of(module)) for data in each["programs"]]
            methods[name] = Replayer(programs, module, each["names"], each["positional"])
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"{caller}: the file is damaged: {error}") from error
    return module, methods, contents
