"""Downloading files."""

from __future__ import annotations

from pathlib import Path

from eagerflow.hub._download import digest, fetch

__all__ = ["check_integrity", "download_url"]


def check_integrity(fpath: str | Path, md5: str | None = None) -> bool:
    """Whether the file exists, and has this checksum if one is given."""
    return Path(fpath).is_file() and (md5 is None or digest(Path(fpath), "md5") == md5)


def download_url(url: str, root: str | Path, filename: str | None = None, md5: str | None = None) -> None:
    """Fetch a file into `root` unless it is there. It appears only once whole and verified."""
    fetch([url], Path(root).expanduser() / (filename or url.rpartition("/")[2]), "md5", md5 or "")
