"""Files that appear whole and verified, or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

_TIMEOUT_SECONDS = 60


def digest(path: Path, algorithm: str) -> str:
    state = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            state.update(chunk)
    return state.hexdigest()


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A scratch name that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _copy(source: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())


def fetch(urls: Sequence[str], path: Path, algorithm: str, checksum: str, progress: bool = True) -> None:
    """Make `path` a file whose digest starts with `checksum`, from the first URL that gives one."""
    if path.is_file() and digest(path, algorithm).startswith(checksum):
        return
    import http.client  # slow to import, and seldom needed
    import urllib.request

    failures = []
    for url in urls:
        if progress:
            print(f"Downloading {url}", file=sys.stderr)
        try:
            with _staged(path) as scratch, urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                _copy(response, scratch)
                if not (found := digest(scratch, algorithm)).startswith(checksum):
                    raise OSError(f"expected the {algorithm} checksum {checksum}, got {found}")
                if getattr(response, "length", None):
                    raise OSError(f"the transfer ended {response.length:,} bytes early")
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise RuntimeError(
        f"could not download {'; '.join(failures)}. Fetch the file another way, and save it as {path}"
    )
