"""Installing the stand-ins into the current environment, as an installer would, and removing them."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib.metadata
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from eagerflow.compat._stand_ins import LOCAL, MODULE_SOURCE, REQUIRED, VERSIONS, metadata_files

_SIGNATURE = b"A stand-in that eagerflow put here"
# In no installer's record, so it outlasts stand-ins that an installer removes.
_MARK = "eagerflow-activated.txt"
_SCRATCH = ".eagerflow-scratch-"
_REMEDY = "run `pip uninstall torch torchvision` (or `uv pip uninstall ...`), then `eagerflow activate`"


class Refused(Exception):
    """The environment was left as it was."""


def _site() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _script() -> Path:
    return Path(sysconfig.get_path("scripts"), "torchrun")


def _is_ours(file: Path) -> bool:
    return file.is_file() and _SIGNATURE in file.read_bytes()[:4096]


def _installed(name: str) -> list[importlib.metadata.Distribution]:
    found = (
        each for folder in sys.path for each in importlib.metadata.distributions(name=name, path=[folder])
    )
    return [each for each in found if each.read_text("METADATA") or each.read_text("PKG-INFO")]


def _remains() -> list[Path]:
    """Folders that an uninstall has left. They would hide the stand-in's version, and pip ignores them."""
    folders = (folder for name in VERSIONS for folder in _site().glob(f"{name}-*.dist-info"))
    return [each for each in folders if LOCAL not in each.name and not (each / "METADATA").exists()]


def _foreign(name: str) -> str | None:
    """What this environment has under the name, other than the stand-in."""
    for each in _installed(name):
        if not (version := each.metadata["Version"] or "").endswith(LOCAL):
            return f"{name} {version} in {each.locate_file('')}"
    for folder in sys.path:
        spec = PathFinder.find_spec(name, [folder])
        if spec is not None and spec.origin is not None and not _is_ours(Path(spec.origin)):
            return spec.origin
    return None


def _record_line(path: Path, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{os.path.relpath(path, _site())},sha256={digest},{len(content)}\n"


def _torchrun() -> bytes:
    """A shell script, because a `#!` line allows Python's path neither to be long nor to hold a space."""
    command = f'exec {shlex.quote(sys.executable)} -m torch.distributed.run "$@"'
    return os.fsencode(f"#!/bin/sh\n# {_SIGNATURE.decode()}\n{command}\n")


def _files(name: str) -> dict[Path, bytes]:
    """A stand-in's files. Its module is one file, so it shares no path with PyTorch's folder."""
    folder = _site() / f"{name}-{VERSIONS[name]}.dist-info"
    files = {_site() / f"{name}.py": Path(MODULE_SOURCE).read_bytes()}
    files |= {_script(): _torchrun()} if name == "torch" else {}
    files |= {folder / file: text.encode() for file, text in metadata_files(name).items()}
    lines = [*(_record_line(*each) for each in files.items()), f"{folder.name}/RECORD,,\n"]
    return files | {folder / "RECORD": "".join(lines).encode()}


def _present() -> list[Path]:
    """The files and folders of ours, from this release or another."""
    found = []
    for name in VERSIONS:
        for folder in _site().glob(f"{name}-*{LOCAL}.dist-info"):
            inside = list(folder.iterdir())
            ours = [each for each in inside if each.name in (*metadata_files(name), "RECORD")]
            found += [folder] if ours == inside else ours
        if _is_ours(module := _site() / f"{name}.py"):
            found += [module, *_site().glob(f"__pycache__/{name}.*.pyc")]
    return found + [file for file in (_script(), _site() / _MARK) if _is_ours(file)]


@contextlib.contextmanager
def _transaction(verb: str) -> Iterator[tuple[Path, list[tuple[Path, Path]]]]:
    """A scratch folder, and a list for the renames to make at the end: all of them or none."""
    import fcntl  # Windows lacks it, and the other commands work there

    try:
        with contextlib.ExitStack() as stack:
            lock = os.open(_site(), os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in _site().glob(f"{_SCRATCH}*"):  # by a process that was killed
                shutil.rmtree(abandoned)
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=_site()))
            moves: list[tuple[Path, Path]] = []
            yield Path(scratch), moves
            with contextlib.ExitStack() as undo:
                for source, target in moves:
                    shutil.move(source, target)
                    undo.callback(shutil.move, target, source)
                undo.pop_all()
    except OSError as error:
        raise Refused(
            f"cannot {verb} in {sys.prefix}: {error}; use a virtual environment of your own"
        ) from None


def _removals(scratch: Path) -> list[tuple[Path, Path]]:
    return [(path, scratch / f"old-{index}") for index, path in enumerate(_present())]


def activate() -> str:
    """Install the stand-ins, and say what was done."""
    files = {path: content for name in VERSIONS for path, content in _files(name).items()}
    files[_site() / _MARK] = _SIGNATURE + b", by which `eagerflow info` knows of the activation.\n"
    others = [
        *map(_foreign, VERSIONS),
        os.path.lexists(_script()) and not _is_ours(_script()) and str(_script()),
    ]
    if found := next(filter(None, others), None):
        raise Refused(
            f"found {found}, so nothing was changed. Use `eagerflow run` or another environment; or {_REMEDY}"
        )
    if remains := _remains():
        raise Refused(f"found {remains[0]}, left by an uninstall, so nothing was changed. Delete that folder")
    if not all(path.is_file() and path.read_bytes() == content for path, content in files.items()):
        with _transaction("activate") as (scratch, moves):
            moves += _removals(scratch)
            removed = [path for path, _ in moves]
            for path, content in files.items():
                is_new = path.parent in removed or not path.parent.exists()  # a folder then appears whole
                whole = path.parent if is_new and path.parent.suffix == ".dist-info" else path
                staging = scratch / f"for-{whole.parent.name}"
                staged = staging / path.relative_to(whole.parent)
                staged.parent.mkdir(parents=True, exist_ok=True)
                staged.write_bytes(content)
                if path == _script():
                    staged.chmod(0o755)
                if (move := (staging / whole.name, whole)) not in moves:
                    moves.append(move)
    said = f"torch {VERSIONS['torch']} and torchvision {VERSIONS['torchvision']} stand in, in {sys.prefix}."
    if missing := [name for name in REQUIRED["torch"] if not _installed(name)]:
        said += f"\nThe first library that you install for torch brings {' and '.join(missing)} for them."
    return said


def deactivate() -> str:
    """Remove the stand-ins and nothing else, and say what was done."""
    if not _present():
        return f"No stand-ins are in {sys.prefix}."
    with _transaction("deactivate") as (scratch, moves):
        moves += _removals(scratch)
    return f"The stand-ins are removed from {sys.prefix}."


def _status(name: str) -> str:
    foreign, was_activated = _foreign(name), (_site() / _MARK).exists()
    if foreign is not None:
        return f"the stand-in was replaced by {foreign}; {_REMEDY}" if was_activated else foreign
    if (installed := _installed(name)) and getattr(PathFinder.find_spec(name), "origin", None):
        return f"{installed[0].version}, eagerflow's stand-in"
    return f"{'the stand-in was removed' if was_activated else 'not installed'}; run `eagerflow activate`"


def status() -> dict[str, str]:
    """What `torch` and `torchvision` mean to plain `python` here."""
    return {name: _status(name) for name in VERSIONS}
