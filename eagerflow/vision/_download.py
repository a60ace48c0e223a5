"""Files that appear whole and verified, or not at all."""

from __future__ import annotations

import hashlib
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from eagerflow._atomic import replacing

_TIMEOUT_SECONDS = 60


def _digest_of(file: BinaryIO, algorithm: str) -> str:
    state = hashlib.new(algorithm, usedforsecurity=False)
    file.seek(0)
    while chunk := file.read(2**20):
        state.update(chunk)
    return state.hexdigest()


def digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return _digest_of(file, algorithm)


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
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                replacing("download", path) as file,
                urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            ):
                shutil.copyfileobj(response, file)
                if not (found := _digest_of(file, algorithm)).startswith(checksum):
                    raise OSError(f"expected the {algorithm} checksum {checksum}, got {found}")
                if getattr(response, "length", None):
                    raise OSError(f"the transfer ended {response.length:,} bytes early")
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise RuntimeError(
        f"could not download {'; '.join(failures)}. Fetch the file another way, and save it as {path}"
    )
