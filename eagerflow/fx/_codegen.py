"""A graph as the source of a Python function.

Nothing of the user's becomes code: a name that is no identifier is quoted, and an object with no literal
is a global.
"""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow.fx._names import Names, hint_for, is_identifier, public_path
from eagerflow.fx.node import Node

BINARY = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_FORMS = {getattr(operator, name): f"{{}} {sign} {{}}" for name, sign in (BINARY | COMPARISONS).items()}
_FORMS |= {getattr(operator, name): f"{sign}{{}}" for name, sign in UNARY.items()}
# The global that lists the functions which tracing the source again must not enter.
LEAVES = "__leaves__"


class PythonCode(NamedTuple):
    """The source of `forward`, and the globals that it needs."""

    src: str
    globals: dict[str, Any]


class _Verbatim(str):
    __repr__ = str.__str__


def last_uses(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each node, the inputs that no later one needs."""
    last_user = {each: node for node in nodes for each in node.all_input_nodes}
    return {node: [each for each in node.all_input_nodes if last_user[each] is node] for node in nodes}


class Writer:
    def __init__(self, nodes: Sequence[Node], root: str) -> None:
        self.nodes = nodes
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        wanted = {node: node.target.lstrip("*") for node in self.inputs}
        self.names = Names(filter(is_identifier, wanted.values()))
        self.parameters = {
            node: name if is_identifier(name) else self.names.fresh(name) for node, name in wanted.items()
        }
        self.root = self.names.fresh(root)
        self.locals = {
            node: node.name if self.parameters.get(node) == node.name else self.names.fresh(node.name)
            for node in nodes
        }
        self.globals: dict[str, Any] = {LEAVES: []}
        self.names.taken |= {LEAVES, "__builtins__", "forward"}
        self.known: dict[int, str] = {}

    def as_global(self, value: Any, hint: str) -> str:
        if id(value) not in self.known:
            name = self.known[id(value)] = self.names.fresh(hint)
            self.globals[name] = value
        return self.known[id(value)]

    def attribute(self, owner: str, name: str) -> str:
        if is_identifier(name):
            return f"{owner}.{name}"
        quoted = f'"{name}"' if name.isascii() and name.isalnum() else str.__repr__(name)
        return f"{self.as_global(getattr, 'getattr')}({owner}, {quoted})"

    def member(self, path: str) -> str:
        text = self.root
        for name in path.split("."):
            text = self.attribute(text, name)
        return text

    def function(self, target: Any) -> str:
        if (path := public_path(target)) is not None:
            root, _, rest = path.partition(".")
            return f"{self.as_global(ef if root == 'torch' else sys.modules[root], root)}.{rest}"
        name = self.as_global(target, getattr(target, "__name__", hint_for(target)))
        if target is not getattr:
            self.globals[LEAVES].append(name)
        return name

    def value(self, value: Any) -> str:
        if isinstance(value, Node):
            if value not in self.locals:
                raise RuntimeError(f"the graph uses the node {value}, which is not in it")
            return self.locals[value]
        if value is None or type(value) in (bool, int, str, bytes):
            return repr(value)
        if type(value) is float and math.isfinite(value):
            return repr(value)
        if type(value) is tuple:
            return f"({self.arguments(value)}{',' * (len(value) == 1)})"
        if isinstance(value, list):
            return f"[{self.arguments(value)}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.value(key)}: {self.value(item)}' for key, item in value.items())}}}"
        if isinstance(value, slice) or (isinstance(value, tuple) and hasattr(value, "_fields")):
            parts = (value.start, value.stop, value.step) if isinstance(value, slice) else value
            return f"{self.as_global(type(value), type(value).__name__)}({self.arguments(parts)})"
        if isinstance(value, ef.dtype):
            return f"{self.as_global(ef, 'torch')}.{str(value).rpartition('.')[2]}"
        named = type(value) is float or value is Ellipsis
        return self.as_global(value, str(value).replace("-", "minus_") if named else hint_for(value))

    def operand(self, value: Any) -> str:
        text = self.value(value)
        return f"({text})" if text.startswith("-") else text

    def receiver(self, value: Any) -> str:
        return self.value(value) if isinstance(value, Node) else f"({self.value(value)})"

    def arguments(self, args: Any, kwargs: Any = None) -> str:
        keywords = (
            f"{key} = {self.value(item)}" if is_identifier(key) else f"**{self.value({key: item})}"
            for key, item in (kwargs or {}).items()
        )
        return ", ".join([*map(self.value, args), *keywords])

    def expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        if node.op == "get_attr":
            return self.member(target)
        if node.op == "call_module":
            return f"{self.member(target)}({self.arguments(args, kwargs)})"
        if node.op == "call_method":
            return f"{self.attribute(self.receiver(args[0]), target)}({self.arguments(args[1:], kwargs)})"
        if inspect.isbuiltin(target) and not kwargs:
            if target in _FORMS and _FORMS[target].count("{}") == len(args):
                return _FORMS[target].format(*map(self.operand, args))
            if target is operator.getitem and len(args) == 2:
                return f"{self.receiver(args[0])}[{self.value(args[1])}]"
            if target is getattr and len(args) == 2 and is_identifier(args[1]):
                return self.attribute(self.receiver(args[0]), args[1])
        return f"{self.function(target)}({self.arguments(args, kwargs)})"

    def signature(self) -> str:
        """An input is keyword-only if it follows `*args`, or lacks a default that an earlier one has."""
        Parameter = inspect.Parameter
        kind: Any = Parameter.POSITIONAL_OR_KEYWORD
        parameters = [Parameter(self.root, kind)]
        for node in self.inputs:
            name, stars = self.parameters[node], len(node.target) - len(node.target.lstrip("*"))
            if stars:
                parameters.append(
                    Parameter(name, Parameter.VAR_KEYWORD if stars > 1 else Parameter.VAR_POSITIONAL)
                )
                kind = Parameter.KEYWORD_ONLY
                continue
            if not node.args and parameters[-1].default is not Parameter.empty:
                kind = Parameter.KEYWORD_ONLY
            default = _Verbatim(self.value(node.args[0])) if node.args else Parameter.empty
            parameters.append(Parameter(name, kind, default=default))
        return str(inspect.Signature(sorted(parameters, key=lambda each: each.kind)))

    def code(self, edit_body: Callable[[list[str]], list[str]] | None = None) -> PythonCode:
        lines, ending = [], last_uses(self.nodes)
        for node in self.nodes:
            name = self.locals[node]
            if node.op == "output":
                lines.append(f"return {self.value(node.args[0])}")
            elif node.op != "placeholder":
                dead = [self.locals[each] for each in ending[node] if each in self.locals]
                dead += [] if node.users else [name]
                freeing = f";  {' = '.join(dead)} = None" if dead else ""
                lines.append(f"{name} = {self.expression(node)}{freeing}")
            elif name != self.parameters[node]:
                lines.append(f"{name} = {self.parameters[node]}")
        if edit_body is not None:
            lines = "".join(edit_body([f"{line}\n" for line in lines])).rstrip("\n").split("\n")
        body = "".join(f"    {line}\n" for line in lines or ["pass"])
        return PythonCode(f"def forward{self.signature()}:\n{body}", self.globals)
