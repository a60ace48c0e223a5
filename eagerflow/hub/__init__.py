"""Downloading checkpoints, and models that a repository publishes in its `hubconf.py`."""

from urllib.parse import urlparse as urlparse  # timm imports it from here

from eagerflow.hub._cache import HASH_REGEX as HASH_REGEX
from eagerflow.hub._cache import _get_torch_home as _get_torch_home
from eagerflow.hub._cache import download_url_to_file, get_dir, load_state_dict_from_url, set_dir
from eagerflow.hub._entry_points import help, list, load

__all__ = ["download_url_to_file", "get_dir", "help", "list", "load", "load_state_dict_from_url", "set_dir"]
