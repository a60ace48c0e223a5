"""Copies of GitHub repositories, in the folders where PyTorch keeps them."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from eagerflow.hub._cache import get_dir
from eagerflow.hub._download import download, opened

_SITE, _API = "https://github.com", "https://api.github.com"
_NAME = re.compile(r"(?P<repo>[\w-]+/[\w.-]+)(?::(?P<ref>[^\s:]+))?")
_OWNERS_THAT_PYTORCH_TRUSTS = ("facebookincubator", "facebookresearch", "fairinternal", "pytorch")


def _folder(repo: str, ref: str) -> Path:
    return Path(get_dir(), f"{repo}/{ref}".replace("/", "_"))


def _asked(path: str) -> Any:
    token = os.environ.get("GITHUB_TOKEN")
    with opened(f"{_API}/repos/{path}", **({"Authorization": f"token {token}"} if token else {})) as response:
        return json.load(response)


def _default_ref(repo: str) -> str:
    try:
        opened(f"{_SITE}/{repo}/tree/main/").close()
    except HTTPError as error:
        if error.code != 404:
            raise
        return "master"
    return "main"


def _require_own_ref(repo: str, ref: str) -> None:
    """GitHub serves the commits of any fork under the name of the original."""
    for kind in ("branches", "tags"):
        for page in itertools.count(1):
            if not (refs := _asked(f"{repo}/{kind}?per_page=100&page={page}")):
                break
            if any(each["name"] == ref or each["commit"]["sha"].startswith(ref) for each in refs):
                return
    raise ValueError(
        f"hub: {ref} is no branch or tag of {repo}, and may come from a fork; name the fork, or pass "
        "skip_validation=True"
    )


def _require_trust(repo: str, trust_repo: bool | str | None) -> None:
    listing, entry = Path(get_dir(), "trusted_list"), repo.replace("/", "_")
    listed = listing.is_file() and entry in listing.read_text().split()
    if trust_repo in ("check", None) and (listed or repo.partition("/")[0] in _OWNERS_THAT_PYTORCH_TRUSTS):
        return
    if trust_repo is not True:
        try:
            answer = input(f"Loading {repo} runs its code. Trust it from now on? (y/N) ")
        except EOFError:
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise RuntimeError(
                f"hub: {repo} is an untrusted repository; to run its code, pass trust_repo=True"
            )
    if not listed:
        listing.parent.mkdir(parents=True, exist_ok=True)
        with listing.open("a") as file:
            print(entry, file=file)


def _replace(folder: Path, url: str) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as name:
        scratch = Path(name)
        download(url, scratch / "archive.zip", "sha256", "", progress=True)
        with zipfile.ZipFile(scratch / "archive.zip") as archive:
            archive.extractall(scratch / "new")
        (unpacked,) = (scratch / "new").iterdir()
        if folder.exists():
            folder.rename(scratch / "old")
        unpacked.rename(folder)


def local_copy(
    github: str, force_reload: bool, skip_validation: bool, trust_repo: bool | str | None, verbose: bool
) -> Path:
    """The folder that holds `owner/name[:ref]`, downloaded if need be."""
    if (match := _NAME.fullmatch(github)) is None:
        raise ValueError(
            f"hub: expected 'owner/name[:ref]', got {github!r}; for a folder pass source='local'"
        )
    repo, ref = match["repo"], match["ref"]
    _require_trust(repo, trust_repo)
    kept = [_folder(repo, each) for each in ([ref] if ref else ["main", "master"])]
    if not force_reload and (folder := next(filter(Path.is_dir, kept), None)):
        if verbose:
            print(f"Using cache found in {folder}", file=sys.stderr)
        return folder
    ref = ref or _default_ref(repo)
    if not skip_validation:
        _require_own_ref(repo, ref)
    _replace(_folder(repo, ref), f"{_SITE}/{repo}/zipball/{ref}")
    return _folder(repo, ref)
