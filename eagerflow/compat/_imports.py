"""The import hook. Each `torch.x` is the very module `eagerflow.x`; only `torch` itself is another object."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

import eagerflow
from eagerflow import version
from eagerflow.compat._rows import lacks
from eagerflow.compat._table import MOVED, NAMES

_ROOTS = {"torchvision": "eagerflow.vision", "torch": "eagerflow"}
# The modules that the table names, and the packages above them.
_TABLED = {name.rsplit(".", up)[0] for name in (*NAMES, *MOVED) for up in range(name.count(".") + 1)}


def _own_name(name: str) -> str:
    root, dot, rest = name.partition(".")
    return MOVED.get(name) or _ROOTS.get(root, root) + dot + rest


def _pytorch_name(own: str) -> str | None:
    for root, own_root in _ROOTS.items():
        if f"{own}.".startswith(f"{own_root}."):
            return root + own.removeprefix(own_root)
    return None


def _exists(own: str) -> bool:
    try:
        return own in sys.modules or importlib.util.find_spec(own) is not None
    except ModuleNotFoundError:  # its parent is no package
        return False


def _explain_misses(module: ModuleType) -> None:
    """Make a missing attribute mean its row of the table or a submodule, or say that eagerflow lacks it."""
    before, path = vars(module).get("__getattr__"), _pytorch_name(module.__name__) or module.__name__

    def __getattr__(name: str) -> Any:
        if before is not None:
            try:
                return before(name)
            except AttributeError as error:
                if name not in str(error):  # something else went wrong
                    raise
        whole = f"{path}.{name}"
        if (row := NAMES.get(path, {}).get(name)) is not None:
            return vars(module).setdefault(name, row(whole))
        if whole in _TABLED:
            return vars(module).setdefault(name, importlib.import_module(whole))
        if (
            name.isidentifier()
            and name[:2] != "__"
            and "__path__" in vars(module)
            and _exists(_own_name(whole))
        ):
            return importlib.import_module(_own_name(whole))
        raise AttributeError(lacks(whole))

    vars(module)["__getattr__"] = __getattr__
    if any(name.startswith(f"{path}.") for name in _TABLED):
        vars(module).setdefault("__path__", [])  # only a package has modules below it


def _is_public(own: str) -> bool:
    return own.partition(".")[0] == "eagerflow" and "._" not in own


class _ExplainingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _explain_misses(module)


class _AliasLoader:
    """No subclass of `importlib.abc`'s, which is slow to import."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m`."""
        spec: Any = importlib.util.find_spec(own) if _exists(own := _own_name(name)) else None
        return spec and spec.loader.get_code(own)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name == "torch":
            shared = {key: value for key, value in vars(eagerflow).items() if not key.startswith("__")}
            vars(module).update(shared, __all__=vars(eagerflow)["__all__"], __doc__=eagerflow.__doc__)
            vars(module).update(__version__=version._Version(version.__version__), __dir__=eagerflow.__dir__)
            vars(module)["__getattr__"] = lambda key: getattr(eagerflow, key)
            return
        if not _exists(own := _own_name(name)):
            return _explain_misses(module)  # all that it holds is in the table
        sys.modules[name] = importlib.import_module(own)
        # Importing one of these later would bind it to its package, over a function of the same name.
        for loaded, each in list(sys.modules.items()):
            if loaded.startswith(f"{own}."):
                sys.modules.setdefault(name + loaded.removeprefix(own), each)


def _import_steps() -> set[str]:
    """The functions of the import system that led to the finder that calls this."""
    steps = set()
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__", "").endswith("importlib._bootstrap"):
        steps.add(frame.f_code.co_name)
        frame = frame.f_back
    return steps


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] in _ROOTS:
            if _exists(own := _own_name(name)) or name in _TABLED:
                loader: Any = _AliasLoader()
                real = importlib.util.find_spec(own) if _exists(own) else None
                is_package = real is None or real.submodule_search_locations is not None
                origin = real.origin if real else eagerflow.__file__
                spec = ModuleSpec(name, loader, origin=origin, is_package=is_package)
                spec.has_location = True
                return spec
        elif name.startswith("eagerflow.") and _is_public(own := name):
            if (found := PathFinder.find_spec(name, path)) is not None:
                if type(found.loader) is SourceFileLoader:
                    found.loader = _ExplainingLoader(name, found.loader.path)
                return found
        else:
            return None
        # `importlib.util.find_spec` must get None; an import gets the reason.
        steps, message = _import_steps(), lacks(_pytorch_name(own) or own)
        if "_handle_fromlist" in steps:  # which would replace a ModuleNotFoundError by its own words
            raise ImportError(message, name=name)
        if "_find_and_load" in steps:
            raise ModuleNotFoundError(message, name=name)
        return None


def _is_hooked() -> bool:
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


def hook_imports() -> None:
    """Make `torch` and `torchvision` mean eagerflow in this process."""
    if _is_hooked():
        return
    if imported := [root for root in reversed(_ROOTS) if sys.modules.get(root) is not None]:
        raise RuntimeError(
            f"eagerflow cannot stand in: {imported[0]} is already imported, and its objects do not mix with "
            "eagerflow's. Restart Python (in a notebook, the kernel) and put eagerflow before that import."
        )
    for root in _ROOTS:
        sys.modules.pop(root, None)  # None there blocks an import
    for name, module in list(sys.modules.items()):
        if _is_public(name) and isinstance(module, ModuleType):
            _explain_misses(module)
    sys.meta_path.insert(0, _Finder())


def take_the_place_of(root: str) -> None:
    """For a stand-in that is being imported: put eagerflow's module in `sys.modules` instead."""
    (other,) = _ROOTS.keys() - {root}
    if not _is_hooked() and (found := importlib.util.find_spec(other)) and found.origin:
        if found.submodule_search_locations is not None:  # a stand-in is no package
            raise ImportError(
                f"{root} is eagerflow's stand-in, but {other} is PyTorch's own, and the two do not mix; "
                "`eagerflow info` says what to do"
            )
    del sys.modules[root]
    hook_imports()
    importlib.import_module(root)
