"""List the names of PyTorch's that installed libraries use and eagerflow lacks, from their sources.

    python tools/scan_libraries.py transformers timm             # what their imports need
    python tools/scan_libraries.py --when call --sites 3 peft    # what their functions use

A use is `import` if importing its module always reaches it, `guarded` if that is under an `if` or a `try`,
and `call` inside a function. The libraries are read, never imported.
"""

import __future__

import argparse
import ast
import importlib
import importlib.util
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import ModuleType

import eagerflow.compat

ROOTS = ("torch", "torchvision")
WHEN = ("import", "guarded", "call")


class Uses(ast.NodeVisitor):
    """Collects `(dotted name, when, line)` from one module."""

    def __init__(self):
        self.bound, self.found = {}, []
        self.when = "import"
        self.lazy_annotations = False

    def _record(self, name, node):
        self.found.append((name, self.when, node.lineno))

    def _visit_all(self, nodes, when="import"):
        outer, self.when = self.when, max(self.when, when, key=WHEN.index)
        for node in filter(None, nodes):
            self.visit(node)
        self.when = outer

    def visit_Import(self, node):
        for alias in node.names:
            root = alias.name.partition(".")[0]
            if root in ROOTS:
                self.bound[alias.asname or root] = alias.name if alias.asname else root
                self._record(alias.name, node)

    def visit_ImportFrom(self, node):
        if node.module == "__future__":
            self.lazy_annotations = True
        elif not node.level and node.module.partition(".")[0] in ROOTS:
            for alias in node.names:
                name = self.bound[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                self._record(name.removesuffix(".*"), node)

    def visit_Attribute(self, node):
        parts, base = [], node
        while isinstance(base, ast.Attribute):
            parts.insert(0, base.attr)
            base = base.value
        if isinstance(base, ast.Name) and base.id in self.bound:
            self._record(".".join([self.bound[base.id], *parts]), node)
        else:
            self.visit(base)

    def visit_If(self, node):
        self.visit(node.test)
        if "TYPE_CHECKING" not in ast.unparse(node.test):
            self._visit_all(node.body, "guarded")
        self._visit_all(node.orelse, "guarded")

    def visit_Try(self, node):
        self._visit_all(ast.iter_child_nodes(node), "guarded")

    def visit_FunctionDef(self, node):
        self._visit_all([*node.decorator_list, node.args, None if self.lazy_annotations else node.returns])
        self._visit_all(node.body, "call")

    def visit_arg(self, node):
        self._visit_all([] if self.lazy_annotations else [node.annotation])

    def visit_AnnAssign(self, node):
        self._visit_all([node.value, None if self.lazy_annotations else node.annotation])

    def visit_Lambda(self, node):
        self._visit_all([node.body], "call")


def uses(library):
    """Yield `(dotted name, when, "file:line")` for every use of PyTorch in the package `library`."""
    folder = Path(importlib.util.find_spec(library).origin).parent
    for path in sorted(folder.rglob("*.py")):
        source = path.read_bytes()
        if b"torch" in source:
            visitor = Uses()
            visitor.visit(ast.parse(source))
            for name, when, line in visitor.found:
                yield name, when, f"{path.relative_to(folder.parent)}:{line}"


@cache
def is_lacking(name):
    """Whether `name` leads nowhere. What follows a class or a function in it is not looked at."""
    path, *parts = name.split(".")
    found = importlib.import_module(path)
    for part in parts:
        if not isinstance(found, ModuleType):
            return False
        path = f"{path}.{part}"
        try:
            is_attribute = getattr(found, part, __future__.annotations) is not __future__.annotations
            found = getattr(found, part) if is_attribute else importlib.import_module(path)
        except ImportError:
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", nargs="+", help="packages, as they are imported")
    parser.add_argument("--when", choices=WHEN, default="guarded", help="the latest kind of use to list")
    parser.add_argument("--sites", type=int, default=1, help="how many places to show for a name")
    options = parser.parse_args()
    eagerflow.compat.install()
    sites = defaultdict(list)
    for library in options.libraries:
        for name, when, site in uses(library):
            if WHEN.index(when) <= WHEN.index(options.when) and is_lacking(name):
                sites[name].append((WHEN.index(when), site))
    for name, found in sorted(sites.items()):
        found.sort(key=lambda use: use[0])
        print(WHEN[found[0][0]], name, len(found), *(site for _, site in found[: options.sites]))


if __name__ == "__main__":
    main()
