"""A module whose `forward` is generated from a graph."""

from __future__ import annotations

import hashlib
import linecache
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import eagerflow as ef
from eagerflow import nn
from eagerflow.fx._members import copy_member, holder_of, targets_of
from eagerflow.fx._names import is_identifier
from eagerflow.fx.graph import Graph

__all__ = ["GraphModule"]

_MEMBERS = "_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"
_FILE = """import pathlib as _pathlib

import eagerflow as _eagerflow
{imports}

class {name}(_eagerflow.nn.Module):
    def __init__(self):
        super().__init__()
        saved = _pathlib.Path(__file__).with_name("members.pt")
        constants, members = _eagerflow.load(saved, weights_only=False)
        globals().update(constants)
        vars(self).update(members)

{forward}
"""


def _blank(cls: type[GraphModule], name: str) -> GraphModule:
    module = cls.__new__(cls)
    type(module).__name__ = name
    return module


class GraphModule(nn.Module):
    """Runs `graph`, on the submodules and tensors that it shares with `root`, a module or a dict by path.

    Call `recompile` after editing the graph.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Each has a class of its own, to hold its `forward`."""
        base = vars(cls).get("_ef_base", cls)
        own: Any = type(base.__name__, (base,), {"_ef_base": base, "__module__": base.__module__})
        return super().__new__(own)

    def __init__(
        self, root: nn.Module | Mapping[str, Any], graph: Graph, class_name: str = "GraphModule"
    ) -> None:
        super().__init__()
        type(self).__name__ = class_name
        paths = targets_of(graph)
        if isinstance(root, nn.Module):
            self.training = root.training
        elif not isinstance(root, Mapping):
            raise TypeError(f"GraphModule: root should be a Module or a dict, got {type(root).__name__}")
        elif missing := [path for path in paths if path not in root]:
            raise RuntimeError(f"GraphModule: the graph uses {missing}, which the dict lacks")
        else:
            paths.sort(key=lambda path: path.count("."))
        for path in paths:
            copy_member(root, path, self, path)
        self.meta: dict[str, Any] = {}
        self.graph = graph

    @property
    def graph(self) -> Graph:
        """The graph. Assigning one recompiles."""
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"GraphModule: expected a Graph, got {type(graph).__name__}")
        self._graph, graph.owning_module = graph, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of `forward`."""
        return self._code

    def recompile(self) -> Any:
        """Generate `forward` from the graph as it is now."""
        code = self._graph.python_code("self")
        file = f"<fx graph {hashlib.sha256(code.src.encode()).hexdigest()[:8]}>"
        linecache.cache[file] = len(code.src), None, code.src.splitlines(True), file  # for tracebacks
        exec(compile(code.src, file, "exec"), code.globals)  # noqa: S102
        type(self).forward, self._code = code.globals.pop("forward"), f"\n\n\n{code.src}"
        return code

    def add_submodule(self, target: str, m: nn.Module) -> bool:
        """Put a module at a dotted path, making empty ones above it. False if a tensor is in the way."""
        try:
            holder, name = holder_of(self, target)
            holder.add_module(name, m)
        except AttributeError:
            return False
        return True

    def delete_submodule(self, target: str) -> bool:
        """Remove the module at a dotted path. False if there is none."""
        above, _, name = target.rpartition(".")
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        delattr(self.get_submodule(above), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Remove the modules that no node uses, nor anything above or below them."""
        used = {f"{path}." for path in targets_of(self._graph)}
        for path, _ in list(self.named_modules(remove_duplicate=False))[1:]:
            if not any(each.startswith(f"{path}.") or path.startswith(each) for each in used):
                self.delete_submodule(path)

    def print_readable(self, print_output: bool = True) -> str:
        """The code as a class, with those of its children that are graphs too."""
        children = [each.print_readable(False) for each in self.children() if isinstance(each, GraphModule)]
        body = "\n".join([self._code.lstrip("\n"), *children])
        text = f"class {self._get_name()}(torch.nn.Module):\n{textwrap.indent(body, '    ')}"
        if print_output:
            print(text)
        return text

    def to_folder(self, folder: str | os.PathLike[str], module_name: str = "FxModule") -> None:
        """Write a package whose class `module_name` has this `forward` as source, and these members."""
        if not is_identifier(module_name):
            raise ValueError(f"to_folder: expected an identifier as module_name, got {module_name!r}")
        code, path = self._graph.python_code("self"), Path(folder)
        modules = {name: each.__name__ for name, each in code.globals.items() if isinstance(each, ModuleType)}
        others = {name: each for name, each in code.globals.items() if name not in modules}
        members = {key: vars(self)[key] for key in _MEMBERS} | {"training": self.training}
        path.mkdir(parents=True, exist_ok=True)
        ef.save((others, members), path / "members.pt")
        imports = "".join(f"import {module} as {name}\n" for name, module in modules.items())
        forward = textwrap.indent(code.src, "    ")
        (path / "module.py").write_text(_FILE.format(imports=imports, name=module_name, forward=forward))
        (path / "__init__.py").write_text(f"from .module import {module_name}\n")

    def __str__(self) -> str:
        return f"{self!r}\n{self._code}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (vars(type(self))["_ef_base"], self._get_name()), dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.graph = self._graph
