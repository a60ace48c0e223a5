"""The names of PyTorch's that a source file or a notebook uses, found by reading it."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOTS = ("torch", "torchvision")
# A use that importing the file always reaches, one under a condition or a `try`, and one in a function.
WHEN = ("import", "guarded", "call")


class Use(NamedTuple):
    name: str  # one that begins with a dot is a method of an object whose class the source does not tell
    when: str
    site: str


class _Reader(ast.NodeVisitor):
    def __init__(self) -> None:
        self.bound: dict[str, str] = {}
        self.found: list[Use] = []
        self.place, self.when, self.lazy_annotations = "", "import", False

    def _record(self, name: str, node: Any) -> None:
        self.found.append(Use(name, self.when, f"{self.place}:{node.lineno}"))

    def _visit_all(self, nodes: Iterable[Any], when: str = "import") -> None:
        outer, self.when = self.when, max(self.when, when, key=WHEN.index)
        for node in filter(None, nodes):
            self.visit(node)
        self.when = outer

    def _dotted(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._dotted(node.value)) and f"{owner}.{node.attr}"
        return self.bound.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            if (root := alias.name.partition(".")[0]) in ROOTS:
                self.bound[alias.asname or root] = alias.name if alias.asname else root
                self._record(alias.name, node)
            else:
                self.bound.pop(alias.asname or root, None)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            name = f"{node.module}.{alias.name}"
            self.lazy_annotations |= name == "__future__.annotations"
            if not node.level and name.partition(".")[0] in ROOTS:
                self.bound[alias.asname or alias.name] = name
                self._record(name.removesuffix(".*"), node)
            else:
                self.bound.pop(alias.asname or alias.name, None)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load) and (name := self._dotted(node)):
            self._record(name, node)
        else:
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if isinstance(node.func, ast.Attribute) and not self._dotted(node.func):
            self._record(f".{node.func.attr}", node)
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        meaning = self._dotted(node.value)
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.visit(target)
            elif meaning:
                self.bound[target.id] = meaning
            elif self.when != "guarded":  # as in `except ImportError: torch = None`
                self.bound.pop(target.id, None)

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        if not ast.unparse(node.test).endswith("TYPE_CHECKING"):
            self._visit_all(node.body, "guarded")
        self._visit_all(node.orelse, "guarded")

    def visit_Try(self, node: ast.AST) -> None:
        self._visit_all(ast.iter_child_nodes(node), "guarded")

    visit_TryStar = visit_IfExp = visit_BoolOp = visit_Try

    def visit_FunctionDef(self, node: Any) -> None:
        returns = None if self.lazy_annotations else getattr(node, "returns", None)
        self._visit_all([*getattr(node, "decorator_list", ()), node.args, returns])
        outer, hidden = self.bound, {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        self.bound = {name: meaning for name, meaning in outer.items() if name not in hidden}
        self._visit_all(node.body if isinstance(node.body, list) else [node.body], "call")
        self.bound = outer

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_arg(self, node: ast.arg) -> None:
        self._visit_all([] if self.lazy_annotations else [node.annotation])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._visit_all([node.value, None if self.lazy_annotations else node.annotation])


def _parsed_cell(source: str) -> ast.Module:
    """A notebook's cell, without IPython's additions but with the Python that they time."""
    if re.match(r"\s*%%(?!time|capture|prun)", source):
        return ast.parse("")
    try:
        return ast.parse(source)
    except SyntaxError:
        source = re.sub(r"(?m)^([ \t]*)%time(?:it)? +(?:-\w ?\d* +)*", r"\1", source)
        source = re.sub(r"(?m)^([ \t]*)(?:\w+ *= *)?[%!?].*|^([ \t]*)[\w.]+\?+$", r"\1\2pass", source)
        return ast.parse(source)


def _pieces(path: Path, unread: list[str]) -> Iterator[tuple[str, ast.Module]]:
    source = path.read_bytes()
    if b"torch" not in source and b"\0" not in source:  # UTF-16 would hide the word
        return
    if path.suffix.lower() != ".ipynb":
        yield str(path), ast.parse(source)
        return
    for number, cell in enumerate(json.loads(source)["cells"], 1):
        if cell["cell_type"] == "code":
            place = f"{path}:cell {number}"
            try:
                yield place, _parsed_cell("".join(cell["source"]))
            except SyntaxError as error:
                unread.append(f"{place}: {error.msg}")


def uses_in(path: Path, unread: list[str]) -> list[Use]:
    """What cannot be read is described in `unread`."""
    reader = _Reader()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the file's own escapes and the like
            pieces = list(_pieces(path, unread))
        for _ in range(2):  # a function may stand before the imports that it uses
            reader.found = []
            for reader.place, tree in pieces:
                reader.visit(tree)
    except (OSError, SyntaxError, ValueError, KeyError, TypeError, RecursionError) as error:
        unread.append(f"{path}: {type(error).__name__}: {error}")
    return reader.found
