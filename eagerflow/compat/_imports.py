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
from eagerflow._absences import lacks
from eagerflow._core import homes
from eagerflow.compat._table import MOVED, NAMES

_ROOTS = {"torchvision": "eagerflow.vision", "torch": "eagerflow"}
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
# The modules that the table names, and the packages above them.
_TABLED = {name.rsplit(".", up)[0] for name in (*NAMES, *MOVED) for up in range(name.count(".") + 1)}


def _own_name(name: str) -> str:
    root, dot, rest = name.partition(".")
    return MOVED.get(name) or _ROOTS.get(root, root) + dot + rest


def pytorch_name(own: str) -> str:
    root = next(root for root in _ROOTS if f"{own}.".startswith(f"{_ROOTS[root]}."))
    return root + own.removeprefix(_ROOTS[root])


def _is_public(own: str) -> bool:
    return own.partition(".")[0] == "eagerflow" and "._" not in own


def _loaded() -> list[str]:
    """The public modules that are imported, each package after its modules."""
    modules = [name for name, each in list(sys.modules.items()) if isinstance(each, ModuleType)]
    return sorted(filter(_is_public, modules), reverse=True)


def _own_spec(name: str) -> ModuleSpec | None:
    """That of eagerflow's module for one of PyTorch's."""
    if (parent := name.rpartition(".")[0]) and name not in MOVED and _own_spec(parent) is None:
        return None
    try:
        return importlib.util.find_spec(_own_name(name))
    except ModuleNotFoundError:  # its parent is no package
        return None


def _explain_misses(module: ModuleType, path: str) -> None:
    """Make a missing attribute mean its row of the table or a submodule, or say that eagerflow lacks it."""
    before = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        if (whole := f"{path}.{name}") in _TABLED and _own_spec(whole) is None:
            return vars(module).setdefault(name, importlib.import_module(whole))
        if before is not None:
            try:
                return before(name)
            except AttributeError as error:
                if name not in str(error):  # something else went wrong
                    raise
        if (row := NAMES.get(path, {}).get(name)) is not None:
            return vars(module).setdefault(name, row(whole))
        if name.isidentifier() and name[:2] != "__" and "__path__" in vars(module) and _own_spec(whole):
            return importlib.import_module(_own_name(whole))
        raise AttributeError(lacks(whole))

    vars(module)["__getattr__"] = __getattr__
    if any(name.startswith(f"{path}.") for name in _TABLED):
        vars(module).setdefault("__path__", [])  # only a package has modules below it


def _rename_classes(module: ModuleType, path: str) -> None:
    """Libraries write a class's module into their files, and trust only `torch` when they read it back.

    `Tensor` keeps its own, by which a program can tell, and so do exceptions, which say who raised them.
    """
    for name in vars(module).get("__all__", ()):
        cls = vars(module).get(name)
        if not isinstance(cls, type) or cls is eagerflow.Tensor or issubclass(cls, BaseException):
            continue
        is_compiled = cls.__flags__ & _IMMUTABLE
        if cls.__name__ == name and cls.__module__.partition(".")[0] == "eagerflow" and not is_compiled:
            homes.move(cls, pytorch_name(cls.__module__) if _is_public(cls.__module__) else path)


def _present_as_pytorchs(module: ModuleType) -> None:
    path = pytorch_name(module.__name__)
    _explain_misses(module, path)
    _rename_classes(module, path)
    # `inspect` looks for a class's module there. And importing it later under this name would bind it to
    # its package, over a function of the same name.
    if "torch" in sys.modules:
        sys.modules.setdefault(path, module)


class _PresentingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _present_as_pytorchs(module)


class _AliasLoader:
    """No subclass of `importlib.abc`'s, which is slow to import."""

    def __init__(self, own: ModuleSpec | None) -> None:
        self.own: Any = own

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m`."""
        return self.own and self.own.loader.get_code(self.own.name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name == "torch":
            _fill_top(module)
            # An import would bind it to its package, over the function of the same name.
            sys.modules["torch.autograd.gradcheck"] = importlib.import_module("eagerflow.autograd._gradcheck")
            for own in _loaded():
                sys.modules.setdefault(pytorch_name(own), sys.modules[own])
        elif self.own is None:  # all that it holds is in the table
            _explain_misses(module, name)
        else:
            importlib.import_module("torch")  # as torchvision does; from then on every module gets its alias
            sys.modules[name] = importlib.import_module(self.own.name)


def _fill_top(torch: ModuleType) -> None:
    shared = {key: value for key, value in vars(eagerflow).items() if not key.startswith("__")}
    vars(torch).update(shared, __all__=vars(eagerflow)["__all__"], __doc__=eagerflow.__doc__)
    vars(torch).update(__version__=version._Version(version.__version__), __dir__=eagerflow.__dir__)
    vars(torch)["__getattr__"] = lambda key: vars(torch).setdefault(key, getattr(eagerflow, key))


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
            if (own := _own_spec(name)) is not None or name in _TABLED:
                loader: Any = _AliasLoader(own)
                is_package = own is None or own.submodule_search_locations is not None
                spec = ModuleSpec(name, loader, origin=own.origin if own else __file__, is_package=is_package)
                spec.has_location = True
                return spec
        elif name.startswith("eagerflow.") and _is_public(name):
            if (found := PathFinder.find_spec(name, path)) is not None:
                if type(found.loader) is SourceFileLoader:
                    found.loader = _PresentingLoader(name, found.loader.path)
                return found
        else:
            return None
        # `importlib.util.find_spec` must get None; an import gets the reason.
        steps, message = _import_steps(), lacks(pytorch_name(_own_name(name)))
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
    for name in _loaded():
        _present_as_pytorchs(sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def take_the_place_of(root: str) -> None:
    """For a stand-in that is being imported: put eagerflow's module in `sys.modules` instead.

    Stand-ins that an earlier release installed call this, so it keeps its name and its place.
    """
    (other,) = _ROOTS.keys() - {root}
    found = None if _is_hooked() else importlib.util.find_spec(other)
    if found and found.origin and found.submodule_search_locations is not None:  # a stand-in is no package
        raise ImportError(
            f"{root} is eagerflow's stand-in, but {other} is PyTorch's own, and the two do not mix; "
            "`eagerflow info` says what to do"
        )
    stand_in = sys.modules.pop(root)
    hook_imports()
    ours = importlib.import_module(root)
    vars(stand_in)["__getattr__"] = lambda name: getattr(ours, name)  # threads that waited for it hold it
