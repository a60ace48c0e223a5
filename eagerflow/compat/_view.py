"""What an activated environment shows, for one process and its children, with nothing installed."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from eagerflow.compat._imports import hook_imports
from eagerflow.compat._stand_ins import ROOT, StandIns

_MARK = "EAGERFLOW_STANDS_IN"
_BEFORE_ENV = 11  # parameters of `Popen.__init__`


def _with_our_folder(path: str | None) -> str:
    folder = os.path.join(os.path.dirname(__file__), "_children")
    others = [each for each in path.split(os.pathsep) if each != folder] if path else []
    return os.pathsep.join([folder, *others])


def _pass_on_to_children() -> None:
    os.environ["PYTHONPATH"] = _with_our_folder(os.environ.get("PYTHONPATH"))
    os.environ[_MARK] = os.path.realpath(sys.prefix)


@functools.cache
def _pass_on_to_subprocesses() -> None:
    """Programs often give a child a `PYTHONPATH` of their own, which would leave it PyTorch."""
    import subprocess

    popen: Any = subprocess.Popen
    start = popen.__init__

    @functools.wraps(start)
    def __init__(*args: Any, **options: Any) -> None:
        variables = dict(os.environ if options.get("env") is None else options["env"])
        path = os.fsdecode(variables.get("PYTHONPATH", ""))
        if _MARK in variables and path != _with_our_folder(path) and len(args) <= _BEFORE_ENV:
            options["env"] = variables | {"PYTHONPATH": _with_our_folder(path)}
        start(*args, **options)

    popen.__init__ = __init__


@functools.cache
def _pass_on_to_workers() -> None:
    """Those of `multiprocessing` inherit `-I` and `-E`, under which Python reads no `PYTHONPATH`."""
    from multiprocessing import util

    start = util.spawnv_passfds
    prelude = (
        f"import sys; sys.path.append({ROOT!r}); from eagerflow.compat import install; install(); "
        "sys.path.pop(); "
    )

    def spawnv_passfds(path: Any, args: Any, passfds: Any) -> int:
        args = list(args)
        if "-c" in args and "resource_tracker" not in args[code := args.index("-c") + 1]:
            args[code] = prelude + args[code]
        return start(path, args, passfds)

    util.spawnv_passfds = spawnv_passfds


def install() -> None:
    """Make `torch` and `torchvision` mean eagerflow, metadata included, here and in child processes.

    Call it before anything imports PyTorch. Calling it again does nothing.
    """
    hook_imports()
    if not any(type(finder).__name__ == StandIns.__name__ for finder in sys.meta_path):  # a child has its own
        sys.meta_path.insert(1, StandIns())
    _pass_on_to_children()
    _pass_on_to_subprocesses()
    _pass_on_to_workers()


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext eagerflow` calls."""
    install()
