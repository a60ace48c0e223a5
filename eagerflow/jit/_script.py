"""What a trace gives: a function or a module that replays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.fx.graph import Graph
from eagerflow.jit._archive import read, write
from eagerflow.jit._language import Attribute
from eagerflow.jit._replayer import Replayer
from eagerflow.nn import Module


class _Recorded:
    _ef_methods: dict[str, Replayer]

    def _ef_forward(self) -> Replayer:
        if "forward" not in self._ef_methods:
            raise NotImplementedError("no forward was recorded for this module; call the one that was traced")
        return self._ef_methods["forward"]

    @property
    def graph(self) -> Graph:
        """The calls that the example made, as an `fx.Graph`. Editing it changes nothing."""
        return Graph.__deepcopy__(self._ef_forward().program.graph, {})

    inlined_graph = graph

    @property
    def code(self) -> str:
        """The graph as Python."""
        return self._ef_forward().program.graph.python_code("self").src

    def save(self, f: Any, _extra_files: Mapping[str, Any] | None = None) -> None:
        """`jit.save`."""
        write("jit.save", f, self._ef_contents() | {"extra_files": dict(_extra_files or {})})

    def _ef_contents(self) -> dict[str, Any]:
        root = self if isinstance(self, Module) else ScriptModule()
        return {"modules": outline(root), "methods": self._ef_methods}


class ScriptFunction(_Recorded):
    """A traced function."""

    __module__ = "eagerflow.jit"

    def __init__(self, replayer: Replayer, name: str) -> None:
        self._ef_methods, self.name = {"forward": replayer}, name
        self.__name__ = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ef_methods["forward"](*args, **kwargs)


class ScriptModule(_Recorded, Module):
    """A traced or loaded module. A subclass of one's own is an ordinary module."""

    __module__ = "eagerflow.jit"

    def __init__(self) -> None:
        super().__init__()
        self._ef_methods, self.original_name = {}, type(self).__name__

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._ef_forward()(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value.value if isinstance(value, Attribute) else value)

    def _ef_offer(self, methods: dict[str, Replayer]) -> None:
        self._ef_methods = methods
        vars(self).update(methods)

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"


class TracedModule(ScriptModule):
    """It has the tensors, children and attributes of the module that it was traced from."""

    __module__ = "eagerflow.jit"

    def __init__(self, original: Module) -> None:
        super().__init__()
        self.original_name, self.training = original._get_name(), original.training
        shared = ("_parameters", "_buffers", "_non_persistent_buffers_set")
        vars(self).update({name: getattr(original, name) for name in shared}, _ef_original=original)
        self._modules.update(original._modules)

    def train(self, mode: bool = True) -> Any:
        """A trace stays in the mode that it was made in, and the original is left in its own."""
        self.training = mode
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        self._ef_original._apply(fn) if recurse else self._ef_original._apply(fn, False)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_ef_original" not in vars(self):
            raise AttributeError(name)
        return getattr(self._ef_original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module) and name in vars(self).get("_modules", ()):
            raise RuntimeError(
                f"a traced module's child {name!r} cannot be replaced; trace the changed model"
            )
        super().__setattr__(name, value)


def outline(root: Module) -> list[dict[str, Any]]:
    """A tree of modules, as data and tensors."""
    return [
        {
            "path": path,
            "name": each.original_name if isinstance(each, ScriptModule) else each._get_name(),
            "training": bool(each.training),
            "parameters": dict(each._parameters),
            "buffers": dict(each._buffers),
            "transient": sorted(each._non_persistent_buffers_set),
        }
        for path, each in root.named_modules(remove_duplicate=False)
    ]


def skeleton(rows: list[dict[str, Any]]) -> ScriptModule:
    """Modules with the tensors of an outline, and no code."""
    made: dict[str, ScriptModule] = {}
    for row in rows:
        module = made[row["path"]] = ScriptModule()
        module.original_name, module.training = str(row["name"]), bool(row["training"])
        if not all(isinstance(each, Tensor | None) for each in (row["parameters"] | row["buffers"]).values()):
            raise TypeError("expected tensors in a module")
        module._parameters.update(row["parameters"])
        module._buffers.update(row["buffers"])
        module._non_persistent_buffers_set.update(row["transient"])
        if row["path"]:
            above, _, name = row["path"].rpartition(".")
            made[above]._modules[name] = module
    return made[""]


def loaded(
    caller: str, f: Any, map_location: Any, extra_files: dict[str, Any] | None
) -> tuple[ScriptModule, dict[str, Any]]:
    """The module in a file, and all its contents. `extra_files` is filled in."""
    module, methods, contents = read(caller, f, map_location, skeleton)
    module._ef_offer(methods)
    for name in extra_files or ():
        if name in contents["extra_files"]:
            extra_files[name] = contents["extra_files"][name]  # type: ignore[index]
    return module, contents
