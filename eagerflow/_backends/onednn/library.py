"""Finds, loads and binds libdnnl, on first use."""

import ctypes
import os
import site
import sys
import warnings
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eagerflow._backends.openmp import provide_runtime
from eagerflow._core.locks import new_lock
from eagerflow._core.memory.headroom import claim
from eagerflow._core.values.device import OutOfMemoryError

from .api import C_TYPES, RUNTIME_OMP, SIGNATURES, Constant, Status, Version

CACHE_CAPACITY = 1024
_SONAME = "libdnnl.so.3"


class Unsupported(RuntimeError):
    """oneDNN has no implementation of what was described."""


def check(status: int, action: str) -> None:
    """Raise if a oneDNN call failed."""
    if status == Status.success:
        return
    if status == Status.out_of_memory:
        raise OutOfMemoryError(f"oneDNN ran out of memory in {action}")
    refused = status in (Status.invalid_arguments, Status.unimplemented)
    raise (Unsupported if refused else RuntimeError)(f"oneDNN failed in {action} with status {status}")


class Owned:
    """A oneDNN object, destroyed with its last reference. ctypes takes it as a pointer."""

    __slots__ = ("_as_parameter_", "_destroy")

    def __init__(self, destroy: Callable[[c_void_p], int]) -> None:
        self._as_parameter_ = c_void_p()
        self._destroy = destroy

    def __del__(self) -> None:
        if self._as_parameter_:
            self._destroy(self._as_parameter_)


class Library:
    """A loaded libdnnl: each function of `SIGNATURES` as an attribute, and the CPU engine."""

    def __init__(self, path: str) -> None:
        # Only execution gives up the GIL. The other calls are short, and while they hold it no
        # thread can fork with one of oneDNN's locks taken.
        holding, releasing = ctypes.PyDLL(path), ctypes.CDLL(path)
        holding.dnnl_version.restype = ctypes.POINTER(Version)
        found = holding.dnnl_version().contents
        self.release: tuple[int, int, int] = (found.major, found.minor, found.patch)
        if found.major != 3:
            raise OSError(f"{path} is version {found.major}.{found.minor}, and 3.x is needed")
        if found.cpu_runtime != RUNTIME_OMP:
            raise OSError(f"{path} was not built for OpenMP")
        for name, signature in SIGNATURES.items():
            function = getattr(releasing if name == "primitive_execute" else holding, f"dnnl_{name}")
            function.restype, *function.argtypes = (C_TYPES[c] for c in signature.replace(" ", ""))
            setattr(self, name, function)

        # The loader has just bound oneDNN to a globally visible OpenMP runtime if there is one
        # (PyTorch's, say), and otherwise to its own dependency.
        process = ctypes.PyDLL(None)
        openmp = process if hasattr(process, "omp_set_num_threads") else holding
        self.omp_get_max_threads = openmp.omp_get_max_threads
        self.omp_set_num_threads = openmp.omp_set_num_threads
        self.omp_set_dynamic = openmp.omp_set_dynamic
        self.omp_set_num_threads.restype = self.omp_set_dynamic.restype = None

        capacity = c_int()
        check(self.get_primitive_cache_capacity(byref(capacity)), "get_primitive_cache_capacity")
        self._capacity = min(capacity.value, CACHE_CAPACITY)
        if capacity.value > CACHE_CAPACITY:
            check(self.set_primitive_cache_capacity(CACHE_CAPACITY), "set_primitive_cache_capacity")

        # Never destroyed: other threads may use them until the process ends.
        self.engine, self.attributes = c_void_p(), c_void_p()
        check(self.engine_create(byref(self.engine), Constant.cpu, 0), "engine_create")
        check(self.primitive_attr_create(byref(self.attributes)), "primitive_attr_create")
        status = self.primitive_attr_set_scratchpad_mode(self.attributes, Constant.scratchpad_mode_user)
        check(status, "primitive_attr_set_scratchpad_mode")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def clear_cache(self) -> None:
        """Free the primitives that only oneDNN's own cache holds."""
        for capacity in (0, self._capacity):
            check(self.set_primitive_cache_capacity(capacity), "set_primitive_cache_capacity")

    def create(self, kind: str, constructor: str, *arguments: object) -> Owned:
        """Call a constructor whose first parameter receives a new object of that kind."""
        created = Owned(getattr(self, f"{kind}_destroy"))
        check(getattr(self, constructor)(byref(created._as_parameter_), *arguments), constructor)
        return created


def _wheel_homes() -> list[Path]:
    """The entries of `sys.path` that hold the metadata of oneDNN's wheel."""
    entries = map(Path, filter(None, sys.path or ()))  # it is None in a `__del__` at exit
    return [entry for entry in entries if any(entry.glob("onednn_cpu_gomp-*-info"))]


def _candidates() -> Iterator[str]:
    """Where the library may be. Its wheel installs into `<prefix>/lib`, outside site-packages."""
    if chosen := os.environ.get("EAGERFLOW_DNNL"):
        yield chosen
        return
    folders = [Path(sys.prefix, "lib")]
    for home in _wheel_homes():
        # With `--target` the home itself is the prefix; Debian's pip puts `local` after a prefix.
        folders += [prefix / "lib" for prefix in (home, home / "local", *list(home.parents)[:4])]
    if site.ENABLE_USER_SITE:
        folders.append(Path(site.getuserbase(), "lib"))
    yield from dict.fromkeys(str(folder / _SONAME) for folder in folders if (folder / _SONAME).is_file())
    yield _SONAME


def _search() -> Library | str:
    """The first usable library, or why the likeliest one is not."""
    reasons = []
    for path in _candidates():
        # With no room it would pass for missing, and stay so.
        with claim("loading oneDNN", os.path.getsize(path) if os.path.isfile(path) else 0):
            try:
                provide_runtime()
                return Library(path)
            except (OSError, AttributeError, RuntimeError) as error:
                reasons.append(str(error))
    return reasons[0]


def _remedy() -> str:
    targets = [home for home in _wheel_homes() if home.name not in ("site-packages", "dist-packages")]
    if targets and list(_candidates()) == [_SONAME]:
        return (
            "`pip install --target` leaves the library out; add it with "
            f"`pip install --ignore-installed --prefix {targets[0]} onednn-cpu-gomp`"
        )
    return "On x86-64 Linux, `pip install onednn-cpu-gomp` and install the system's libgomp1"


_found: Library | str | None = None
_warned = False
_loading = new_lock(reentrant=False)


def find() -> Library | None:
    """The library, loaded at the first call, or None if there is no usable one."""
    global _found
    if _found is None:
        with _loading:
            if _found is None:
                _found = _search()
    return _found if isinstance(_found, Library) else None


def why_absent() -> str:
    """The reason and the remedy, once `find()` has given None."""
    return f"{_found}. {_remedy()}; or set EAGERFLOW_DNNL to an OpenMP build of libdnnl 3.x"


def usable() -> bool:
    """Whether there is a library. None is needed, so only a named file that is refused gets a warning."""
    global _warned
    if find() is not None:
        return True
    with _loading:
        first, _warned = not _warned, True
    if first and os.path.exists(os.environ.get("EAGERFLOW_DNNL", "")):
        warnings.warn(
            f"EAGERFLOW_DNNL names no usable oneDNN ({_found}), so eagerflow runs without one. "
            "It needs an OpenMP build of libdnnl 3.x.",
            RuntimeWarning,
            stacklevel=2,
        )
    return False


def dnnl() -> Library:
    """The library, for code that runs only once `usable()` has said yes."""
    library = find()
    if library is None:
        raise Unsupported(f"no usable oneDNN: {_found}")
    return library


def _after_fork() -> None:
    global _loading
    _loading = new_lock(reentrant=False)  # the thread that held it does not exist in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
