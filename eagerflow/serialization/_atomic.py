"""Replacing a file in one step."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO


class MissingFolder(FileNotFoundError, RuntimeError):
    """PyTorch raises the one, `open` the other."""


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well and its bytes are on the disk."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if not os.path.basename(path) or (old is not None and not stat.S_ISREG(old.st_mode)):
        with open(path, "wb") as stream:  # a pipe or a device must stay what it is
            yield stream
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "save: the file is read-only", path)
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    if not os.path.isdir(folder):
        raise MissingFolder(errno.ENOENT, "save: the parent directory does not exist; create it", folder)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with _written_as(temporary, old) as file:
            yield file
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    with contextlib.suppress(OSError), _opened(folder) as descriptor:  # not every system can sync a folder
        os.fsync(descriptor)


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _written_as(path: str, old: os.stat_result | None) -> Iterator[BinaryIO]:
    """A new file. Where the system can, it has no name until it is whole, so a kill leaves no litter."""
    try:
        descriptor = os.open(os.path.dirname(path), os.O_TMPFILE | os.O_RDWR, 0o666)
    except (AttributeError, OSError):
        with _durable(path, old) as file:
            yield file
        return
    with _durable(descriptor, old) as file:
        yield file
        file.flush()
        try:
            with _opened("/proc/self/fd") as descriptors:
                os.link(str(descriptor), path, src_dir_fd=descriptors, follow_symlinks=True)
        except OSError:
            file.seek(0)
            with _durable(path, old) as named:
                shutil.copyfileobj(file, named)


@contextlib.contextmanager
def _durable(where: str | int, old: os.stat_result | None) -> Iterator[BinaryIO]:
    mode = 0o666 if old is None else stat.S_IMODE(old.st_mode)
    with open(where, "x+b", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        if old is not None and hasattr(os, "fchown"):
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):  # only root gives files away
                    os.fchown(file.fileno(), *owner)
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.fchmod(file.fileno(), mode)
        yield file
        file.flush()
        os.fsync(file.fileno())
