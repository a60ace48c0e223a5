"""The folder of downloads, which PyTorch uses too, and the checkpoints in it."""

from __future__ import annotations

import io
import os
import re
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from eagerflow import serialization
from eagerflow._core.mode import warn
from eagerflow.hub._download import download, is_present

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_chosen_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"))


def get_dir() -> str:
    """The folder of downloads: that of `set_dir`, or else `$TORCH_HOME/hub`."""
    return _chosen_folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Keep downloads in the folder `d`."""
    global _chosen_folder
    _chosen_folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download to `dst`, which changes only once the file is whole and its SHA-256 starts as given."""
    download(url, Path(dst).expanduser(), "sha256", hash_prefix or "", progress)


def _unpacked(path: Path) -> Any:
    """Old checkpoints were published as the only file of a zip archive."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if len(names := archive.namelist()) == 1:
                return io.BytesIO(archive.read(names[0]))
    return path


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`load` a checkpoint, which is downloaded once into `model_dir`, by default `get_dir()/checkpoints`.

    With `check_hash` the file's name is `name-<the start of its SHA-256>.ext`, and a kept copy that does
    not match is downloaded again.
    """
    name = file_name or os.path.basename(urlparse(url).path)
    if not name:
        raise ValueError(f"load_state_dict_from_url: {url} names no file; pass a file_name")
    path = Path(os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir, name).expanduser()
    checksum = found[1] if check_hash and (found := HASH_REGEX.search(name)) else ""
    if check_hash and not checksum:
        warn(f"load_state_dict_from_url: {name} is not checked, since it is not named name-<SHA-256>.ext")
    if not is_present(path, "sha256", checksum):
        path.parent.mkdir(parents=True, exist_ok=True)
        download(url, path, "sha256", checksum, progress)
    return serialization.load(_unpacked(path), map_location, weights_only=weights_only)
