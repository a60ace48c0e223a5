"""Files that appear whole and verified, or not at all."""

from __future__ import annotations

import hashlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eagerflow._atomic import replacing

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**17


class DamagedDownload(OSError, RuntimeError):
    """PyTorch raises the one, a broken connection the other."""


def digest(path: Path, algorithm: str) -> str:
    state = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            state.update(chunk)
    return state.hexdigest()


def opened(url: str, **headers: str) -> Any:
    import urllib.request  # slow to import, and seldom needed

    request = urllib.request.Request(url, headers={"User-Agent": "eagerflow"})
    for name, value in headers.items():
        request.add_unredirected_header(name, value)
    return urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)


def _with_progress(chunks: Iterator[bytes], total: int) -> Iterator[bytes]:
    """A terminal's line is redrawn often, a log's seldom."""
    pause, done, shown_at = 0.1 if sys.stderr.isatty() else 2.0, 0, time.monotonic()

    def show(end: str) -> None:
        share = f" of {total / 1e6:.1f} MB ({done / total:.0%})" if total else " MB"
        print(f"\r{done / 1e6:.1f}{share}", end=end, file=sys.stderr, flush=True)

    try:
        for chunk in chunks:
            done += len(chunk)
            if time.monotonic() - shown_at > pause:
                show("")
                shown_at = time.monotonic()
            yield chunk
    finally:
        show("\n")


def download(url: str, path: Path, algorithm: str, checksum: str, progress: bool) -> None:
    """Replace `path` by what `url` holds, if all of it arrives and its digest starts with `checksum`."""
    state, received = hashlib.new(algorithm, usedforsecurity=False), 0
    with replacing("download", path) as file, opened(url) as response:
        total = int(response.headers.get("Content-Length") or 0)
        chunks: Iterator[bytes] = iter(lambda: response.read(_CHUNK_BYTES), b"")
        if progress:
            print(f"Downloading {url} to {path}", file=sys.stderr)
            chunks = _with_progress(chunks, total)
        for chunk in chunks:
            state.update(chunk)
            received += file.write(chunk)
        if received < total:
            raise DamagedDownload(f"the transfer ended {total - received:,} bytes early; try again")
        if not state.hexdigest().startswith(checksum.lower()):
            raise DamagedDownload(
                f"invalid hash value: expected the {algorithm} checksum {checksum}, got {state.hexdigest()}"
            )


def is_present(path: Path, algorithm: str, checksum: str) -> bool:
    return path.is_file() and (not checksum or digest(path, algorithm).startswith(checksum))


def fetch(urls: Sequence[str], path: Path, algorithm: str, checksum: str, progress: bool = True) -> None:
    """Make `path` a file whose digest starts with `checksum`, from the first URL that gives one."""
    if is_present(path, algorithm, checksum):
        return
    import http.client

    failures = []
    for url in urls:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            return download(url, path, algorithm, checksum, progress)
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise RuntimeError(
        f"could not download {'; '.join(failures)}. Fetch the file another way, and save it as {path}"
    )
