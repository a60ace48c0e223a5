"""The callables that a repository's `hubconf.py` offers."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from eagerflow.hub._github import local_copy

_EntryPoints = dict[str, Callable[..., Any]]


@contextlib.contextmanager
def _entry_points(
    repo: str | os.PathLike[str], source: str, *download_options: Any
) -> Iterator[_EntryPoints]:
    """The repository can be imported from meanwhile."""
    if source.lower() not in ("github", "local"):
        raise ValueError(f"hub: source should be 'github' or 'local', got {source!r}")
    folder = Path(repo) if source.lower() == "local" else local_copy(str(repo), *download_options)
    spec: Any = importlib.util.spec_from_file_location("hubconf", folder / "hubconf.py")
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        needed = getattr(module, "dependencies", None) or ()
        if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
            raise RuntimeError(f"hub: missing dependencies of {repo}: {', '.join(missing)}; install them")
        yield {name: value for name, value in sorted(vars(module).items()) if callable(value)}
    finally:
        sys.path.remove(str(folder))


def _public(offered: _EntryPoints) -> builtins.list[str]:
    return [name for name in offered if not name.startswith("_")]


def _chosen(offered: _EntryPoints, model: str) -> Callable[..., Any]:
    if model not in offered:
        raise RuntimeError(f"hub: cannot find callable {model!r} in hubconf.py, which has {_public(offered)}")
    return offered[model]


def list(
    github: str | os.PathLike[str],
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = "check",
    verbose: bool = True,
    *,
    source: str = "github",
) -> builtins.list[str]:
    """The names of a repository's entry points. The arguments are those of `load`."""
    with _entry_points(github, source, force_reload, skip_validation, trust_repo, verbose) as offered:
        return _public(offered)


def help(
    github: str | os.PathLike[str],
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = "check",
    *,
    source: str = "github",
) -> str | None:
    """The docstring of an entry point. The arguments are those of `load`."""
    with _entry_points(github, source, force_reload, skip_validation, trust_repo, True) as offered:
        return _chosen(offered, model).__doc__


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: bool | str | None = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Call the entry point `model` of GitHub's `owner/name[:ref]`, or with `source="local"` of a folder.

    This runs the repository's code. `trust_repo=True` allows that from now on, False asks, and "check" asks
    unless it was allowed before. A copy is kept until `force_reload`. Without `skip_validation`, `ref` must
    be one of the repository's own branches or tags.
    """
    with _entry_points(repo_or_dir, source, force_reload, skip_validation, trust_repo, verbose) as offered:
        return _chosen(offered, model)(*args, **kwargs)
